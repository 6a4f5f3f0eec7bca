"""What came of a case, as far as the traffic shows, and how much that adds to its severity."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from flowguard.classes import SEVERITIES
from flowguard.incidents.cases.happenings import Happening
from flowguard.incidents.cases.plot import Plot
from flowguard.incidents.wording import some, volume

MUCH_DATA = 1_000_000  # bytes
LITTLE_DATA = 1000
NOTED, RAISING, BREACH = range(3)  # how much an outcome counts

KINDS = {
    "login": (BREACH, "{subject} accepted a login from {other} after refusals"),
    "access": (NOTED, "{subject} accepted a login from {other}"),
    "program": (RAISING, "{subject} received a program from {other}"),
    "upload": (BREACH, "{other} put a program on {subject}"),
    "callback": (BREACH, "{subject} connected back to {other}"),
    "shell": (BREACH, "{subject} gave {other} a command shell"),
    "file": (RAISING, "{subject} sent files or mail to {other}"),
}


class Outcome(NamedTuple):
    weight: int
    text: str


def find_outcomes(plot: Plot, happenings: list[Happening]) -> list[Outcome]:
    """One for each kind and host, in order of time, and then what was sent out."""
    others: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for one in happenings:
        if one.outcome:
            others[one.outcome, one.subject][one.other] = None
    outcomes = []
    for (kind, subject), hosts in others.items():
        weight, words = KINDS[kind]
        outcomes.append(Outcome(weight, words.format(subject=subject, other=some(list(hosts), "host"))))
    taken = {one.subject for one in happenings if one.outcome in ("callback", "shell")}
    return [*outcomes, *_sent_out(plot, plot.callers | taken, {subject for _, subject in others})]


def severity_with(outcomes: list[Outcome], severities: list[str]) -> str:
    """The worst incident's, a step higher for any success, and at least high once an attacker is in."""
    level = max(map(SEVERITIES.index, severities))
    weight = max((outcome.weight for outcome in outcomes), default=NOTED)
    if weight > NOTED:
        level = max(level + 1, SEVERITIES.index("high") if weight == BREACH else 0)
    return SEVERITIES[min(level, len(SEVERITIES) - 1)]


def _sent_out(plot: Plot, senders: set[str], told: set[str]) -> Iterator[Outcome]:
    """Only what was answered counts: the rest may never have arrived."""
    sent: dict[str, int] = defaultdict(int)
    servers: dict[str, dict[str, None]] = defaultdict(dict)
    ways: dict[str, set[str]] = defaultdict(set)
    tunnels = {role.incident.number for role in plot.roles if role.kind == "tunnel"}
    for one in plot.conversations if senders else ():
        goes_out = one.dst_ip in plot.controllers or one.incident in tunnels
        goes_out = goes_out or (one.incident >= 0 and one.dst_ip not in plot.site.local)
        goes_out = goes_out or (one.dst_ip, one.src_ip) in plot.attacks
        if one.src_ip in senders and one.talked and goes_out:
            sent[one.src_ip] += one.sent
            servers[one.src_ip][one.dst_ip] = None
            ways[one.src_ip].add("through" if one.incident in tunnels else "to")
    for ip, size in sent.items():
        others = some(list(servers[ip]), "server")
        way = " or ".join(sorted(ways[ip], reverse=True))
        if size >= LITTLE_DATA:
            yield Outcome(
                RAISING if size >= MUCH_DATA else NOTED, f"{ip} sent about {volume(size)} {way} {others}"
            )
        elif ip in plot.callers and ip not in told:
            yield Outcome(NOTED, f"{ip} was answered by {others}")
