"""The terminal view: what was read, a timeline, and the incidents by severity.

Everything is drawn as `Text`, never as markup, and colour only repeats what the words say.
"""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from flowguard.incidents.activity import Activity
from flowguard.incidents.incidents import Incident, moment
from flowguard.incidents.wording import counted, protocol_name
from flowguard.readers.inputs import InputReport
from flowguard.reports import overview
from flowguard.reports.result import Result
from flowguard.reports.text import printable

if TYPE_CHECKING:
    from rich.console import Console

WIDTH, MAX_WIDTH = 80, 120
GUTTER = 10
SHOWN_INPUTS, DETAILED, LISTED, SHOWN_FLOWS = 8, 8, 30, 200
SHOWN_NAMES, SHOWN_PORTS, NAME_LENGTH = 3, 12, 66
BULLET = "- "
BARS = " ▁▂▃▄▅▆▇█"
STYLES = {"critical": "bold magenta", "high": "bold red", "medium": "bold yellow", "low": "bold cyan"}

Line = tuple[str, str, str, str]  # a label in the gutter and its style, then the text and its style
BLANK: Line = ("", "", "", "")


def closing_line(result: Result) -> str:
    models = ", ".join(sorted({report.model for report in result.inputs if report.model}))
    return printable(f"{overview.headline(result)}. {overview.extent(result)}. Model: {models or 'none'}.")


def write_table(result: Result, stream: BinaryIO, every_incident: bool = False) -> None:
    from rich.console import Console

    terminal = stream.isatty()
    text = io.StringIO()
    width = min(Console(stderr=True).width, MAX_WIDTH) if terminal else WIDTH
    draw(result, Console(file=text, force_terminal=terminal, width=max(width, 40)), every_incident)
    stream.write(text.getvalue().encode())


def draw(result: Result, console: "Console", every_incident: bool = False) -> None:
    from rich.cells import cell_len
    from rich.text import Text

    room = console.width - GUTTER
    page = Text()
    for label, label_style, text, style in _lines(result, room, every_incident):
        text = printable(text)
        wrapped = [text]
        # A filter is left for the terminal to wrap, so that it can be copied in one piece.
        if cell_len(text) > room and label != "  filter":
            indent = " " * len(BULLET) if text.startswith(BULLET) else ""
            first, *rest = Text(text).wrap(console, room - len(indent))
            wrapped = [first.plain, *(indent + line.plain for line in rest)]
        for number, part in enumerate(wrapped):
            page.append(f"{'' if number else label:<{GUTTER}}" if part.strip() else label, label_style)
            page.append(part.rstrip(), style)
            page.append("\n")
    console.print(page, soft_wrap=True, end="")


def _lines(result: Result, room: int, every_incident: bool) -> Iterator[Line]:
    yield from _inputs(result.inputs)
    for notice in result.notices:
        yield "Note", "yellow", notice, ""
    for number, (rule, hits) in enumerate(result.findings.allowed):
        yield (
            "" if number else "Allowed",
            "bold",
            f"{counted(hits, 'flow')} by line {rule.line}: {rule.text}",
            "" if hits else "dim",
        )
    if result.findings.activity.first is not None:
        yield BLANK
        yield from _timeline(result.findings.activity, room)

    detailed = len(result.incidents) if every_incident else DETAILED
    for incident in result.incidents[:detailed]:
        yield BLANK
        yield from _incident(incident)
        if every_incident and incident.selection:
            yield "  filter", "dim", incident.selection.display_filter(), "dim"
    if rest := result.incidents[detailed:]:
        yield BLANK
        for incident in rest[:LISTED]:
            yield incident.severity.upper(), STYLES[incident.severity], incident.summary, ""
        if len(rest) > LISTED:
            yield "", "", f"and {len(rest) - LISTED:,} more", ""
    if result.findings.ledger.keep_all and not every_incident:
        yield from _flows(result)

    yield BLANK
    clean = result.findings.flows and not result.incidents
    yield "Result", "bold", overview.headline(result), "bold green" if clean else "bold"
    yield "", "", overview.extent(result), ""
    if result.incidents and not every_incident:
        yield "", "", "--incidents shows each in full, with a Wireshark filter", "dim"


def _inputs(reports: list[InputReport]) -> Iterator[Line]:
    hidden = []
    for number, report in enumerate(reports):
        if report.error and not report.flows:
            yield "Unusable", "bold red", f"{report.path}: {report.error}", ""
        elif number >= SHOWN_INPUTS and not (report.partial or report.error or report.notices):
            hidden.append(report)
        else:
            yield (
                "Partial" if report.partial else "Read",
                "bold red" if report.partial else "bold",
                report.path,
                "bold",
            )
            yield "", "", overview.account(report), ""
            if report.skipped:
                yield "  skipped", "dim", overview.skipped(report), ""
            for notice in filter(None, [report.error, *report.notices]):
                yield "  note", "yellow", notice, ""
    if hidden:
        flows, skips = sum(one.flows for one in hidden), sum(sum(one.skipped.values()) for one in hidden)
        amounts = f"{counted(flows, 'flow')}, {counted(skips, 'record')} skipped"
        yield "Read", "bold", f"{counted(len(hidden), 'more input')}: {amounts}", ""


def _timeline(activity: Activity, room: int) -> Iterator[Line]:
    """Bars grow with the logarithm of the count, so that one flow still shows beside a flood."""
    counts = activity.binned(room)
    heights = np.ceil(np.log1p(counts) / np.log1p(counts.max()) * (len(BARS) - 1)).astype(int)
    yield "Flows", "bold", "".join(BARS[height] for height in heights[0]), "blue"
    if counts[1].any():
        yield "Flagged", "bold", "".join(BARS[height] for height in heights[1]), "red"
    first, _, last = overview.period(moment(activity.first), moment(activity.end)).partition(" to ")
    yield "", "", f"{first} {last:>{max(room - len(first) - 1, 0)}}", "dim"


def _incident(incident: Incident) -> Iterator[Line]:
    what, _, amounts = incident.summary.rpartition(": ")
    yield incident.severity.upper(), STYLES[incident.severity], what, "bold"
    yield "", "", amounts, ""
    for number, reason in enumerate(incident.reasons):
        yield "" if number else "  why", "dim", f"{BULLET}{reason}", ""
    profile = incident.profile
    for label, names, count, named_above in (
        ("from", incident.sources, profile.sources.distinct, 2),
        ("to", incident.targets, profile.targets.distinct, 2),
        ("names", incident.hostnames, profile.hostnames.distinct, 0),
        ("apps", incident.applications, len(incident.applications), 0),
    ):
        if count > named_above:
            yield f"  {label}", "dim", _some(names, count, SHOWN_NAMES), ""
    if profile.services.distinct > 2 and profile.answered.distinct:
        yield "  open", "dim", _some(incident.open_ports, profile.answered.distinct, SHOWN_PORTS), ""
    if incident.start:
        yield "  when", "dim", overview.period(incident.start, incident.end), ""
    technique = f", ATT&CK {incident.technique.id}" if incident.technique else ""
    yield "  id", "dim", f"{incident.id}, score {incident.score:.2f}{technique}", ""


def _some(names: list[str], count: int, shown: int) -> str:
    more = f" and {count - shown:,} more" if count > shown else ""
    return ", ".join(map(_shortened, names[:shown])) + more


def _shortened(name: str) -> str:
    """A tunnel's names fill lines. Their end, the domain, says the most."""
    return name if len(name) <= NAME_LENGTH else f"…{name[1 - NAME_LENGTH :]}"


def _flows(result: Result) -> Iterator[Line]:
    yield BLANK
    for records in result.records():
        for flow in records.slice(0, SHOWN_FLOWS).to_pylist():
            ends = (_end(flow[f"{side}_ip"], flow[f"{side}_port"]) for side in ("src", "dst"))
            when = f"{flow['start']:%H:%M:%S}" if flow["start"] else f"row {flow['row']}"
            protocol = "" if flow["protocol"] is None else protocol_name(flow["protocol"])
            text = f"{flow['verdict']:<10} {flow['score']:.2f} {protocol:<4} {' > '.join(ends)}"
            yield when, "dim", text, "red" if flow["incident"] else ""
        break
    if result.findings.flows > SHOWN_FLOWS:
        yield (
            "",
            "",
            f"{result.findings.flows - SHOWN_FLOWS:,} more: --format csv or jsonl lists them all.",
            "dim",
        )


def _end(address: str | None, port: int | None) -> str:
    host = f"[{address}]" if address and ":" in address else address or "?"
    return host if port is None else f"{host}:{port}"
