"""The whole result as one JSON document."""

from dataclasses import asdict
from typing import Any, BinaryIO

from flowguard.readers.inputs import InputReport
from flowguard.reports.formats import Format
from flowguard.reports.json_lines import compact_json, json_record
from flowguard.reports.records import SCHEMA_VERSION, case_record, host_record, lead_record
from flowguard.reports.result import Result
from flowguard.version import __version__


def write_with_flows(result: Result, stream: BinaryIO) -> None:
    stream.write(_head(result))
    for number, lines in enumerate(result.flow_lines(lambda records: [",\n", *json_record(records)])):
        stream.write(lines if number else lines[1:])  # no comma before the first
    stream.write(b"\n" + _tail(result))


def write_without_flows(result: Result, stream: BinaryIO) -> None:
    stream.write(_head(result) + _tail(result))


def _head(result: Result) -> bytes:
    """The document as far as the opening of its `flows`."""
    head = opening_members(result) | {"incidents": result.incident_records()}
    members = "".join(f'"{name}":{compact_json(value)},\n' for name, value in head.items())
    return f'{{{members}"flows":['.encode()


def opening_members(result: Result) -> dict[str, Any]:
    """What made the document, and from what."""
    return {
        "schema_version": SCHEMA_VERSION,
        "tool": {"name": "flowguard", "version": __version__},
        "settings": dict(result.settings),
        "notices": result.notices,
        "allowed": [
            {"line": rule.line, "rule": rule.text, "comment": rule.comment, "hits": hits}
            for rule, hits in result.findings.allowed
        ],
        "inputs": [
            _input(report, path)
            for report, path in zip(result.inputs, result.paths.to_pylist(), strict=False)
        ],
    }


def _input(report: InputReport, path: str) -> dict[str, Any]:
    record = asdict(report) | {"path": path, "records_read": report.records_read}
    del record["packets"]  # only for comparing passes over a capture
    record["limits"] = record.pop("limits")  # a newer member goes after the older ones
    del record["timezone"]  # it stands in `settings`
    return record


def _tail(result: Result) -> bytes:
    """The document from the closing of its `flows`."""
    tail: dict[str, Any] = {
        "headline": result.headline,
        "limited": bool(result.limits),
        "limits": result.limits,
        "hosts": list(map(host_record, result.hosts)),
        "cases": list(map(case_record, result.cases)),
        "leads": [lead_record(lead, result.paths.to_pylist()) for lead in result.leads],
    }
    if later := result.continuation:
        tail["state"] = {"unchanged_inputs": later.unchanged_inputs, "withdrawn": later.withdrawn}
    members = "".join(f',\n"{name}":{compact_json(value)}' for name, value in tail.items())
    return f"]{members}}}\n".encode()


FORMAT = Format(write_with_flows, write_without_flows)
