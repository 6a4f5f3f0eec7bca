"""An incident: who did what to whom, when, how much it matters and why it was flagged."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from flowguard.addresses import Network
from flowguard.classes import INDICATOR, SEVERITIES, Technique, attack_class
from flowguard.incidents.hosts import Host, is_local
from flowguard.incidents.phrases import failures
from flowguard.incidents.profiles import LISTED, Profile, Tally
from flowguard.incidents.reasons import Reason
from flowguard.incidents.wording import counted, protocol_name, service_name, some, span, volume
from flowguard.readers.capture.selection import Selection

DOUBTFUL_SCORE = 0.8
SUSTAINED_FLOWS, SUSTAINED_PACKETS = 100, 10_000
DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}


@dataclass(frozen=True)
class Incident:
    id: str
    verdict: str
    severity: str
    score: float  # the mean of its flows' scores
    start: datetime | None
    end: datetime | None
    flows: int
    summary: str
    explanation: list[Reason]
    selection: Selection | None  # its packets; None without addresses
    filter_exact: bool | None  # whether the selection holds no other flow; None unless packets were read
    verdicts: dict[str, int]  # its flows' own
    direction: str | None
    applications: list[str]
    hosts: list[Host]  # the local ones among its sources and targets, as they were then
    profile: Profile
    number: int  # its place in order of first flow; kept flows point to it by this
    timeline: int = 0  # with `--each`, which recording it is of
    case: str = ""  # its case's id, once the cases are built

    @property
    def reasons(self) -> list[str]:
        return [reason.text for reason in self.explanation]

    @property
    def filter(self) -> str | None:
        """A display filter for Wireshark."""
        return self.selection.display_filter() if self.selection else None

    @property
    def technique(self) -> Technique | None:
        return self.technique_of(self.verdict)

    def technique_of(self, verdict: str) -> Technique | None:
        """The technique of those of its flows that have this verdict."""
        from_outside = self.direction in ("inbound", "external")
        return attack_class(verdict).technique_when(from_outside, 2 * self.profile.half_open > self.flows)

    @property
    def sources(self) -> list[str]:
        """The busiest; `profile.sources.distinct` counts them all. So for targets, ports and host names."""
        return list(self.profile.sources.top)

    @property
    def targets(self) -> list[str]:
        return list(self.profile.targets.top)

    @property
    def ports(self) -> list[str]:
        return [service_name(service) for service in self.profile.services.top]

    @property
    def open_ports(self) -> list[str]:
        """What a scan found: the services that answered. Any other incident has none."""
        if not attack_class(self.verdict).probes:
            return []
        return [service_name(service) for service in sorted(self.profile.answered.top)]

    @property
    def hostnames(self) -> list[str]:
        return list(self.profile.hostnames.top)


def total(profile: Profile, unit: str) -> int | None:
    """The packets or bytes of both directions."""
    known = [count for side in ("src", "dst") if (count := profile.counters[f"{side}_{unit}"]) is not None]
    return sum(known) if any(known) or len(known) == 2 else None


def turned_if_reflected(verdict: str, profile: Profile) -> Profile:
    """A reflected flood is all replies, so its victim is its flows' client. The incident is turned round."""
    if not profile.unasked_mostly or not attack_class(verdict).reflects:
        return profile
    turned = {
        f"{side}_{unit}": profile.counters[f"{other}_{unit}"]
        for side, other in (("src", "dst"), ("dst", "src"))
        for unit in ("packets", "bytes")
    }
    sources, targets = profile.targets, profile.sources
    victim = targets.first
    # If the victim is also a source, some flows went straight at it. Their clients are sources too.
    if victim in sources.top and targets.complete and targets.top[victim] >= profile.unasked:
        others = (Counter(sources.top) + Counter(targets.top)).most_common()
        top = [(host, flows) for host, flows in others if host != victim][:LISTED]
        sources = Tally(sources.distinct + targets.distinct - 2, dict(top))
        targets = Tally(1, {victim: profile.flows})
    return replace(profile, sources=sources, targets=targets, counters=profile.counters | turned)


def severity_of(verdict: str, profile: Profile) -> str:
    """The class's own severity, a step higher if the incident is sustained, or else lower if in doubt."""
    sustained = profile.flows >= SUSTAINED_FLOWS or (total(profile, "packets") or 0) >= SUSTAINED_PACKETS
    if verdict == INDICATOR:  # the model's score says nothing of these
        step = -(profile.refused + profile.unanswered == profile.flows)
    else:
        step = 1 if sustained else -(profile.score < DOUBTFUL_SCORE)
    return SEVERITIES[max(SEVERITIES.index(attack_class(verdict).severity) + step, 0)]


def direction_of(profile: Profile, home: Sequence[Network]) -> str | None:
    """By the busiest source and target."""
    if profile.sources.first is None or profile.targets.first is None:
        return None
    return DIRECTIONS[is_local(profile.sources.first, home), is_local(profile.targets.first, home)]


def summarise(verdict: str, profile: Profile) -> str:
    """`Scan from 10.0.0.5 to 10.0.0.9 on 1,000 ports: 1,000 flows, 84 kB in 2 s, 99% refused`"""
    words = [attack_class(verdict).title]
    if profile.sources.distinct and profile.targets.distinct:
        words.append(f"from {hosts_of(profile.sources)} to {hosts_of(profile.targets)}")
    if where := services_of(profile):
        words.append(f"{'on' if profile.services.distinct else 'over'} {where}")
    amounts = [counted(profile.flows, "flow")]
    if size := total(profile, "bytes"):
        amounts.append(volume(size))
    if profile.seconds:
        amounts[-1] += f" in {span(profile.seconds)}"
    if failed := failures(profile):
        amounts.append(failed)
    if profile.unasked_mostly:
        amounts.append("replies with no request seen")
    return f"{' '.join(words)}: {', '.join(amounts)}"


def hosts_of(hosts: Tally) -> str:
    counts = list(hosts.top.values())
    unlisted = hosts.distinct - len(counts)  # each has at most as many flows as the last one listed
    if hosts.distinct > 2 and counts[0] >= 10 * (sum(counts[1:]) + unlisted * counts[-1]):
        return f"{hosts.first} and {hosts.distinct - 1:,} more"
    return _few(hosts, hosts.top, "host")


def services_of(profile: Profile) -> str:
    if profile.services.distinct:
        return _few(profile.services, map(service_name, profile.services.top), "port")
    return _few(profile.protocols, map(protocol_name, profile.protocols.top), "protocol")


def _few(tally: Tally, names: Iterable[str], noun: str) -> str:
    return some(list(islice(names, 2)), noun, count=tally.distinct)
