"""The terminal view: the answer, what was read, a timeline, the cases by severity, and the leads."""

from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from rich.console import Console

from flowguard.reports.formats import Format
from flowguard.reports.result import Result
from flowguard.reports.terminal import head
from flowguard.reports.terminal.cases import case_lines, lead_lines
from flowguard.reports.terminal.flows import flow_lines
from flowguard.reports.terminal.lines import GUTTER, Line, draw_lines, write_drawn


def write_table(result: Result, stream: BinaryIO, in_full: bool = False) -> None:
    write_drawn(stream, lambda console: draw(result, console, in_full))


def draw(result: Result, console: Console, in_full: bool = False) -> None:
    result = result.with_whole_cases()
    draw_lines(console, _lines(result, console.width - GUTTER, in_full), head.answer_lines(result))


def _lines(result: Result, room: int, in_full: bool) -> Iterator[Line]:
    yield from head.answer_lines(result)
    yield from head.input_lines(result, in_full)
    yield from head.allowed_lines(result, in_full)
    yield from head.timeline_lines(result, room)
    yield from case_lines(result, in_full)
    yield from lead_lines(result, in_full)
    if in_full:
        return
    if result.findings.kept.keep_all:
        yield from flow_lines(result)
    if result.incidents or result.leads:
        yield Line()
        yield Line("More", "--incidents tells everything in full, with Wireshark filters", "bold", "dim")


FORMAT = Format(write_table, partial(write_table, in_full=True), (".txt",), shows_notices=True)
