"""Why an incident was flagged. Attribution chooses what is said."""

from collections.abc import Callable
from dataclasses import dataclass

from flowguard.incidents import phrases
from flowguard.incidents.attribution import Influence
from flowguard.incidents.phrases import IncidentStats
from flowguard.incidents.wording import counted
from flowguard.protocols.registry import PROTOCOLS

MAX_REASONS = 4
MIN_SHARE = 0.15  # of the strongest reason's weight

Phrase = Callable[[Influence, IncidentStats], str | None]

# Statistics that say the same thing add up to one reason. Any other stands alone, as the model saw it.
TOPICS: dict[tuple[str, ...], Phrase] = {
    ("ports",): phrases.count,
    ("servers", "subnets"): phrases.count,
    ("clients",): phrases.count,
    ("flows", "src_ports"): phrases.count,
    ("extent",): phrases.extent,
    ("empty", "unanswered", "dst_rst", "dst_syn", "dst_ack"): phrases.failure,
    ("gap", "steadiness", "punctual", "burstiness"): phrases.rhythm,
    ("service", "protocol"): phrases.service,
    ("sent", "src_bytes", "src_packets", "src_size", "src_size_max", "src_size_spread"): phrases.amount,
    ("received", "dst_bytes", "dst_packets", "dst_size", "dst_size_max", "dst_size_spread"): phrases.amount,
    ("repeats", "sizes", "sent_change", "received_change"): phrases.sameness,
    ("duration",): phrases.duration,
    ("busy", "overlap"): phrases.as_seen,
    ("byte_share", "packet_share"): phrases.as_seen,
    **{topic: phrases.as_seen for protocol in PROTOCOLS for topic in protocol.topics},
}
_TOPIC_OF = {statistic: topic for topic in TOPICS for statistic in topic}


@dataclass(frozen=True)
class Reason:
    text: str
    feature: str | None  # the model input behind it; None if no model was at hand
    weight: float | None  # its topic's share of the attribution toward an attack


def explain(stats: IncidentStats, influences: list[Influence]) -> list[Reason]:
    """`influences` come strongest first, and so do the reasons."""
    topics: dict[tuple[str, ...], list[Influence]] = {}
    for influence in influences:
        statistic = phrases.statistic_of(influence.feature)
        topic = (influence.feature,) if influence.is_field else _TOPIC_OF.get(statistic, (statistic,))
        topics.setdefault(topic, []).append(influence)
    weights = {topic: sum(one.weight for one in members) for topic, members in topics.items()}

    reasons: list[Reason] = []
    for topic in sorted(weights, key=lambda topic: -weights[topic]):
        weight = weights[topic] / sum(weights.values())
        if len(reasons) == MAX_REASONS or (reasons and weight < MIN_SHARE * (reasons[0].weight or 0)):
            break
        strongest = topics[topic][0]
        phrase = phrases.field if strongest.is_field else TOPICS.get(topic, phrases.as_seen)
        text = phrase(strongest, stats)
        # "1,000 flows" adds nothing to "1,000 ports".
        if text and not (
            topic[0] == "flows" and any(one.text.split()[0] == text.split()[0] for one in reasons)
        ):
            reasons.append(Reason(text, strongest.feature, round(weight, 2)))
    profile = stats.profile
    return reasons or [Reason(f"{counted(profile.flows, 'flow')} scoring {profile.score:.2f}", None, None)]
