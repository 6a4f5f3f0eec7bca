"""The first flows, which `--all` adds to the terminal view."""

from collections.abc import Iterator
from itertools import islice

from flowguard.incidents.wording import protocol_name
from flowguard.reports.records import flow_records
from flowguard.reports.result import Result
from flowguard.reports.terminal.lines import Line

SHOWN_FLOWS = 200


def flow_lines(result: Result) -> Iterator[Line]:
    yield Line()
    for flows in islice(result.findings.reported(), 1):
        for flow in flow_records(flows[:SHOWN_FLOWS], result.paths).to_pylist():
            ends = (_end(flow[f"{side}_ip"], flow[f"{side}_port"]) for side in ("src", "dst"))
            protocol = "" if flow["protocol"] is None else protocol_name(flow["protocol"])
            text = f"{flow['verdict']:<10} {flow['score']:.2f} {protocol:<4} {' > '.join(ends)}"
            yield Line(time_of(flow), text, style="red" if flow["incident"] else "")
    if (more := result.findings.flows - SHOWN_FLOWS) > 0:
        yield Line("", f"{more:,} more: --format csv or jsonl lists them all.", style="dim")


def time_of(flow: dict) -> str:
    return f"{flow['start']:%H:%M:%S}" if flow["start"] else f"row {flow['row']}"


def _end(address: str | None, port: int | None) -> str:
    host = f"[{address}]" if address and ":" in address else address or "?"
    return host if port is None else f"{host}:{port}"
