"""What the terminal view and the page both say about a scan as a whole, its hosts and its times."""

from collections.abc import Sequence
from datetime import datetime

from flowguard.flows import MICROSECONDS
from flowguard.incidents.cases.case import Case
from flowguard.incidents.hosts import Host
from flowguard.incidents.times import to_datetime
from flowguard.incidents.wording import counted, span
from flowguard.reports.result import Result
from flowguard.reports.text import printable

SHOWN_USERS, KEY_STEPS = 4, 12


def extent(result: Result) -> str:
    """How much was examined, and how much of it was flagged or allowed."""
    findings = result.findings
    later = result.continuation
    if later and not findings.flows and not findings.alerts:
        return f"No traffic examined, {counted(later.unchanged_inputs, 'input')} unchanged"
    text = f"{counted(findings.flows, 'new flow' if later else 'flow')} examined"
    if findings.histogram.first is not None and findings.histogram.end is not None:
        text += f" over {span((findings.histogram.end - findings.histogram.first) / MICROSECONDS)}"
    text += f", {findings.alerts:,} flagged" if findings.alerts else ", none flagged"
    if allowed := sum(hits for _, hits in findings.allowed):
        text += f", {allowed:,} allowed"
    return text


def beside_headline(result: Result) -> str:
    """The headline counts incidents. But a case can be graver than those, and leads may be all there is."""
    if not result.cases:
        return f"{counted(len(result.leads), 'lead')} worth a look" if result.leads else ""
    worst = "the worst " if len(result.cases) > 1 else ""
    return f"{counted(len(result.cases), 'case')}, {worst}rated {result.cases[0].severity}"


def closing_line(result: Result) -> str:
    models = ", ".join(sorted({report.model for report in result.inputs if report.model}))
    sentences = [result.headline, beside_headline(result), extent(result), models and f"Model: {models}"]
    return printable(". ".join(filter(None, sentences)) + ".")


def first_few(names: Sequence[str], shown: int, count: int | None = None, separator: str = ", ") -> str:
    """`a, b and 7 more`. `count` is how many there are, if `names` lacks some."""
    listed = names[:shown]
    more = (len(names) if count is None else count) - len(listed)
    return separator.join(listed) + (f" and {more:,} more" if more > 0 else "")


def who(host: Host) -> str:
    """`10.0.0.5, Desk-7, 02:00:00:00:0a:01, user ann`"""
    users = first_few(host.users, SHOWN_USERS)
    noun = "user" if len(host.users) == 1 else "users"
    return ", ".join(filter(None, [host.ip, host.name, host.mac, users and f"{noun} {users}"]))


def known_hosts(hosts: Sequence[Host]) -> list[str]:
    """Those of which more is known than the address."""
    return [who(host) for host in hosts if host.name or host.mac or host.users]


def key_steps(case: Case) -> list[int]:
    """The places of the steps that tell a case in short.

    The first of each kind of success is among them, then each incident's first, then the earliest others.
    """
    successes: dict[str, int] = {}
    beginnings: dict[str, int] = {}
    for place, step in enumerate(case.steps):
        if step.outcome:
            successes.setdefault(step.outcome, place)
        if step.incident:
            beginnings.setdefault(step.incident, place)
    wanted = dict.fromkeys([*successes.values(), *beginnings.values(), *range(len(case.steps))])
    return sorted(list(wanted)[:KEY_STEPS])


def period(start: datetime | None, end: datetime | None) -> str:
    if start is None or end is None:
        return ""
    first, last = f"{start:%Y-%m-%d %H:%M:%S}", f"{end:%Y-%m-%d %H:%M:%S}"
    if first == last:
        return f"{first} UTC"
    return f"{first} to {last[11:] if start.date() == end.date() else last} UTC"


def whole_period(result: Result) -> str:
    return period(to_datetime(result.findings.histogram.first), to_datetime(result.findings.histogram.end))
