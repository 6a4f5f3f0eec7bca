"""flowguard's own records as JSON, one a line."""

from typing import BinaryIO

from flowguard.reports.formats import Format
from flowguard.reports.json_lines import compact_json, json_record
from flowguard.reports.result import Result


def write_flows(result: Result, stream: BinaryIO) -> None:
    stream.writelines(result.flow_lines(lambda records: [*json_record(records), "\n"]))


def write_incidents(result: Result, stream: BinaryIO) -> None:
    stream.writelines(f"{compact_json(record)}\n".encode() for record in result.incident_records())


FORMAT = Format(write_flows, write_incidents, other_suffixes=(".ndjson",))
