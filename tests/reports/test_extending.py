"""A format, or a protocol's reported column, needs no change to the rest of the reports."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from flowguard.reports import formats

ROOT = Path(__file__).parents[2]

NEW_FORMAT = """
from flowguard.reports.events import siem_format
FORMAT = siem_format(lambda events: [events.kind, " ", events["verdict"]])
"""
NEW_COLUMNS = """
import pyarrow as pa
from flowguard.protocols import registry
from flowguard.protocols.declaration import Column
registry.COLUMNS += (
    Column("new_text", pa.string(), reported=True, since=2),
    Column("new_hidden", pa.int32(), since=2),
    Column("new_size_max", pa.uint16(), reported=True, since=2),
)
from tests.reports.scored import flows, rendered, result_of
result = result_of(flows(1, "web", "10.0.0.5", "10.0.0.9", 80, new_text="=\\x1b", new_size_max=7))
print(rendered(result, "jsonl"), rendered(result, "csv"), result.flows["new_size_max"].dtype, sep="")
"""


def python(*arguments, cwd=ROOT):
    return subprocess.check_output([sys.executable, *arguments], cwd=cwd, text=True)


def test_a_module_among_the_formats_is_a_format(tmp_path):
    shutil.copytree(ROOT / "flowguard", tmp_path / "flowguard")
    (tmp_path / "flowguard/reports/formats/brief.py").write_text(NEW_FORMAT)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    script = (
        "from tests.reports.scored import port_scan, rendered, result_of\n"
        "result = result_of(port_scan(2))\n"
        "print(rendered(result, 'brief'), rendered(result, 'brief', incidents=True), sep='', end='')"
    )
    assert python("-c", script, cwd=tmp_path) == "flow scan\nflow scan\nincident scan\n"
    assert "brief" in python("-m", "flowguard", "scan", "--help", cwd=tmp_path)


@pytest.mark.parametrize(
    "name, format", [("a.HTM", "html"), ("a.ndjson", "jsonl"), ("a.b.eve", "eve"), ("a.pdf", None)]
)
def test_a_format_is_told_by_any_of_its_suffixes(name, format):
    assert formats.format_of(Path(name)) == format


def test_a_reported_column_follows_the_released_fields():
    line, header, row, dtype = python("-c", NEW_COLUMNS).splitlines()
    record = json.loads(line)
    assert list(record).index("allowed_by") == 20
    assert list(record.items())[-2:] == [("new_text", "=\x1b"), ("new_size_max", 7)]
    assert header.split(",") == list(record)
    assert next(csv.reader([row]))[-2:] == [r"'=\x1b", "7"]
    assert dtype == "Int64"
