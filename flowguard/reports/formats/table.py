"""The terminal view: what was read, a timeline, and the incidents by severity.

Everything is drawn as `Text`, never as markup, and colour only repeats what the words say.
"""

import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from flowguard.classes import SEVERITIES
from flowguard.incidents.incidents import Incident
from flowguard.incidents.wording import counted, protocol_name
from flowguard.readers.inputs import InputReport
from flowguard.reports import overview
from flowguard.reports.formats import Format
from flowguard.reports.records import flow_records
from flowguard.reports.result import Result
from flowguard.reports.text import printable

WIDTH, MAX_WIDTH = 80, 120
GUTTER = 10
SHOWN_INPUTS, DETAILED, LISTED, SHOWN_FLOWS = 8, 8, 30, 200
SHOWN_NAMES, SHOWN_PORTS, NAME_LENGTH = 3, 12, 66
BULLET = "- "
BARS = " ▁▂▃▄▅▆▇█"
STYLES = dict(zip(SEVERITIES, ("bold cyan", "bold yellow", "bold red", "bold magenta"), strict=True))


class Line(NamedTuple):
    label: str = ""  # in the gutter
    text: str = ""
    label_style: str = "dim"
    style: str = ""


def write_table(result: Result, stream: BinaryIO, every_incident: bool = False) -> None:
    terminal = stream.isatty()
    text = io.StringIO()
    width = min(Console(stderr=True).width, MAX_WIDTH) if terminal else WIDTH
    draw(result, Console(file=text, force_terminal=terminal, width=max(width, 40)), every_incident)
    stream.write(text.getvalue().encode())


def draw(result: Result, console: Console, every_incident: bool = False) -> None:
    room = console.width - GUTTER
    page = Text()
    for label, text, label_style, style in _lines(result, room, every_incident):
        text = printable(text)
        wrapped = [text]
        # A filter is left for the terminal to wrap, so that it can be copied in one piece.
        if cell_len(text) > room and label != "  filter":
            indent = " " * len(BULLET) if text.startswith(BULLET) else ""
            first, *rest = Text(text).wrap(console, room - len(indent))
            wrapped = [first.plain, *(indent + line.plain for line in rest)]
        for number, part in enumerate(wrapped):
            gutter = "" if number else label
            page.append(gutter.ljust(GUTTER) if part.strip() else gutter, label_style)
            page.append(part.rstrip(), style)
            page.append("\n")
    console.print(page, soft_wrap=True, end="")


def _lines(result: Result, room: int, every_incident: bool) -> Iterator[Line]:
    yield from _inputs(result.inputs)
    for notice in result.notices:
        yield Line("Note", notice, "yellow")
    for number, (rule, hits) in enumerate(result.findings.allowed):
        text = f"{counted(hits, 'flow')} by line {rule.line}: {rule.text}"
        yield Line("" if number else "Allowed", text, "bold", "" if hits else "dim")
    if result.findings.histogram.first is not None:
        yield Line()
        yield from _timeline(result, room)

    detailed = len(result.incidents) if every_incident else DETAILED
    for incident in result.incidents[:detailed]:
        yield Line()
        yield from _incident(incident)
        if every_incident and incident.selection:
            yield Line("  filter", incident.selection.display_filter(), style="dim")
    if rest := result.incidents[detailed:]:
        yield Line()
        for incident in rest[:LISTED]:
            yield Line(incident.severity.upper(), incident.summary, STYLES[incident.severity])
        if len(rest) > LISTED:
            yield Line("", f"and {len(rest) - LISTED:,} more")
    if result.findings.kept.keep_all and not every_incident:
        yield from _flows(result)

    yield Line()
    clean = result.findings.flows and not result.incidents
    style = "bold yellow" if result.limits else "bold green" if clean else "bold"
    yield Line("Result", result.headline, "bold", style)
    yield Line("", overview.extent(result))
    if result.incidents and not every_incident:
        yield Line("", "--incidents shows each in full, with a Wireshark filter", style="dim")


def _inputs(reports: list[InputReport]) -> Iterator[Line]:
    hidden = []
    for number, report in enumerate(reports):
        if report.error and not report.flows:
            yield Line("Unusable", f"{report.path}: {report.error}", "bold red")
        elif number >= SHOWN_INPUTS and not (report.partial or report.error or report.notices):
            hidden.append(report)
        else:
            label, style = ("Partial", "bold red") if report.partial else ("Read", "bold")
            yield Line(label, report.path, style, "bold")
            yield Line("", overview.amount_read(report))
            if report.skipped:
                yield Line("  skipped", overview.skipped(report))
            for notice in filter(None, [report.error, *report.notices]):
                yield Line("  note", notice, "yellow")
    if hidden:
        flows, skips = sum(one.flows for one in hidden), sum(sum(one.skipped.values()) for one in hidden)
        amounts = f"{counted(flows, 'flow')}, {counted(skips, 'record')} skipped"
        yield Line("Read", f"{counted(len(hidden), 'more input')}: {amounts}", "bold")


def _timeline(result: Result, room: int) -> Iterator[Line]:
    """Bars grow with the logarithm of the count, so that one flow still shows beside a flood."""
    counts = result.findings.histogram.binned(room)
    heights = np.ceil(np.log1p(counts) / np.log1p(counts.max()) * (len(BARS) - 1)).astype(int)
    yield Line("Flows", "".join(BARS[height] for height in heights[0]), "bold", "blue")
    if counts[1].any():
        yield Line("Flagged", "".join(BARS[height] for height in heights[1]), "bold", "red")
    first, _, last = overview.whole_period(result).partition(" to ")
    yield Line("", f"{first} {last:>{max(room - len(first) - 1, 0)}}", style="dim")


def _incident(incident: Incident) -> Iterator[Line]:
    what, _, amounts = incident.summary.rpartition(": ")
    yield Line(incident.severity.upper(), what, STYLES[incident.severity], "bold")
    yield Line("", amounts)
    for number, reason in enumerate(incident.reasons):
        yield Line("" if number else "  why", f"{BULLET}{reason}")
    profile = incident.profile
    for label, names, count, named_above in (
        ("from", incident.sources, profile.sources.distinct, 2),
        ("to", incident.targets, profile.targets.distinct, 2),
        ("names", incident.hostnames, profile.hostnames.distinct, 0),
        ("apps", incident.applications, len(incident.applications), 0),
    ):
        if count > named_above:
            yield Line(f"  {label}", _some(names, count, SHOWN_NAMES))
    hosts = overview.known_hosts(incident)
    for host in hosts[:SHOWN_NAMES]:
        yield Line("  host", host)
    if len(hosts) > SHOWN_NAMES:
        yield Line("", f"and {len(hosts) - SHOWN_NAMES:,} more")
    if profile.services.distinct > 2 and profile.answered.distinct:
        yield Line("  open", _some(incident.open_ports, profile.answered.distinct, SHOWN_PORTS))
    if incident.start:
        yield Line("  when", overview.period(incident.start, incident.end))
    technique = f", ATT&CK {incident.technique.id}" if incident.technique else ""
    yield Line("  id", f"{incident.id}, score {incident.score:.2f}{technique}")


def _some(names: list[str], count: int, shown: int) -> str:
    more = f" and {count - shown:,} more" if count > shown else ""
    return ", ".join(map(_shortened, names[:shown])) + more


def _shortened(name: str) -> str:
    """A tunnel's names fill lines. Their end, the domain, says the most."""
    return name if len(name) <= NAME_LENGTH else f"…{name[1 - NAME_LENGTH :]}"


def _flows(result: Result) -> Iterator[Line]:
    yield Line()
    for flows in islice(result.findings.reported(), 1):
        for flow in flow_records(flows[:SHOWN_FLOWS], result.paths).to_pylist():
            ends = (_end(flow[f"{side}_ip"], flow[f"{side}_port"]) for side in ("src", "dst"))
            when = f"{flow['start']:%H:%M:%S}" if flow["start"] else f"row {flow['row']}"
            protocol = "" if flow["protocol"] is None else protocol_name(flow["protocol"])
            text = f"{flow['verdict']:<10} {flow['score']:.2f} {protocol:<4} {' > '.join(ends)}"
            yield Line(when, text, style="red" if flow["incident"] else "")
    if (more := result.findings.flows - SHOWN_FLOWS) > 0:
        yield Line("", f"{more:,} more: --format csv or jsonl lists them all.", style="dim")


def _end(address: str | None, port: int | None) -> str:
    host = f"[{address}]" if address and ":" in address else address or "?"
    return host if port is None else f"{host}:{port}"


FORMAT = Format(write_table, partial(write_table, every_incident=True), (".txt",), shows_notices=True)
