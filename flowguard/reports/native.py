"""flowguard's own records as JSON and CSV."""

from typing import Any

import pyarrow as pa

from flowguard.reports.lines import Piece, Plain, compact_json, json_object, optional, spelled
from flowguard.reports.records import SCHEMA_VERSION, incident_record, input_record
from flowguard.reports.result import Result
from flowguard.reports.text import csv_text
from flowguard.version import __version__

PLAIN_COLUMNS = {"src_ip", "dst_ip", "community_id", "incident", "event_id"}
INCIDENT_COLUMNS = (
    *("id", "verdict", "severity", "score", "start", "end", "flows", "packets", "bytes", "summary"),
    *("reasons", "technique", "direction", "sources", "source_count", "targets", "target_count", "ports"),
    *("port_count", "open_ports", "applications", "hostnames", "inputs", "filter", "filter_exact"),
    "event_id",
)


def json_line(records: pa.Table) -> list[Piece]:
    members = {
        name: Plain(records[name]) if name in PLAIN_COLUMNS else records[name]
        for name in records.column_names
    }
    return json_object(members, nulls=True)


def csv_line(records: pa.Table) -> list[Piece]:
    pieces: list[Piece] = []
    for name, column in zip(records.column_names, records.columns, strict=True):
        free_text = pa.types.is_string(column.type) and name not in PLAIN_COLUMNS
        pieces += [",", *optional([csv_text(column) if free_text else spelled(column)])]
    return pieces[1:]


def incident_records(result: Result) -> list[dict[str, Any]]:
    paths = result.paths.to_pylist()
    return [incident_record(incident, paths) for incident in result.incidents]


def incident_cells(result: Result) -> pa.Table:
    """Incident records with their lists joined, one cell each."""
    records = incident_records(result)
    cells = {name: [record[name] for record in records] for name in INCIDENT_COLUMNS}
    return pa.table(
        {
            name: ["; ".join(cell) if isinstance(cell, list) else cell for cell in column]
            for name, column in cells.items()
        }
    )


def document_head(result: Result) -> str:
    """The JSON document as far as the opening of its `flows`."""
    head = {
        "schema_version": SCHEMA_VERSION,
        "tool": {"name": "flowguard", "version": __version__},
        "settings": dict(result.settings),
        "notices": result.notices,
        "allowed": [
            {"line": rule.line, "rule": rule.text, "comment": rule.comment, "hits": hits}
            for rule, hits in result.findings.allowed
        ],
        "inputs": list(map(input_record, result.inputs, result.paths.to_pylist())),
        "incidents": incident_records(result),
    }
    return "{" + "".join(f'"{name}":{compact_json(value)},\n' for name, value in head.items()) + '"flows":['
