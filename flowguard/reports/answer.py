"""What the terminal view and the page open with: who is infected or was broken into, before any detail."""

from dataclasses import dataclass

from flowguard.incidents.cases.case import Case, Infection
from flowguard.incidents.hosts import Host
from flowguard.incidents.incidents import Incident
from flowguard.incidents.wording import counted
from flowguard.reports.overview import period, some
from flowguard.reports.result import Result

SHOWN_POINTS, SHOWN_USERS, SHOWN_HOSTS = 4, 2, 2


@dataclass(frozen=True)
class Statement:
    title: str
    points: list[str]  # the first few of what the title counts
    more: int
    alarming: bool


def answer(result: Result) -> list[Statement]:
    """The gravest first. It is empty without incidents: then the headline is the answer."""
    statements = []
    if infected := result.infected:
        title = f"{counted(len(infected), 'host')} {'looks' if len(infected) == 1 else 'look'} infected"
        statements.append(_statement(title, list(map(_infection, infected[:SHOWN_POINTS])), len(infected)))
    if successes := [case for case in result.cases if case.outcomes and not case.infected]:
        cases = counted(len(successes), "other case" if infected else "case")
        title = f"{cases} {'shows' if len(successes) == 1 else 'show'} signs of success"
        statements.append(_statement(title, list(map(_success, successes[:SHOWN_POINTS])), len(successes)))
    if result.incidents and not statements:
        title = f"{counted(len(result.incidents), 'incident')}, with no sign of success in the traffic"
        points = list(map(what_happened, result.incidents[:SHOWN_POINTS]))
        statements.append(_statement(title, points, len(result.incidents), alarming=False))
    return statements


def what_happened(incident: Incident) -> str:
    """Its summary, without the amounts."""
    return incident.summary.rpartition(": ")[0]


def _statement(title: str, points: list[str], count: int, alarming: bool = True) -> Statement:
    return Statement(title, points, count - len(points), alarming)


def _infection(infection: Infection) -> str:
    since = period(infection.since, infection.since)
    return _named(infection.host) + (f", since {since}" if since else "")


def _success(case: Case) -> str:
    hosts = some(list(map(_named, case.local_hosts)) or case.hosts, SHOWN_HOSTS)
    return f"{hosts}: {'; '.join(case.outcomes)}"


def _named(host: Host) -> str:
    """`Desk-7 (10.0.0.5, ann)`, or as much of that as is known."""
    first, *rest = filter(None, [host.name, host.ip, some(host.users, SHOWN_USERS)])
    return f"{first} ({', '.join(rest)})" if rest else first
