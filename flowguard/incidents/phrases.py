"""One influence on the model, put into words.

The incident's own flows supply the numbers where they can. Otherwise the number is the one that the
model saw, which is rounded and may count unflagged flows nearby.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.features.behaviour import CATALOGUE
from flowguard.features.context import CHANNEL
from flowguard.features.openings import OPENING_FEATURES
from flowguard.features.techniques import TECHNIQUES
from flowguard.flows import MICROSECONDS, numbers
from flowguard.incidents.attribution import Influence
from flowguard.incidents.deeds import PROGRAMS
from flowguard.incidents.hosts import is_local
from flowguard.incidents.profiles import TCP_HEADERS, Profile
from flowguard.incidents.wording import counted, service_name, share, span, volume

CONTEXT_NAME = re.compile(r"[a-z]+_(?P<statistic>\w+)_(burst|minute|hour)")
ENOUGH = 5  # flows, to speak of a rhythm or a typical size
SIDES = {"src": ("client", "request"), "dst": ("server", "reply")}


@dataclass(frozen=True)
class IncidentStats:
    profile: Profile
    sample: Mapping[str, np.ndarray]  # of its first flows, as `sampled` gives it

    @property
    def held(self) -> str | None:
        """What to say in place of a number or rhythm of flows, if time-outs cut them from one connection."""
        age = self.sample["connection_age"]
        if 2 * np.count_nonzero(age > 0) <= len(age):
            return None
        return f"a connection held open for {span(np.nanmax(age + self.sample['duration']))} or more"

    @property
    def during(self) -> str:
        return f" in {span(self.profile.seconds)}" if self.profile.seconds else ""


def sampled(flows: pa.Table) -> dict[str, np.ndarray]:
    sample = {name: numbers(flows, name, 0) for name in ("start", "src_bytes", "dst_bytes")}
    is_program = pc.is_in(flows["file_type"], PROGRAMS)
    programs = flows.select(["file_type", "hostname", "http_method", "smb_file"]).filter(is_program)
    described = np.full(len(flows), None, object)
    described[np.asarray(is_program)] = _programs_in_words(programs)
    return (
        sample
        | {name: flows[name].to_numpy() for name in ("duration", "connection_age")}
        | {"program": described}
    )


def _programs_in_words(flows: pa.Table) -> np.ndarray:
    """`a Windows executable from a bare address`"""
    kinds = pc.replace_substring(flows["file_type"], "_", " ")
    for system in ("Windows", "Linux", "macOS", "Java"):
        kinds = pc.replace_substring(kinds, system.lower(), system)
    is_address = pc.match_substring_regex(flows["hostname"], r"^[\d.]+$|:")
    server = pc.binary_join_element_wise(
        "from", pc.if_else(is_address, "a bare address", flows["hostname"]), " "
    )
    origin = pc.coalesce(
        pc.if_else(flows["smb_file"].is_valid(), "moved over SMB", None),
        pc.if_else(flows["http_method"].is_valid(), server, None),
        "transferred",
    )
    return pc.binary_join_element_wise("a", kinds, origin, " ").to_numpy()


def is_in_opening(influence: Influence) -> bool:
    return influence.feature in OPENING_FEATURES


def is_evidence(influence: Influence) -> bool:
    """Whether it is a sign that can be pointed to in the packets."""
    return is_in_opening(influence) or statistic_of(influence.feature) in TECHNIQUES


def statistic_of(feature: str) -> str:
    """What a feature measures, whichever hosts and span of time it covers."""
    match = CONTEXT_NAME.fullmatch(feature)
    return match["statistic"] if match else feature


def failures(profile: Profile) -> str | None:
    """`99% refused`, if most of the flows failed."""
    if 2 * (profile.refused + profile.unanswered) < profile.flows:
        return None
    kinds = sorted([(profile.refused, "refused"), (profile.unanswered, "unanswered")], reverse=True)
    return ", ".join(
        f"{share(count, profile.flows)} {kind}" for count, kind in kinds if 20 * count >= profile.flows
    )


def count(influence: Influence, stats: IncidentStats) -> str | None:
    profile, statistic = stats.profile, statistic_of(influence.feature)
    if statistic in ("flows", "src_ports") and stats.held:
        return stats.held
    if influence.value < 1.5:
        only_client = influence.feature.startswith("server_clients")
        return "no other client uses this server at the time" if only_client else None
    hosts = "one host" if profile.targets.distinct == 1 else counted(profile.targets.distinct, "host")
    servers = "hosts replying unasked" if profile.unasked_mostly else "hosts contacted"
    own, text = {
        "ports": (profile.services.distinct, f"ports on {hosts}"),
        "servers": (profile.targets.distinct, servers),
        "clients": (profile.sources.distinct, f"sources on {hosts}"),
        "flows": (profile.flows, "flows"),
    }[{"subnets": "servers", "src_ports": "flows"}.get(statistic, statistic)]
    # Far fewer means that the model saw more than was flagged.
    if own > 1 and own >= 0.7 * influence.value:
        return f"{own:,} {text}{stats.during}"
    return None if statistic in ("subnets", "src_ports") else as_seen(influence)


def extent(influence: Influence, stats: IncidentStats) -> str | None:
    profile = stats.profile
    if influence.value >= 10:
        return f"kept up for {span(max(profile.seconds or 0, influence.value))}"
    tried = profile.services.distinct * profile.targets.distinct
    return "each port tried only briefly" if tried > ENOUGH else None


def failure(influence: Influence, stats: IncidentStats) -> str | None:
    if not (failed := failures(stats.profile)):
        is_one_flag = influence.feature.startswith("dst_")
        return as_seen(influence) if influence.value >= 0.2 and not is_one_flag else None
    if stats.profile.flows == 1:
        return failed.replace("100%", "the flow was")
    return failed.replace("% ", f"% of {stats.profile.flows:,} flows ", 1)


def rhythm(influence: Influence, stats: IncidentStats) -> str | None:
    profile, starts = stats.profile, stats.sample["start"]
    if stats.held:
        return stats.held
    if len(starts) < ENOUGH or not profile.seconds:
        return as_seen(influence) if influence.feature.startswith("channel") else None
    low, middle, high = np.quantile(np.diff(np.sort(starts)), (0.1, 0.5, 0.9)) / MICROSECONDS
    if low >= 0.001 and high <= 3 * low:
        return f"a new flow every {span(middle)}, give or take {max((high - low) / 2 / middle, 0.01):.0%}"
    if (rate := profile.flows / profile.seconds) >= 2:
        return f"{rate:,.0f} new flows a second"
    return f"a new flow every {span(1 / rate)} on average"


def service(influence: Influence, stats: IncidentStats) -> str | None:
    services = stats.profile.services
    named = influence.feature == "service" and not re.search("^other|port", influence.level or "other")
    if 1 <= services.distinct <= 2:
        ports = " and ".join(map(service_name, services.top))
        return f"aimed at {ports}" + (f" ({influence.level})" if named and services.distinct == 1 else "")
    return as_seen(influence) if named or not services.distinct else None


def amount(influence: Influence, stats: IncidentStats) -> str | None:
    profile, statistic = stats.profile, statistic_of(influence.feature)
    side = "src" if statistic.startswith(("src", "sent")) else "dst"
    packets, size = (profile.counters[f"{side}_{unit}"] for unit in ("packets", "bytes"))
    if size is None and not statistic.endswith("_packets"):  # whatever the model saw was only assumed
        return None
    if not packets or not size or statistic.endswith("_spread"):
        return as_seen(influence)
    if "_size" in statistic:
        tiny = "tiny " if size <= TCP_HEADERS * packets else ""
        return f"{tiny}packets from the {SIDES[side][0]}, averaging {size / packets:,.0f} bytes"
    if 2 * packets < profile.flows:
        return f"only {counted(packets, 'packet')} from the {SIDES[side][0]} in {profile.flows:,} flows"
    each = f"{volume(size / profile.flows)} in {counted(packets / profile.flows, 'packet')}"
    return f"{each} from the {SIDES[side][0]}{' per flow' if profile.flows > 1 else ''}"


def sameness(influence: Influence, stats: IncidentStats) -> str | None:
    side = "dst" if "received" in influence.feature else "src"
    sizes, noun = stats.sample[f"{side}_bytes"], SIDES[side][1]
    sizes = sizes[sizes > 0]
    if len(sizes) < ENOUGH:
        is_alike = statistic_of(influence.feature) == "repeats" and influence.value > 0.5
        return as_seen(influence) if is_alike else None
    low, middle, high = np.quantile(sizes, (0.1, 0.5, 0.9), method="nearest")
    if low == high:
        alike = share(int(np.count_nonzero(sizes == middle)), len(sizes))
        return f"{alike} of flows with the same {noun} size, {middle:,.0f} bytes"
    if (spread := max(high - middle, middle - low) / middle) <= 0.15:
        return f"most {noun} sizes within {max(spread, 0.01):.0%} of {volume(middle)}"
    distinct = len(np.unique(sizes))
    return (
        f"only {distinct:,} different {noun} sizes in {len(sizes):,} flows"
        if ENOUGH * distinct <= len(sizes)
        else None
    )


def duration(influence: Influence, stats: IncidentStats) -> str | None:
    seconds = stats.sample["duration"]
    if stats.held:
        return stats.held
    if not (seconds > 0).any():
        return as_seen(influence)
    subject = "a flow" if stats.profile.flows == 1 else "flows typically"
    return f"{subject} lasting {span(np.nanmedian(seconds))}"


def program(influence: Influence, stats: IncidentStats) -> str | None:
    """`a Windows executable from a bare address, served as a page or picture`"""
    programs = list(dict.fromkeys(filter(None, stats.sample["program"])))
    seen = as_seen(influence)
    if not seen or not programs or "program" not in seen:
        return seen
    if influence.feature != "http_disguised_program":
        return programs[0]
    return f"{programs[0]}, served as a page or picture" if len(programs) == 1 else seen


def name(influence: Influence, stats: IncidentStats) -> str | None:
    kind, names = as_seen(influence), stats.profile.hostnames
    return f"{kind} ({names.first})" if kind and names.distinct == 1 else kind


def agent(influence: Influence, stats: IncidentStats) -> str | None:
    return "a request with no User-Agent" if influence.level == "no program" else as_seen(influence)


def unnamed(influence: Influence, stats: IncidentStats) -> str | None:
    """Nobody looks up a resolver, and a stranger's look-ups do not pass the sensor."""
    if (client := stats.profile.sources.first) and not is_local(client, PRIVATE_NETWORKS):
        return None
    return None if (stats.profile.services.first or 0) & 0xFFFF == 53 else as_seen(influence)


def crafted(influence: Influence, stats: IncidentStats) -> str | None:
    """In a real conversation the smallest packet is an acknowledgement, and need not be the first."""
    is_probe = (stats.profile.counters["src_packets"] or 0) <= 3 * stats.profile.flows
    return as_seen(influence) if is_probe else None


def field(influence: Influence, stats: IncidentStats) -> str:
    """An export's own column, which only its name can describe."""
    value = influence.value
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{influence.feature} is {influence.level or number}"


def as_seen(influence: Influence, stats: IncidentStats | None = None) -> str | None:
    feature, value = CATALOGUE[influence.feature], influence.value
    phrase = feature.phrase
    if not phrase or influence.level in feature.untold:
        return None
    if feature.is_finding:
        return phrase if value else None
    if influence.level is None and not value and is_evidence(influence):
        return None
    if phrase.startswith("{:,.0f} different") and value < 1.5:
        return None
    if statistic_of(influence.feature) in TECHNIQUES:  # they count what the client received, too
        phrase = phrase.replace(" from this client within", " in this client's traffic within")
    if influence.level is not None:
        return phrase.format(influence.level)
    if not phrase.startswith("{:,"):
        phrase = phrase.partition(f" {CHANNEL.phrase}")[0]  # the incident's heading has said it
    if "{:.0%}" in phrase and not round(value, 2):
        return None  # the absence of something explains little
    if feature.scale.steps == 1 and phrase.startswith("{:.0%}"):  # a yes or no about one flow
        return phrase.removeprefix("{:.0%} ").removeprefix("with ")
    if not feature.scale.logarithmic:
        return _singular(phrase.format(value))
    rounded = float(f"{value:.2g}")
    about = "about " if rounded > 10 else ""
    if timed := re.search(r"\{:,\.0f\} (ms|s)\b", phrase):
        seconds = rounded / 1000 if timed[1] == "ms" else rounded
        text = phrase.replace(timed[0], about + span(seconds) if seconds >= 0.001 else "1 ms or less")
        return text.replace("every about", "about every")
    return _singular(phrase.replace("{", about + "{").format(rounded))


def _singular(text: str) -> str:
    return re.sub(
        r"(?<![\d,.])1 ((?:different |request |source |DNS |remote |refused |web |self-signed )*\w+)s\b",
        r"1 \1",
        text,
    )
