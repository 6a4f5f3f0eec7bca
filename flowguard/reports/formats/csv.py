"""flowguard's own records as CSV."""

import re
from typing import Any, BinaryIO

import pyarrow as pa

from flowguard.reports.formats import Format
from flowguard.reports.lines import Piece, as_bytes, as_text, escaped, optional
from flowguard.reports.records import FLOW_RECORD
from flowguard.reports.result import Result
from flowguard.reports.text import printable

INCIDENT_COLUMNS = (
    *("id", "verdict", "severity", "score", "start", "end", "flows", "packets", "bytes", "summary"),
    *("reasons", "technique", "direction", "sources", "source_count", "targets", "target_count", "ports"),
    *("port_count", "open_ports", "applications", "hostnames", "inputs", "filter", "filter_exact"),
    *("event_id", "case"),
)
OWN_TEXT = {"src_ip", "dst_ip", "community_id", "incident", "event_id"}  # never needs quoting
# Some spreadsheets also start a cell at a semicolon. A lone "-" is standard input.
FORMULA = re.compile(r'(^(?!-$)|; *)(?=[ "]*[=+@-])')
UNSAFE = r'[^ -~]|[",;]|^ *[=+@-]'


def write_flows(result: Result, stream: BinaryIO) -> None:
    stream.write(f"{','.join(FLOW_RECORD.names)}\n".encode())
    stream.writelines(result.flow_lines(_line))


def write_incidents(result: Result, stream: BinaryIO) -> None:
    stream.write(f"{','.join(INCIDENT_COLUMNS)}\n".encode())
    if records := result.incident_records():
        cells = pa.table({name: [_cell(record[name]) for record in records] for name in INCIDENT_COLUMNS})
        stream.write(as_bytes(_line(cells)))


def _cell(value: Any) -> Any:
    return "; ".join(value) if isinstance(value, list) else value


def _line(records: pa.Table) -> list[Piece]:
    pieces: list[Piece] = []
    for name, column in zip(records.column_names, records.columns, strict=True):
        free_text = pa.types.is_string(column.type) and name not in OWN_TEXT
        pieces += [",", *optional([escaped(column, UNSAFE, _quoted) if free_text else as_text(column)])]
    return [*pieces[1:], "\n"]


def _quoted(text: str) -> str:
    """An apostrophe stops a spreadsheet from running what looks like a formula."""
    return '"' + FORMULA.sub(r"\1'", printable(text)).replace('"', '""') + '"'


FORMAT = Format(write_flows, write_incidents)
