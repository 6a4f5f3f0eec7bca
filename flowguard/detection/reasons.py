"""Why an incident was flagged, in plain words.

Attribution chooses what is said. The incident's own flows supply the numbers where they can; otherwise
the number is the one that the model saw, which is rounded and may count unflagged flows nearby.
"""

import re
from dataclasses import dataclass

import numpy as np

from flowguard.detection.attribution import Influence
from flowguard.detection.profiles import Profile
from flowguard.detection.wording import counted, service_name, share, span, volume
from flowguard.flows import MICROSECONDS

MAX_REASONS = 4
MIN_SHARE = 0.15  # of the strongest reason's weight
CONTEXT_NAME = re.compile(r"[a-z]+_(?P<statistic>\w+)_(burst|minute|hour)")

# Features that say the same thing share a topic, and add up to one reason.
TOPICS = {
    "failures": ("empty", "unanswered", "dst_rst", "dst_syn", "dst_ack"),
    "servers": ("servers", "subnets"),
    "flows": ("flows", "src_ports", "extent"),
    "rhythm": ("gap", "steadiness", "punctual", "burstiness"),
    "service": ("service", "protocol"),
    "sent": ("sent", "src_bytes", "src_packets"),
    "received": ("received", "dst_bytes", "dst_packets"),
    "sameness": ("repeats", "sizes", "sent_change", "received_change"),
    "balance": ("byte_share", "packet_share"),
    "name": ("name_label", "name_length"),
    "spelling": ("name_entropy", "name_digits", "name_vowels"),
    "names": ("names", "dns_names", "domains"),
    "client packets": ("src_size", "src_size_max", "src_size_spread"),
    "server packets": ("dst_size", "dst_size_max", "dst_size_spread"),
}
_TOPIC_OF = {statistic: topic for topic, statistics in TOPICS.items() for statistic in statistics}


@dataclass(frozen=True)
class Reason:
    text: str
    feature: str | None  # the model input behind it; None if no model was at hand
    weight: float | None  # its topic's share of all the attribution toward an attack


def explain(profile: Profile, starts: np.ndarray, influences: list[Influence] | None) -> list[Reason]:
    """`starts` are those of the incident's first flows, in microseconds."""
    topics: dict[str, list[Influence]] = {}
    for influence in influences or ():
        match = CONTEXT_NAME.fullmatch(influence.feature)
        statistic = match["statistic"] if match else influence.feature
        topics.setdefault(_TOPIC_OF.get(statistic, statistic), []).append(influence)
    weights = {topic: sum(one.weight for one in members) for topic, members in topics.items()}

    reasons: list[Reason] = []
    for topic in sorted(weights, key=lambda topic: -weights[topic]):
        weight = weights[topic] / sum(weights.values())
        if len(reasons) == MAX_REASONS or (reasons and weight < MIN_SHARE * (reasons[0].weight or 0)):
            break
        strongest = topics[topic][0]
        if text := _measured(topic, strongest.value, profile, starts) or _as_seen(strongest):
            reasons.append(Reason(text, strongest.feature, round(weight, 2)))
    return reasons or [Reason(f"{counted(profile.flows, 'flow')} scoring {profile.score:.2f}", None, None)]


def seconds_of(profile: Profile) -> float | None:
    return (
        None if profile.start is None or profile.end is None else (profile.end - profile.start) / MICROSECONDS
    )


def failures(profile: Profile) -> str | None:
    """`99% refused`, if most of the flows failed."""
    if 2 * (profile.refused + profile.unanswered) < profile.flows:
        return None
    kinds = sorted([(profile.refused, "refused"), (profile.unanswered, "unanswered")], reverse=True)
    return ", ".join(
        f"{share(count, profile.flows)} {kind}" for count, kind in kinds if 20 * count >= profile.flows
    )


def _measured(topic: str, seen: float, profile: Profile, starts: np.ndarray) -> str | None:
    """The topic in the incident's own numbers, unless they miss what the model saw around it."""
    seconds = seconds_of(profile)
    during = f" in {span(seconds)}" if seconds else ""
    hosts = "one host" if profile.targets.distinct == 1 else counted(profile.targets.distinct, "host")
    count, text = {
        "ports": (profile.services.distinct, f"{{}} ports on {hosts}{during}"),
        "servers": (profile.targets.distinct, f"{{}} hosts contacted{during}"),
        "clients": (profile.sources.distinct, f"{{}} sources on {hosts}{during}"),
        "flows": (profile.flows, f"{{}} flows{during}"),
    }.get(topic, (0, ""))
    if count > 1 and count >= 0.7 * seen and seen > 1.5:
        return text.format(f"{count:,}")
    if topic == "failures" and (failed := failures(profile)):
        if profile.flows == 1:
            return failed.replace("100%", "the flow was")
        return failed.replace("% ", f"% of {profile.flows:,} flows ", 1)
    if topic == "rhythm" and len(starts) >= 5 and seconds:
        low, middle, high = np.quantile(np.diff(np.sort(starts)), (0.1, 0.5, 0.9)) / MICROSECONDS
        if low >= 0.001 and high <= 3 * low:
            return f"a new flow every {span(middle)}, give or take {(high - low) / 2 / middle:.0%}"
        if (rate := profile.flows / seconds) >= 2:
            return f"{rate:,.0f} new flows a second"
    if topic == "service" and profile.services.distinct == 1:
        return f"aimed at port {service_name(profile.services.first)}"
    if topic in ("sent", "received"):
        side, who = ("src", "client") if topic == "sent" else ("dst", "server")
        packets, size = (profile.counters[f"{side}_{unit}"] for unit in ("packets", "bytes"))
        if packets and size:
            amount = f"{volume(size / profile.flows)} in {counted(packets / profile.flows, 'packet')}"
            return f"{amount} from the {who}{' per flow' if profile.flows > 1 else ''}"
    return None


def _as_seen(influence: Influence) -> str | None:
    from flowguard.features.behaviour import CATALOGUE

    feature, value = CATALOGUE.get(influence.feature), influence.value
    if feature is None:
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{influence.feature} is {influence.level or number}"
    if influence.level is not None:
        return feature.phrase.format(influence.level)
    if feature.phrase.startswith("{:.0%}") and not round(value, 2):
        return None  # the absence of something explains little
    if not feature.scale.logarithmic:
        return feature.phrase.format(value)
    rounded = float(f"{value:.2g}")
    about = "about " if rounded > 10 else ""
    if timed := re.search(r"\{:,\.0f\} (ms|s)\b", feature.phrase):
        text = span(rounded / 1000 if timed[1] == "ms" else rounded)
        return feature.phrase.replace(timed[0], about + text)
    text = feature.phrase.replace("{", about + "{").format(rounded)
    return re.sub(r"(?<![\d,.])1 ((?:different |request |source |DNS )*\w+)s\b", r"1 \1", text)
