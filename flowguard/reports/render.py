"""A result, written in any format."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

import pyarrow as pa

from flowguard.errors import UsageError
from flowguard.reports import cef, ecs, eve, native, ocsf
from flowguard.reports.events import EventMaker
from flowguard.reports.formats import FORMATS
from flowguard.reports.lines import Piece, as_bytes, compact_json
from flowguard.reports.records import FLOW_RECORD, flow_records
from flowguard.reports.result import Result

SIEM_LINES = {"ecs": ecs.line, "ocsf": ocsf.line, "eve": eve.line, "cef": cef.line}
LINES_PER_BATCH = 1 << 14
MAX_THREADS = 4


def render(result: Result, format: str, stream: BinaryIO, incidents: bool = False) -> None:
    """Write the flows, or with `incidents` one record per incident. The table and the page show both."""
    if format == "table":
        from flowguard.reports.terminal import write_table

        write_table(result, stream, incidents)
    elif format == "html":
        from flowguard.reports.page import write_page

        write_page(result, stream)
    elif format in FORMATS:
        for part in (_incidents if incidents else _flows)(result, format):
            stream.write(part)
    else:
        raise UsageError(f"'{format}' is not a format; choose from {', '.join(FORMATS)}")


def _incidents(result: Result, format: str) -> Iterator[bytes]:
    if format == "json":
        yield f"{native.document_head(result)}]}}\n".encode()
    elif format == "jsonl":
        yield "".join(f"{compact_json(record)}\n" for record in native.incident_records(result)).encode()
    elif format == "csv":
        yield f"{','.join(native.INCIDENT_COLUMNS)}\n".encode()
        if result.incidents:
            yield as_bytes([*native.csv_line(native.incident_cells(result)), "\n"])
    elif result.incidents:
        yield as_bytes([*SIEM_LINES[format](EventMaker(result).of_incidents()), "\n"])


def _flows(result: Result, format: str) -> Iterator[bytes]:
    def json_line(flows: pa.Table) -> list[Piece]:
        return native.json_line(flow_records(flows, result.paths))

    if format == "json":
        yield native.document_head(result).encode()
        for number, part in enumerate(_lines(result, lambda flows: [",\n", *json_line(flows)])):
            yield part if number else part[1:]
        yield b"\n]}\n"
    elif format == "jsonl":
        yield from _lines(result, lambda flows: [*json_line(flows), "\n"])
    elif format == "csv":
        yield f"{','.join(FLOW_RECORD.names)}\n".encode()
        yield from _lines(result, lambda flows: [*native.csv_line(flow_records(flows, result.paths)), "\n"])
    else:
        events = EventMaker(result)
        yield from _lines(result, lambda flows: [*SIEM_LINES[format](events.of_flows(flows)), "\n"])


def _lines(result: Result, line: Callable[[pa.Table], list[Piece]]) -> Iterator[bytes]:
    """Each batch's lines, in order. The next few are assembled while one is written."""
    threads = min(pa.cpu_count(), MAX_THREADS)
    pending: deque[Future] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for flows in result.findings.reported():
            for offset in range(0, len(flows), LINES_PER_BATCH):
                pending.append(
                    pool.submit(lambda part: as_bytes(line(part)), flows.slice(offset, LINES_PER_BATCH))
                )
                if len(pending) > threads:
                    yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
