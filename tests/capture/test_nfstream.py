import contextlib
import csv
import os
import signal
import subprocess
import tempfile
import time
from functools import partial

import psutil
import pyarrow as pa
import pytest

from examples.packets import client_hello, dns, ethernet, icmp, tcp, udp, write_pcap
from flowguard.protocols.ip import ACK, PSH, RST, SYN
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.nfstream import name_sample, naming
from flowguard.readers.nfstream import process as nfstream_run
from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.reading import read_flows
from flowguard.readers.sources import open_sources
from tests.capture.framing import CLIENT, CLIENT6, LINKS, SERVER, SERVER6, T0, fragments, read, vxlan

REQUEST = b"GET / HTTP/1.1\r\nHost: intranet.test\r\nUser-Agent: test\r\n\r\n" + bytes(200)


def session(client, server, payload):
    return [
        tcp(client, server, SYN),
        tcp(server, client, SYN | ACK, ack=1),
        tcp(client, server, ACK | PSH, payload, 1, 1),
    ]


def timed(frames, start=T0):
    return [(start + at / 100, frame) for at, frame in enumerate(frames)]


def named(path, sample=None):
    """The applications after the scan's own pass, those of a sample after the extra one, and the report."""
    with open_sources([str(path)]) as sources, Namer(sources) as namer:
        flows = pa.concat_tables(list(read_flows(sources, ReadOptions(), None, namer))).sort_by("start")
        later = namer.name(flows.take(sample)).to_pylist() if sample else None
        return namer.apply(flows)["application"].to_pylist(), later, sources[0].report


def test_applications_are_named_from_content_through_any_link_and_tunnel(tmp_path):
    packets = [
        *session(CLIENT, (SERVER[0], 7001), REQUEST),
        *session(CLIENT6, (SERVER6[0], 7002), REQUEST),
        *session(CLIENT, (SERVER[0], 7003), client_hello("intranet.test")),
        udp(CLIENT, (SERVER[0], 7004), b"nothing known"),
    ]
    link, wrap = LINKS["sll2"]
    path = write_pcap(
        tmp_path / "a.pcap", timed(wrap(vxlan(packet)) for packet in packets), link, snap_length=250
    )
    assert named(path)[0] == ["HTTP", "HTTP", "TLS", None]


def test_past_the_budget_chosen_flows_are_named_in_another_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(naming, "FLOW_BUDGET", 4)
    payloads = [REQUEST, client_hello("intranet.test")] * 10
    sessions = [session((CLIENT[0], 40000 + at), (SERVER[0], 7001), data) for at, data in enumerate(payloads)]
    path = write_pcap(tmp_path / "a.pcap", timed(ethernet(packet) for each in sessions for packet in each))
    first, later, _ = named(path, sample=[19, 1, 10])
    assert first == ["HTTP", "TLS"] * 2 + [None] * 16
    assert later == ["TLS", "TLS", "HTTP"]


def test_a_scan_names_an_incident_s_application_past_the_budget(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(naming, "FLOW_BUDGET", 4)
    calls = [session((CLIENT[0], 30000 + at), (SERVER[0], 7001), REQUEST) for at in range(3000)]
    frames = [(T0 + at / 1000, ethernet(packet)) for at, each in enumerate(calls) for packet in each]
    path = write_pcap(tmp_path / "a.pcap", frames)
    incident, *_ = cli("scan", path, "--format", "json").json()["incidents"]
    assert incident["applications"] == ["HTTP"]


@pytest.mark.parametrize("route", ["builtin", "nfstream"])
def test_quic_host_names_come_from_nfstream(cli, shared_data, route):
    table = cli(
        "convert", shared_data / "formats/linktypes/bsd-loopback-ipv6.pcap", "--meter", route, "-o", "-"
    ).stdout
    (flow,) = csv.DictReader(table.splitlines())
    assert (flow["application"], flow["hostname"]) == ("QUIC", "localhost")


def test_the_nfstream_route_fills_the_same_table(tmp_path):
    packets = [
        *session(CLIENT, SERVER, client_hello("intranet.test")),
        udp(CLIENT6, (SERVER6[0], 53), dns("intranet.test")),
        udp((SERVER6[0], 53), CLIENT6, dns("intranet.test", code=3)),
        icmp(CLIENT[0], SERVER[0], 8),
    ]
    frames = [ethernet(vxlan(packet)) for packet in packets]
    path = write_pcap(tmp_path / "a.pcap", timed(frames, start=2**31 + 7.000123) + timed(frames))
    (ours, our_reports), (theirs, their_reports) = read(path), read(path, meter="nfstream")
    assert [flow["application"] for flow in theirs] == ["TLS", "DNS", "ICMP"] * 2
    assert their_reports == our_reports
    for our_flow, their_flow in zip(ours, theirs, strict=True):
        assert their_flow.pop("start") == our_flow.pop("start")
        assert their_flow | {"application": None} == pytest.approx(our_flow, abs=1e-3)


def test_both_meters_split_flows_at_the_same_packets(tmp_path):
    refused = [tcp(CLIENT, SERVER, SYN), tcp(SERVER, CLIENT, RST | ACK)]
    packets = [*refused * 3, icmp(CLIENT[0], SERVER[0], 8), icmp(CLIENT[0], SERVER[0], 13)]
    flows, _ = read(write_pcap(tmp_path / "a.pcap", timed(map(ethernet, packets))), meter="nfstream")
    found = [(flow["src_port"], flow["src_packets"], flow["dst_packets"]) for flow in flows]
    assert found == [(CLIENT[1], 1, 1)] * 3 + [(8, 1, 0), (13, 1, 0)]


def test_what_nfstream_drops_is_counted_under_its_file(tmp_path):
    ping = udp(CLIENT, SERVER, b"ping")
    first = [ping, *fragments(udp(CLIENT, SERVER, bytes(100)), 48), udp(CLIENT6, SERVER6, bytes(500))]
    write_pcap(tmp_path / "a.pcap", timed(map(ethernet, first)), snap_length=128)
    write_pcap(tmp_path / "b.pcap", timed([ethernet(udp(CLIENT6, SERVER6))] * 2, start=T0 + 1))
    flows, reports = read(tmp_path, meter="nfstream")
    assert sum(report.records_used for report in reports) == sum(flow["src_packets"] for flow in flows) == 4
    assert [(report.records_used, report.skipped) for report in reports] == [
        (2, {"dropped by nfstream": 3}),
        (2, {}),
    ]


def test_nfstream_leaves_this_process_as_it_was(tmp_path, monkeypatch, capfd, examples):
    (tmp_path / "nfstream.py").write_text("raise SystemExit('a file in the current folder was run')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    process = psutil.Process()
    before = os.sched_getaffinity(0), process.children()
    flows, _ = read(examples / "office.pcap", meter="nfstream")
    assert {"DNS", "TLS", "SSH", "HTTP", "NTP"} <= {flow["application"] for flow in flows}
    assert (os.sched_getaffinity(0), process.children()) == before
    assert [path.name for path in tmp_path.iterdir()] == ["nfstream.py"]
    assert capfd.readouterr() == ("", "")


FAILURES = {
    "import os; os._exit(139)": "nfstream failed: its meter crashed, with status 139",
    "raise ImportError('DLL load failed')": "nfstream failed: on Windows it needs Npcap",
    "pass": "nfstream failed: it did not read the whole capture",
    "print('not JSON')": "Expecting value",
    "print('{}')": '\'Field "application_name"',
    "import time; time.sleep(60)": "nfstream failed: it took too long",
}


@pytest.mark.parametrize("program", FAILURES)
def test_any_failure_of_nfstream_costs_only_the_names(cli, tmp_path, monkeypatch, examples, program):
    (tmp_path / "child.py").write_text(program)
    monkeypatch.setattr(nfstream_run, "_CHILD", tmp_path / "child.py")
    monkeypatch.setattr(name_sample, "_MAX_SECONDS", 0.1 if "sleep" in program else 60)
    outcome = cli("scan", examples / "office.pcap", "--format", "json")
    assert outcome.status == 0 and outcome.json()["incidents"]
    assert f"applications are not named: {FAILURES[program]}" in outcome.stderr


def test_a_crash_of_nfstream_as_the_meter_is_the_input_s_error(tmp_path, monkeypatch, examples):
    (tmp_path / "child.py").write_text("import os; os._exit(139)")
    monkeypatch.setattr(nfstream_run, "_CHILD", tmp_path / "child.py")
    flows, (report,) = read(examples / "office.pcap", meter="nfstream")
    assert (flows, report.error) == ([], "nfstream failed: its meter crashed, with status 139")


def has_metered(child):
    with contextlib.suppress(psutil.NoSuchProcess):
        return str(nfstream_run._CHILD) in child.cmdline() and child.io_counters().write_chars > 100_000


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_the_command_stops_nfstream(tmp_path, command, stop, status):
    frame = ethernet(udp(CLIENT, SERVER))
    frames = [(T0 + 200 * at, frame) for at in range(100_000)]
    arguments = [
        "convert",
        write_pcap(tmp_path / "a.pcap", frames),
        "--meter",
        "nfstream",
        "-o",
        tmp_path / "a.csv",
    ]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with psutil.Popen(
        [*command, *arguments], stderr=subprocess.DEVNULL, env=environment, preexec_fn=heed
    ) as process:
        while not (family := [one for one in process.children() if has_metered(one)]):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
        assert process.wait(60) == status
    for member in family:
        while member.is_running():
            with contextlib.suppress(psutil.NoSuchProcess):
                if member.status() == psutil.STATUS_ZOMBIE:
                    break
            time.sleep(0.01)
    assert not (tmp_path / "a.csv").exists()
    assert not list(tmp_path.glob("flowguard-*"))
