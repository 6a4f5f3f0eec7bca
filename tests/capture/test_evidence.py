import random
import shutil
import subprocess
from pathlib import Path

import pytest

from examples.packets import ethernet, icmp, ip, tcp, udp, write_pcap
from flowguard.errors import OutputError
from flowguard.protocols.ip import ACK, ICMP, ICMPV6, TCP, UDP
from flowguard.readers.capture.evidence import write_evidence
from flowguard.readers.capture.selection import Conversation, Selection
from flowguard.readers.capture.timeline import SHRUNK
from flowguard.readers.sources import open_sources
from tests.capture.framing import CLIENT, LINKS, SERVER, T0, Pcapng, fragments, read, vxlan

needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")

A, B, C, A6, B6 = "10.0.0.1", "10.0.0.2", "10.0.1.3", "2001:db8::1", "2001:db8::2"
FROM, UNTIL = (T0 + 2) * 10**6, (T0 + 17) * 10**6
SELECTIONS = {
    "pair": Selection(FROM, UNTIL, (A,), (B,), {TCP: ((22, 22),)}),
    "scan": Selection(FROM, UNTIL, (A, A6), (B, C, B6), {TCP: ((1, 25), (7000, 7001)), UDP: ()}),
    "flood": Selection(None, None, (), (B,), {UDP: ((7000, 7000),)}),
    "anything": Selection(FROM, None, ("10.0.0.0/24",), (C,), {}),
    "ping": Selection(FROM, UNTIL, (A, A6), (), {ICMP: ((8, 8),), ICMPV6: ((128, 128),), TCP: (), 50: ()}),
    "any icmp": Selection(FROM, UNTIL, (A, A6), (B, B6), {ICMP: (), ICMPV6: ()}),
    "without": Selection(
        FROM,
        UNTIL,
        (),
        (B,),
        {TCP: ()},
        without=(Conversation(A, B, TCP, ((7001, 7002),), (), FROM, FROM + 9 * 10**6),),
    ),
    "only": Selection(FROM, UNTIL, (A, C), (B,), {UDP: ()}, only=(Conversation(C, B, UDP, (), ((22, 22),)),)),
}


def tangled_traffic():
    """Few hosts and ports, in every role, with the packets in which Wireshark sees more than one header."""
    chance, packets = random.Random(3), []
    for identity in range(900):
        src, dst = chance.sample(chance.choice([[A, B, C], [A, B, C], [A6, B6]]), 2)
        ends = [(host, chance.choice([22, 7000, 7001, 7002])) for host in (src, dst)]
        router, unreachable, echo = ("fd00::9", 1, 128) if ":" in src else ("10.9.9.9", 3, 8)
        packets += chance.choice(
            [
                [tcp(*ends, ACK, seq=identity)],
                [vxlan(tcp(*ends, ACK, seq=identity))],
                [udp(*ends, b"x")],
                fragments(udp(*ends, bytes(40)), 24, identity),
                [icmp(src, dst, echo), icmp(dst, src, 129 if ":" in src else 0)],
                [icmp(router, src, unreachable, 3, tcp(*ends, ACK))],
                [icmp(dst, src, unreachable, 3, udp(*ends))],
                [vxlan(icmp(router, src, unreachable, 1, icmp(src, dst, echo)))],
                [ip(src, dst, 50, bytes(20))],
            ]
        )
    return [(T0 + at / 50, ethernet(packet)) for at, packet in enumerate(packets)]


def extract(paths, selections, folder):
    with open_sources(paths) as sources:
        counts = write_evidence(sources, selections, folder)
    assert not any(source.report.records_read for source in sources)
    return counts


def shown(path, *arguments):
    fields = [
        "-Tfields",
        "-eframe.time_epoch",
        "-eframe.len",
        "-eframe.md5_hash",
        "-oframe.generate_md5_hash:TRUE",
    ]
    return subprocess.run(
        ["tshark", "-nr", path, *fields, *arguments], capture_output=True, check=True
    ).stdout.split(b"\n")


@needs_tshark
@pytest.mark.parametrize("name", SELECTIONS)
def test_evidence_is_what_tshark_selects_with_the_filter(tmp_path, name):
    capture = write_pcap(tmp_path / "a.pcap", tangled_traffic())
    counts = extract([capture], SELECTIONS, tmp_path / "evidence")
    assert 5 < counts[name] < 600
    assert shown(tmp_path / "evidence" / f"{name}.pcapng") == shown(
        capture, "-Y", SELECTIONS[name].display_filter()
    )


@needs_tshark
def test_a_scan_writes_evidence_that_matches_each_filter(cli, tmp_path, examples):
    incidents = cli("scan", examples / "office.pcap", "--incidents", "--evidence", tmp_path).records()
    assert incidents
    for incident in incidents:
        selected = shown(examples / "office.pcap", "-Y", incident["filter"])
        assert len(selected) > incident["flows"]
        assert shown(tmp_path / f"{incident['id']}.pcapng") == selected


def test_evidence_joins_files_of_different_links_and_ignores_exports(tmp_path, examples):
    packet = tcp(CLIENT, SERVER, ACK, bytes(501))
    link, wrap = LINKS["sll2"]
    first = write_pcap(tmp_path / "a.pcap", [(T0, wrap(packet))], link, snap_length=99)
    (tmp_path / "b.pcapng").write_bytes(Pcapng(">").interface(101, 9).packet((T0 + 1) * 10**9, packet).data)
    inputs = [first, tmp_path / "b.pcapng"]
    selections = {"hit": Selection(None, None, (A,), (B,), {}), "miss": Selection(None, None, (A,), (C,), {})}
    assert extract([*inputs, examples / "office-netflow.csv"], selections, tmp_path / "out") == {
        "hit": 2,
        "miss": 0,
    }
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["hit.pcapng"]
    assert read(tmp_path / "out/hit.pcapng")[0] == read(*inputs)[0]


@pytest.mark.parametrize("kept_bytes", [None, 0, 24, 5001])
def test_a_capture_that_goes_before_its_evidence_is_written_is_named(
    cli, tmp_path, examples, monkeypatch, kept_bytes
):
    path = Path(shutil.copy(examples / "office.pcap", tmp_path))
    arguments = ("scan", path, "--evidence", tmp_path / "evidence")
    assert SHRUNK not in cli(*arguments).stderr

    def too_late(*arguments):
        path.write_bytes(path.read_bytes()[:kept_bytes]) if kept_bytes is not None else path.unlink()
        return write_evidence(*arguments)

    monkeypatch.setattr("flowguard.readers.capture.evidence.write_evidence", too_late)
    assert f"{path}: {SHRUNK}" in cli(*arguments).stderr


@pytest.mark.parametrize("meter", ["builtin", "nfstream"])
def test_a_capture_that_was_cut_all_along_did_not_change(cli, tmp_path, examples, meter):
    (tmp_path / "cut.pcap").write_bytes((examples / "office.pcap").read_bytes()[:-1001])
    told = cli("scan", tmp_path / "cut.pcap", "--meter", meter, "--evidence", tmp_path / "evidence").stderr
    assert "read only in part" in told and SHRUNK not in told


def test_a_folder_that_cannot_be_made_is_an_output_error(tmp_path, examples):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="cannot write"):
        extract([examples / "office.pcap"], SELECTIONS, tmp_path / "file/evidence")
