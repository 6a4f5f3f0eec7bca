"""The top of the terminal view: the answer, what was read, and the timeline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np

from flowguard.incidents.wording import counted
from flowguard.readers.inputs import InputReport
from flowguard.reports import overview, reading
from flowguard.reports.answer import answer
from flowguard.reports.result import Result
from flowguard.reports.terminal.lines import BULLET, Line, labelled, more

SHOWN_TROUBLES, SHOWN_NOTES, SHOWN_RULES = 5, 5, 5
ALL_LISTED = ": --incidents lists them all"
BARS = " ▁▂▃▄▅▆▇█"


def answer_lines(result: Result) -> Iterator[Line]:
    statements = answer(result)
    for statement in statements:
        yield Line(None, f"{statement.title}:", style="bold red" if statement.alarming else "bold")
        for point in statement.points:
            yield Line(None, BULLET + point, style="bold" if statement.alarming else "")
        if statement.more:
            yield Line(None, f"{BULLET}and {statement.more:,} more")
    if statements:
        yield Line()
    clean = result.findings.flows and not result.incidents
    style = "bold yellow" if result.limits else "bold green" if clean else "bold"
    yield Line("Result", result.headline, "bold", style)
    if beside := overview.beside_headline(result):
        yield Line("", beside)
    yield Line("", overview.extent(result))


def input_lines(result: Result, in_full: bool, hint: str = ALL_LISTED) -> Iterator[Line]:
    """All the inputs together. One has a line of its own only for its trouble."""
    reports = result.inputs
    if not all(map(reading.is_unusable, reports)):
        yield Line("Read", reading.title(reports), "bold")
        yield Line("", reading.amount_read(reports))
    if skipped := reading.skipped(reports):
        yield Line("  skipped", skipped)

    notes = _notes(reports)
    shown_notes = notes if in_full else notes[:SHOWN_NOTES]
    yield from (Line("  note", note, "yellow") for note in shown_notes)
    yield from more(len(notes) - len(shown_notes), "note", hint)

    incomplete = list(filter(reading.is_incomplete, reports))
    shown = incomplete if in_full else incomplete[:SHOWN_TROUBLES]
    for report in shown:
        label = "Unusable" if reading.is_unusable(report) else "Partial"
        yield Line(label, f"{report.path}: {reading.trouble(report)}", "bold red")
    yield from more(len(incomplete) - len(shown), hint=f" unusable or partial{hint}")
    notices = result.notices if in_full else result.notices[:SHOWN_NOTES]
    yield from (Line("Note", notice, "yellow") for notice in notices)
    yield from more(len(result.notices) - len(notices), "note", hint)


def _notes(reports: Sequence[InputReport]) -> list[str]:
    """Each notice once, with the inputs that it is about."""
    about = defaultdict(list)
    for report in reports:
        if not reading.is_incomplete(report):
            for notice in report.notices:
                about[notice].append(PurePath(report.path).name)
    return [
        notice if len(names) == len(reports) else f"{overview.first_few(names, 1)}: {notice}"
        for notice, names in about.items()
    ]


def allowed_lines(result: Result, in_full: bool) -> Iterator[Line]:
    """Of many rules, those that allowed the most."""
    rules = result.findings.allowed
    brief = len(rules) > SHOWN_RULES and not in_full
    shown = sorted(rules, key=lambda entry: -entry[1])[:SHOWN_RULES] if brief else rules
    texts = [f"{counted(hits, 'flow')} by line {rule.line}: {rule.text}" for rule, hits in shown]
    yield from labelled("Allowed", texts, "bold")
    yield from more(len(rules) - len(shown), "rule", ALL_LISTED)


def timeline_lines(result: Result, room: int) -> Iterator[Line]:
    """Bars grow with the logarithm of the count, so that one flow still shows beside a flood."""
    if result.findings.histogram.first is None:
        return
    counts = result.findings.histogram.binned(room)
    heights = np.ceil(np.log1p(counts) / np.log1p(counts.max()) * (len(BARS) - 1)).astype(int)
    yield Line()
    yield Line("Flows", "".join(BARS[height] for height in heights[0]), "bold", "blue")
    if counts[1].any():
        yield Line("Flagged", "".join(BARS[height] for height in heights[1]), "bold", "red")
    first, _, last = overview.whole_period(result).partition(" to ")
    yield Line("", f"{first} {last:>{max(room - len(first) - 1, 0)}}", style="dim")
