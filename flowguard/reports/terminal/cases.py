"""Cases in the terminal view, each told in order of time, and the leads."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from flowguard.incidents.cases.case import Case, Step
from flowguard.incidents.incidents import Incident
from flowguard.incidents.leads import Lead
from flowguard.incidents.wording import counted
from flowguard.reports import overview
from flowguard.reports.answer import case_outcomes, case_title
from flowguard.reports.commands import explain_command
from flowguard.reports.result import Result
from flowguard.reports.terminal.incidents import cut_at_end, incident_lines, reason_lines, shortened
from flowguard.reports.terminal.lines import BULLET, STYLES, Line, command_lines, labelled, more

TOLD_CASES, LISTED_CASES = 3, 8
STEPS_IN_ALL = 20  # after so many, no further case is begun
EXPLAINED_INCIDENTS = 4
SHOWN_HOSTS, SHOWN_OUTCOMES, SHOWN_INDICATORS = 3, 6, 6
LEADS_ALONE, LEADS_BESIDE_CASES, LEAD_REASONS = 5, 2, 3
NOT_FLAGGED = "[not flagged]"


def case_lines(result: Result, in_full: bool) -> Iterator[Line]:
    """The worst cases step by step, then a few more in brief. However many there are, it stays short."""
    explained = result.incidents if in_full else result.incidents[:EXPLAINED_INCIDENTS]
    teller = _Teller({one.id: one for one in result.incidents}, {one.id for one in explained}, in_full)
    told = steps = 0
    for case in result.cases:
        if not in_full and (told == TOLD_CASES or steps >= STEPS_IN_ALL):
            break
        yield Line()
        yield from teller.tell(case)
        told, steps = told + 1, steps + len(overview.key_steps(case))
    if rest := result.cases[told:]:
        yield Line()
        for case in rest[:LISTED_CASES]:
            yield from teller.in_brief(case)
        yield from more(len(rest) - LISTED_CASES, "case")


def cases_in_part(cases: list[Case], result: Result, explained: list[Incident]) -> Iterator[Line]:
    """Cases that hold only some of their steps, without what came of them as a whole."""
    ids = {one.id for one in explained[:EXPLAINED_INCIDENTS]}
    teller = _Teller({one.id: one for one in result.incidents}, ids, in_full=False)
    for case in cases[:TOLD_CASES]:
        yield Line()
        yield from teller.heading(case)
        yield from teller.steps(case)
    yield from more(len(cases) - TOLD_CASES, "case")


@dataclass(frozen=True)
class _Teller:
    incidents: dict[str, Incident]  # by id
    explained: set[str]  # the ids of those whose reasons are given
    in_full: bool

    def in_brief(self, case: Case) -> Iterator[Line]:
        yield Line(case.severity.upper(), case_title(case, self.incidents), STYLES[case.severity])
        name = case.incidents[0] if len(case.incidents) == 1 else case.id
        yield Line("", ", ".join(filter(None, [name, overview.period(case.start, case.start)])), style="dim")

    def heading(self, case: Case) -> Iterator[Line]:
        yield Line(case.severity.upper(), case_title(case, self.incidents), STYLES[case.severity], "bold")
        yield Line("", ", ".join(filter(None, [case.id, overview.period(case.start, case.end)])), style="dim")

    def tell(self, case: Case) -> Iterator[Line]:
        yield from self.heading(case)
        yield from self._listed("host", overview.known_hosts(case.local_hosts), SHOWN_HOSTS)
        outcomes = [BULLET + outcome for outcome in case_outcomes(case)]
        yield from self._listed("outcome", outcomes, SHOWN_OUTCOMES, "red" if case.outcomes else "")
        yield from self.steps(case)
        if names := list(map(_defanged, case.indicators)):
            shown = names if self.in_full else list(map(_cut, names[:SHOWN_INDICATORS]))
            yield Line("  IOCs", overview.first_few(shown, len(shown), len(names)))

    def _listed(self, noun: str, texts: list[str], limit: int, style: str = "") -> Iterator[Line]:
        shown = texts if self.in_full else texts[:limit]
        yield from labelled(f"  {noun}", shown, style=style)
        yield from more(len(texts) - len(shown))

    def steps(self, case: Case) -> Iterator[Line]:
        untold = dict.fromkeys(case.incidents)
        day, next_place = _day(case.start), 0
        for place in range(len(case.steps)) if self.in_full else overview.key_steps(case):
            step = case.steps[place]
            yield from _left_out(place - next_place)
            next_place = place + 1
            if _day(step.start) != day:
                day = _day(step.start)
                yield Line(day, label_style="bold")
            yield _step_line(step)
            if step.incident in untold:
                del untold[step.incident]
                yield from self._incident(step.incident)
        yield from _left_out(len(case.steps) - next_place)
        if self.in_full:
            for incident in untold:  # a long case has no step for each
                yield Line("  also", self.incidents[incident].summary)
                yield from self._incident(incident)

    def _incident(self, id: str) -> Iterator[Line]:
        return incident_lines(self.incidents[id], id in self.explained, self.in_full)


def _defanged(indicator: str) -> str:
    """A terminal makes a link of a URL, and one click would fetch the malware."""
    return indicator.replace("http://", "hxxp://").replace("https://", "hxxps://")


def _cut(indicator: str) -> str:
    """A URL's server is at its start."""
    return cut_at_end(indicator) if "://" in indicator else shortened(indicator)


def _left_out(count: int) -> Iterator[Line]:
    if count:
        yield Line("     ...", counted(count, "more step"), style="dim")


def _day(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d}" if moment else ""


def _step_line(step: Step) -> Line:
    clock = f"{step.start:%H:%M:%S}" if step.start else "  step"
    text = step.text if step.incident else f"{NOT_FLAGGED} {step.text}"
    return Line(clock, text, "cyan", "bold" if step.outcome else "")


def lead_lines(result: Result, in_full: bool) -> Iterator[Line]:
    """Beside incidents, leads take little room. Without any, they are what there is to look at."""
    if not result.leads:
        return
    brief = bool(result.incidents) and not in_full
    shown = result.leads if in_full else result.leads[: LEADS_BESIDE_CASES if brief else LEADS_ALONE]
    yield Line()
    yield Line("Leads", f"{counted(len(result.leads), 'conversation')} not flagged, but worth a look", "bold")
    for lead in shown:
        if brief:
            yield from lead_in_brief(lead)
            continue
        yield Line(f"  {lead.score:.2f}", lead.summary, "yellow", "bold")
        yield from reason_lines(lead.reasons if in_full else lead.reasons[:LEAD_REASONS])
        yield from labelled("  host", overview.known_hosts(lead.hosts))
        if lead.start:
            yield Line("  when", overview.period(lead.start, lead.end))
        if in_full:
            yield Line("  filter", lead.filter, style="dim", whole=True)
            yield from _command(result, lead)
    yield from more(len(result.leads) - len(shown), "lead")
    if not in_full:
        yield from _command(result, shown[0])


def lead_in_brief(lead: Lead) -> Iterator[Line]:
    yield Line(f"  {lead.score:.2f}", lead.summary, "yellow")
    yield from reason_lines(lead.reasons[:1])


def _command(result: Result, lead: Lead) -> Iterator[Line]:
    return command_lines("  next", explain_command(result, lead.src_ip, lead.dst_ip, lead.input))
