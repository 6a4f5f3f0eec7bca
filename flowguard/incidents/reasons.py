"""Why an incident was flagged. Attribution chooses what is said, among what means something to a person."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from flowguard.flows import SIDES
from flowguard.incidents import phrases
from flowguard.incidents.attribution import Influence
from flowguard.incidents.phrases import IncidentStats
from flowguard.incidents.wording import counted
from flowguard.protocols.registry import PROTOCOLS

MAX_REASONS, MIN_REASONS, SHOWN_ENTRIES = 4, 2, 3
# Of the strongest reason's weight. What an opening shows can be checked in the packets, so less will do.
MIN_SHARE, MIN_SHARE_OF_EVIDENCE = 0.15, 0.04
FEW = 10  # flows, ports or hosts: fewer are unremarkable

Phrase = Callable[[Influence, IncidentStats], str | None]

# Inputs that help the network, and would only puzzle a reader: single flags, spreads, sides of the home.
UNTOLD = re.compile(
    r"(src|dst)_(syn|fin|psh|urg|inside|size_max|size_spread)|src_(ack|rst)|packet_share|pause_share|gap_spread"
    r"|twoway_(clients|ports)_\w+|\w+_(neighbours|burstiness|overlap)_\w+"
)
# An HTTP header and the kind of a name can show the same thing.
BARE_ADDRESS = re.compile(r"^a bare address|an address, not a name")
# True of much ordinary traffic too. They are told only when there is little else to tell.
COMMONPLACE = {
    "service",
    "sent",
    "received",
    "duration",
    "busy",
    "byte_share",
    "speaks",
    "http_cookie",
    "multicast",
    "packet_gap",
    *(f"{side}_{measure}" for side in SIDES for measure in ("first_turn", "second_turn", "text_share")),
}

PROGRAMS = ("download", "http_disguised_program", "http_program", "programs")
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
    ("crafted",): phrases.crafted,
    PROGRAMS: phrases.program,
    ("name_kind",): phrases.name,
    ("http_agent",): phrases.agent,
    ("unnamed",): phrases.unnamed,
    # A count over a host's flows adds nothing to the same sign in the incident's own.
    ("executions", "rpc_service_made", "rpc_service_started", "rpc_services"): phrases.as_seen,
    ("rpc_task_made", "rpc_tasks"): phrases.as_seen,
    ("admin_shares", "smb_admin_share", "smb_admin_written"): phrases.as_seen,
    ("forged", "tls_self_signed"): phrases.as_seen,
    ("refusals", "logins_refused", "http_refused_logins"): phrases.as_seen,
    **{topic: phrases.as_seen for protocol in PROTOCOLS for topic in protocol.topics},
}
_TOPIC_OF = {statistic: topic for topic in TOPICS for statistic in topic}


@dataclass(frozen=True)
class Reason:
    text: str
    feature: str | None  # the model input behind it; None if no model was at hand
    weight: float | None  # its topic's share of the attribution toward an attack


def listed_reason(entries: list[str]) -> Reason:
    """`entries` are those that an incident's first flows match."""
    more = f" and {len(entries) - SHOWN_ENTRIES:,} more" * (len(entries) > SHOWN_ENTRIES)
    named = f": {', '.join(entries[:SHOWN_ENTRIES])}{more}" * bool(entries)
    return Reason(f"on the indicator list{named}", None, None)


def topic_of(influence: Influence) -> tuple[str, ...]:
    statistic = phrases.statistic_of(influence.feature)
    return (influence.feature,) if influence.is_field else _TOPIC_OF.get(statistic, (statistic,))


def explain(stats: IncidentStats, influences: list[Influence]) -> list[Reason]:
    """`influences` come strongest first, and so do the reasons."""
    topics: dict[tuple[str, ...], list[Influence]] = {}
    for influence in influences:
        topics.setdefault(topic_of(influence), []).append(influence)
    weights = {topic: sum(one.weight for one in members) for topic, members in topics.items()}
    whole = sum(weights.values())

    telling: list[Reason] = []
    commonplace: list[Reason] = []
    strongest = 0.0
    for topic in sorted(weights, key=lambda topic: -weights[topic]):
        if len(telling) == MAX_REASONS or weights[topic] < MIN_SHARE_OF_EVIDENCE * strongest:
            break
        is_evidence = any(map(phrases.is_evidence, topics[topic]))
        if weights[topic] < MIN_SHARE * strongest and not is_evidence:
            continue
        text, influence = _worded(topic, topics[topic], stats)
        if text and not _repeats(text, topic, telling + commonplace):
            strongest = strongest or weights[topic]
            reason = Reason(text, influence.feature, round(weights[topic] / whole, 2))
            (commonplace if _is_commonplace(topic, influence, stats) else telling).append(reason)
    reasons = telling + commonplace[: max(MIN_REASONS - len(telling), 0)]
    reasons.sort(key=lambda reason: -(reason.weight or 0))
    profile = stats.profile
    return reasons or [Reason(f"{counted(profile.flows, 'flow')} scoring {profile.score:.2f}", None, None)]


def _worded(
    topic: tuple[str, ...], members: list[Influence], stats: IncidentStats
) -> tuple[str | None, Influence]:
    """The topic in the words of its first member that has any. A flow's own signs go before its host's."""
    if members[0].is_field:
        return phrases.field(members[0], stats), members[0]
    if topic == PROGRAMS:
        members = sorted(members, key=lambda one: one.feature != "http_disguised_program")
    for influence in sorted(members, key=lambda one: not phrases.is_in_opening(one)):
        if not UNTOLD.fullmatch(influence.feature) and (
            text := TOPICS.get(topic, phrases.as_seen)(influence, stats)
        ):
            return text, influence
    return None, members[0]


def _repeats(text: str, topic: tuple[str, ...], told: list[Reason]) -> bool:
    """`1,000 flows` adds nothing to `1,000 ports`."""
    if BARE_ADDRESS.search(text) and any(BARE_ADDRESS.search(one.text) for one in told):
        return True
    return any(
        one.text == text or (topic[0] == "flows" and one.text.split()[0] == text.split()[0]) for one in told
    )


def _is_commonplace(topic: tuple[str, ...], influence: Influence, stats: IncidentStats) -> bool:
    profile = stats.profile
    own = {
        "flows": profile.flows,
        "ports": profile.services.distinct,
        "servers": profile.targets.distinct,
        "clients": profile.sources.distinct,
    }
    if influence.is_field:
        return False
    return topic[0] in COMMONPLACE or own.get(topic[0], FEW) < FEW
