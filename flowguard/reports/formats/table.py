"""The terminal view: the answer, what was read, a timeline, the cases by severity, and the leads."""

import io
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from rich.console import Console

from flowguard.reports.formats import Format
from flowguard.reports.result import Result
from flowguard.reports.terminal import head
from flowguard.reports.terminal.cases import case_lines, lead_lines
from flowguard.reports.terminal.flows import flow_lines
from flowguard.reports.terminal.lines import GUTTER, Line, as_text

WIDTH, MAX_WIDTH = 80, 120
SCREEN_LINES = 50


def write_table(result: Result, stream: BinaryIO, in_full: bool = False) -> None:
    terminal = stream.isatty()
    text = io.StringIO()
    screen = Console(stderr=True)
    width, height = (min(screen.width, MAX_WIDTH), screen.height) if terminal else (WIDTH, SCREEN_LINES)
    draw(result, Console(file=text, force_terminal=terminal, width=max(width, 40), height=height), in_full)
    stream.write(text.getvalue().encode())


def draw(result: Result, console: Console, in_full: bool = False) -> None:
    page = as_text(_lines(result, console.width - GUTTER, in_full), console)
    if page.plain.count("\n") >= console.height:  # the answer has scrolled out of sight
        page += as_text([Line(), *head.answer_lines(result)], console)
    console.print(page, soft_wrap=True, end="")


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
