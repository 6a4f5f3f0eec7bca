"""However a recording is cut into runs, they end with what one scan finds."""

import gzip
import random
import struct
from itertools import pairwise

import pytest

from examples.packets import ethernet, pcap
from flowguard.pipeline.state import hours
from tests.capture.talking import connection
from tests.datagrams import exporting
from tests.unattended import logs

COUNTED = ("verdict", "severity", "start", "end", "flows", "packets", "bytes", "sources", "targets", "hosts")


def incidents(records):
    return sorted(repr([one[name] for name in COUNTED]) for one in records)


def stories(cases):
    return sorted((one["summary"], one["severity"], [step["text"] for step in one["steps"]]) for one in cases)


def assert_same_as_one_scan(runs, whole):
    assert whole["incidents"]
    assert incidents(runs.told("inc-")) == incidents(whole["incidents"])
    assert stories(runs.told("case-")) == stories(whole["cases"])
    for flagged in (True, False):
        ids = [flow["event_id"] for flow in runs.flows if (flow["verdict"] != "benign") == flagged]
        assert len(ids) == len(set(ids))
    assert {flow["event_id"] for flow in runs.flows} == {flow["event_id"] for flow in whole["flows"]}
    alerts = {flow["event_id"] for flow in runs.flows if flow["verdict"] != "benign"}
    assert alerts >= {flow["event_id"] for flow in whole["flows"] if flow["verdict"] != "benign"}


def pieces(content, chance, count):
    cuts = [0, *sorted(chance.sample(range(len(content) // 10, len(content)), count - 1)), len(content)]
    return [content[start:end] for start, end in pairwise(cuts)]


def packets_of(capture):
    at = 24
    while at < len(capture):
        end = at + 16 + struct.unpack_from("<I", capture, at + 8)[0]
        yield capture[at:end]
        at = end


@pytest.mark.parametrize("seed", range(3))
def test_a_log_that_grows_and_is_rotated_in_every_way(cli, runs, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(hours, "MOST_LIVE", 6)  # so that hours are settled
    chance, content = random.Random(seed), b"".join(logs.office(seed, hours=14))
    (tmp_path / "conn.log").write_bytes(logs.header() + content)
    live = runs.inputs / "conn.log"
    live.write_bytes(logs.header())
    for number, piece in enumerate(pieces(content, chance, 7)):
        runs.append("conn.log", piece)  # which mostly ends in the middle of a line
        lines, _, unfinished = live.read_bytes().rpartition(b"\n")
        way = chance.choice(["none", "rename", "compress", "copytruncate"])
        if way == "rename":
            live.write_bytes(lines + b"\n")
            live.rename(runs.inputs / f"conn.{number}.log")
        elif way != "none":
            packed = gzip.compress if way == "compress" else bytes
            (runs.inputs / f"conn.{number}.log").write_bytes(packed(lines + b"\n"))
        if way != "none":
            live.write_bytes(logs.header() + unfinished)
        runs("--all")
    assert_same_as_one_scan(runs, cli("scan", tmp_path / "conn.log", "--all", "--format", "json").json())


@pytest.mark.parametrize("way", ["grown", "rotated"])
def test_a_capture_cut_anywhere(cli, runs, examples, way):
    chance, capture = random.Random(1), (examples / "office.pcap").read_bytes()
    if way == "grown":
        for piece in pieces(capture, chance, 4):
            runs.append("live.pcap", piece)
            runs("--all")
    else:
        for packets in pieces(list(packets_of(capture)), chance, 4):
            (runs.inputs / "ring.pcap").write_bytes(capture[:24] + b"".join(packets))  # the last one is gone
            runs("--all")
    assert_same_as_one_scan(runs, cli("scan", examples / "office.pcap", "--all", "--format", "json").json())


def test_one_way_records_are_paired_across_runs(cli, runs, examples):
    header, *lines = (examples / "office-netflow.csv").read_bytes().splitlines(True)
    for number, piece in enumerate(pieces(lines, random.Random(2), 4)):
        runs.append(f"{number}.csv", b"".join([header, *piece]))
        runs()
    whole = cli("scan", examples / "office-netflow.csv", "--format", "json").json()
    assert incidents(runs.told("inc-")) == incidents(whole["incidents"]) != []


def test_a_connection_goes_on_in_the_next_file_and_its_secrets_are_not_kept(runs, tmp_path):
    from flowguard.pipeline.state.database import open_database

    asked = b"GET /a?key=hunter2 HTTP/1.1\r\nHost: bad.example\r\nCookie: id=hunter2\r\n\r\n"
    packets = connection(asked, b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
    frames = [(logs.START + at, ethernet(packet)) for at, packet in enumerate(packets)]
    runs.append("1.pcap", pcap(frames[:3]))
    assert [flow["verdict"] for flow in runs("--all")["flows"]] == ["benign"]
    with open_database(runs.state, print) as database:
        tables = [database.table(name) for name in database.names("") if name != "notes"]
    chunks = [chunk for table in tables for column in table.columns for chunk in column.chunks]
    held = b"".join(buffer.to_pybytes() for chunk in chunks for buffer in chunk.buffers() if buffer)
    assert b"bad.example" in held
    assert b"hunter2" not in held

    (runs.inputs / "1.pcap").unlink()
    runs.append("2.pcap", pcap(frames[3:]))
    (tmp_path / "listed").write_text("bad.example\n")
    (flow,) = runs("--all", "--indicators", tmp_path / "listed")["flows"]
    assert (flow["verdict"], flow["event_id"]) == ("indicator", runs.flows[0]["event_id"])
    assert (flow["http_path"], flow["http_status"], flow["dst_packets"]) == ("/a", 404, 2)
    assert flow["input"].endswith("1.pcap")


def test_a_side_record_waits_for_its_connection(runs):
    runs.append("conn.log", logs.header() + logs.visit(0, 50_000))
    runs()
    runs.append("http.log", logs.header("http", logs.HTTP_FIELDS) + logs.request(60, 50_001))
    runs.append("weird.log", logs.header("weird", "ts name") + logs.row(float(logs.START), "odd"))
    assert runs()["headline"].startswith("Nothing new")
    runs.append("conn.log", logs.visit(4 * 3600, 50_002))
    runs()
    runs.append("conn.log", logs.visit(59, 50_001, duration=5 * 3600.0))
    (flow,) = runs("--all")["flows"]
    assert (flow["hostname"], flow["row"]) == ("news.example.org", 3)


def test_a_long_connection_joins_the_attempt_that_was_logged_hours_before_it(runs, tmp_path):
    ends = ("10.0.0.5", 50_000, "198.51.100.7", 80, "tcp", "-")
    attempt = logs.row(float(logs.START), "S1", *ends, 3.0, 0, 0, "S0", "S", 2, 104, 0, 0)
    (tmp_path / "listed").write_text("198.51.100.7\n")
    later = [logs.visit(3600 * hour, 50_000 + hour, server="198.51.100.8") for hour in (2, 4)]
    for lines in (logs.header() + attempt, *later, logs.visit(9, 50_000, duration=5 * 3600.0)):
        runs.append("conn.log", lines)
        runs("--all", "--indicators", tmp_path / "listed")
    assert [flow["src_port"] for flow in runs.flows] == [50_000, 50_002, 50_004]
    assert [(one["flows"], one["packets"]) for one in runs.told("inc-")] == [(1, 18)]


def test_a_late_connection_takes_the_place_of_the_call_that_it_began(runs):
    from flowguard.pipeline.state.database import open_database

    for lines in (logs.header() + logs.visit(30, 50_001), logs.visit(0, 50_000, duration=3600.0)):
        runs.append("conn.log", lines)
        runs()
    with open_database(runs.state, print) as database:
        assert database.table("calls")["start"].to_pylist() == [logs.START * 1_000_000]


@pytest.mark.parametrize("packed", [exporting.capture, lambda *messages: b"".join(messages)])
def test_a_template_holds_in_later_runs(runs, packed):
    template = exporting.message(10, exporting.template(10, exporting.BASIC))
    first, second = (
        exporting.message(10, exporting.data(exporting.BASIC, [exporting.basic(port, client)]))
        for port, client in ((22, "192.168.1.66"), (23, "192.168.1.67"))  # from one client they may be a scan
    )
    runs.append("exports", packed(template, first))
    runs("--all")
    (runs.inputs / "exports").write_bytes(packed(template, first, second))
    runs("--all")
    assert [flow["dst_port"] for flow in runs.flows] == [22, 23]


def test_a_backlog_is_judged_and_the_present_keeps_its_context(runs, monkeypatch):
    monkeypatch.setattr(hours, "MOST_LIVE", 6)
    month = 30 * 86_400
    runs.append("now.log", logs.header() + b"".join(logs.port_scan(month)))
    (present,) = runs()["incidents"]
    runs.append("old.log", logs.header() + b"".join(logs.office(0, hours=12)))
    assert sum(one["flows"] for one in runs()["incidents"]) >= 360
    runs.append("now.log", b"".join(logs.port_scan(month, range(121, 123))))
    (grown,) = runs()["incidents"]
    assert (grown["id"], grown["flows"]) == (present["id"], 122)


def test_an_incident_keeps_its_ids_when_earlier_flows_come(runs):
    runs.append("b.log", logs.header() + b"".join(logs.port_scan(600)))
    (first,) = runs()["incidents"]
    runs.append("a.log", logs.header() + b"".join(logs.port_scan(0, range(200, 300))))
    (grown,) = runs()["incidents"]
    assert grown["start"] < first["start"]
    assert [grown[name] for name in ("id", "case", "event_id")] == [
        first[n] for n in ("id", "case", "event_id")
    ]


def test_the_state_stops_growing_and_what_it_forgets_is_not_sent_again(runs, monkeypatch):
    monkeypatch.setattr(hours, "MOST_LIVE", 6)
    monkeypatch.setattr(hours, "PAST_DAYS", 2)
    runs.append("conn.log", logs.header())
    sizes = []
    for day in range(7):
        visits = [logs.visit(86_400 * day + 3600 * hour, 50_000 + hour) for hour in range(0, 24, 3)]
        runs.append("conn.log", b"".join(visits + logs.port_scan(86_400 * day)))
        document = runs()
        assert ([one["flows"] for one in document["incidents"]], document["state"]["withdrawn"]) == (
            [120],
            [],
        )
        sizes.append((runs.state / "state.sqlite").stat().st_size)
    assert sizes[-1] <= 1.1 * sizes[3]
