"""A dialect is one new file, and a field from side logs is a change to its protocol's declaration."""

import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from flowguard.readers.exports import tools
from tests.exports.samples import EVE_FLOW, ZEEK, lines

# The registry reads the declarations once, so the changed one needs a process of its own.
WITH_HTTP_STATUS = """
from dataclasses import replace
import pyarrow as pa
from flowguard.protocols import http
from flowguard.protocols.declaration import Column
from flowguard.protocols.logs import SideLog

http.HTTP = replace(
    http.HTTP,
    columns=(*http.HTTP.columns, Column("new_status", pa.uint16(), since=99)),
    logs=(
        SideLog("eve", "http", {"new_status": "http.status"}),
        SideLog("zeek", "http", {"new_status": "status_code"}, transport=6, signatures=("status_code",)),
    ),
)
from flowguard.cli.main import main
main()
"""

ZEEK_STREAM = """
from flowguard.protocols.registry import logs_of
from flowguard.readers.exports.tools.zeek import CONN

DIALECTS = [
    CONN.variant(
        "stream", {"event": "kind"}, signatures=["kind, id.orig_h"], flow_events=["conn"],
        side_logs=logs_of("zeek"),
    )
]
"""
ZEEK_ENDS = {key: value for key, value in ZEEK.items() if key.startswith("id.") or key == "ts"}


def test_a_protocol_alone_declares_a_field_and_its_logs(write, tmp_path):
    write(lines(ZEEK), "logs/conn.log")
    write(lines(ZEEK_ENDS | {"status_code": 404}, ZEEK_ENDS | {"status_code": 200}), "logs/http.log")
    flow = EVE_FLOW | {"src_port": 1234}
    event = flow | {"event_type": "http", "timestamp": flow["flow"]["start"], "http": {"status": 500}}
    write(lines(event, flow), "logs/eve.json")
    output = tmp_path / "flows.parquet"
    command = [sys.executable, "-c", WITH_HTTP_STATUS, "convert", tmp_path / "logs", "-o", output]
    subprocess.run(command, check=True)
    flows = pq.read_table(output).sort_by("src_port")
    assert flows.select(["src_port", "src_packets", "new_status"]).to_pydict() == {
        "src_port": [1234, 49996],
        "src_packets": [6, 6],
        "new_status": [500, 404],
    }


@pytest.fixture
def tools_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tools, "__path__", [*tools.__path__, str(tmp_path / "tools")])
    tools.tool_dialects.cache_clear()
    yield "tools"
    tools.tool_dialects.cache_clear()


def test_a_new_module_is_a_new_dialect(convert, write, tools_folder):
    write(ZEEK_STREAM, f"{tools_folder}/stream.py")
    lookup = {"id.resp_p": 53, "proto": "udp"}
    question = ZEEK_ENDS | lookup | {"kind": "dns", "query": "A.test", "rcode": 3}
    result = convert(write(lines(question, ZEEK | lookup | {"kind": "conn"})))
    assert result.pick("row", "hostname", "dns_queries", "dns_failures") == [(2, "a.test", 1, 1)]
