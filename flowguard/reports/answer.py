"""What both views say first, of a scan and of a case: who is infected, and what worked."""

from collections.abc import Mapping
from dataclasses import dataclass

from flowguard.classes import attack_class
from flowguard.incidents.cases.case import Case, Infection
from flowguard.incidents.hosts import Host
from flowguard.incidents.incidents import Incident
from flowguard.incidents.wording import counted, some
from flowguard.reports.overview import first_few, period
from flowguard.reports.result import Result

SHOWN_POINTS, SHOWN_USERS, SHOWN_OUTCOMES = 4, 2, 2
# The classes whose success would show as an outcome. A flood can do its harm without one.
ATTEMPTS = ("scan", "bruteforce", "web", "exploit")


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
        title = f"{counted(len(infected), 'host')} {_look(len(infected))} infected"
        statements.append(_statement(title, list(map(_infection, infected[:SHOWN_POINTS])), len(infected)))
    if successes := [case for case in result.cases if case.outcomes and not case.infected]:
        cases = counted(len(successes), "other case" if infected else "case")
        title = f"{cases} {'shows' if len(successes) == 1 else 'show'} signs of success"
        statements.append(_statement(title, list(map(_success, successes[:SHOWN_POINTS])), len(successes)))
    if result.incidents and not statements:
        only_attempts = all(attack_class(one.verdict).name in ATTEMPTS for one in result.incidents)
        ending = ", with no sign of success in the traffic" if only_attempts else " to look into"
        title = counted(len(result.incidents), "incident") + ending
        points = list(map(_what_happened, result.incidents[:SHOWN_POINTS]))
        statements.append(_statement(title, points, len(result.incidents), alarming=False))
    return statements


def case_title(case: Case, incidents: Mapping[str, Incident]) -> str:
    """Who looks infected, or else how it began. `incidents` are by id."""
    if case.infected:
        names = [one.host.name or one.host.ip for one in case.infected]
        return f"{some(names, 'host', 3)} {_look(len(names))} infected"
    others = len(case.incidents) - 1
    began = _what_happened(incidents[case.incidents[0]])
    return began + (f", and {counted(others, 'more incident')}" if others else "")


def case_outcomes(case: Case) -> list[str]:
    """If it has none, its summary's last sentence says so, and whether the traffic could have shown one."""
    return case.outcomes or [case.summary.rpartition(". ")[2].removesuffix(".")]


def _look(hosts: int) -> str:
    return "looks" if hosts == 1 else "look"


def _what_happened(incident: Incident) -> str:
    """Its summary, without the amounts."""
    return incident.summary.rpartition(": ")[0]


def _statement(title: str, points: list[str], count: int, alarming: bool = True) -> Statement:
    return Statement(title, points, count - len(points), alarming)


def _infection(infection: Infection) -> str:
    since = period(infection.since, infection.since)
    return _named(infection.host) + (f", since {since}" if since else "")


def _success(case: Case) -> str:
    return first_few(case.outcomes, SHOWN_OUTCOMES)


def _named(host: Host) -> str:
    """`Desk-7 (10.0.0.5, ann)`, or as much of that as is known."""
    first, *rest = filter(None, [host.name, host.ip, first_few(host.users, SHOWN_USERS)])
    return f"{first} ({', '.join(rest)})" if rest else first
