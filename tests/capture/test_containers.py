import gzip
import random
import struct
from datetime import UTC, datetime

import pytest
from xopen import xopen

from examples.packets import ethernet, pcap, udp, write_pcap
from flowguard.readers.capture import containers
from flowguard.readers.capture.records import MAX_RECORD
from flowguard.readers.capture.timeline import read_blocks, reread_blocks
from flowguard.readers.sources import open_sources
from tests.capture.framing import CLIENT, SERVER, T0, Pcapng, read

PACKET = udp(CLIENT, SERVER, b"ping")
FRAME = ethernet(PACKET)


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def varied_frames(count):
    chance = random.Random(1)
    ends = [((CLIENT[0], port), SERVER) for port in range(40000, 40020)]
    return [
        (T0 + n / 64, ethernet(udp(*chance.choice(ends), chance.randbytes(chance.randrange(300)))))
        for n in range(count)
    ]


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "input").write_bytes(data)
        flows, (report,) = read(tmp_path / "input")
        return flows, report

    return load


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("magic", "fraction", "extra"),
    [(0xA1B2C3D4, 250_000, 0), (0xA1B23C4D, 250_000_000, 0), (0xA1B2CD34, 250_000, 8)],
)
def test_pcap_in_every_byte_order_and_resolution_past_2038(load, order, magic, fraction, extra):
    header = struct.pack(order + "IHH8xII", magic, 2, 4, 65535, 1)
    record = struct.pack(order + "4I", 2**31 + 5, fraction, len(FRAME), len(FRAME)) + bytes(extra) + FRAME
    (flow,), report = load(header + record)
    assert (flow["start"], flow["src_bytes"], report.format) == (at(2**31 + 5.25), len(PACKET), "pcap")


def test_pcapng_sections_and_interfaces_each_keep_their_own_settings(load):
    first = Pcapng("<").interface(1, 3, offset=T0).packet(1500, FRAME).interface(101, 9)
    first.block(0x0BAD, b"custom").packet((T0 + 2) * 10**9, PACKET, interface=1)
    another = ethernet(udp(CLIENT, SERVER, b"not a duplicate"))
    first.block(3, struct.pack("<I", len(another)) + another)
    second = Pcapng(">").interface(101, 0x80 | 10).packet((T0 + 4) * 1024 + 256, PACKET)
    (flow,), report = load(first.data + second.data)
    assert (flow["start"], flow["duration"], flow["src_packets"]) == (at(T0 + 1.5), 2.75, 4)
    assert (report.format, report.records_read, report.partial) == ("pcapng", 4, False)


def test_an_impossible_time_is_skipped(load):
    flows, report = load(Pcapng().interface(1, 0).packet(2**64 - 1, FRAME).packet(T0, FRAME).data)
    assert (len(flows), report.skipped) == (1, {"impossible time": 1})


def test_pcap_files_joined_by_cat(load):
    (flow,), report = load(pcap([(T0, FRAME)]) + pcap([(T0 + 1, PACKET)], link=101))
    assert (flow["src_packets"], report.partial) == (2, False)


@pytest.mark.parametrize("kind", ["pcap", "pcapng"])
def test_flows_do_not_depend_on_where_blocks_end(load, monkeypatch, kind):
    frames = varied_frames(200)
    sections = (Pcapng().interface().packet(int(time * 10**6), frame).data for time, frame in frames)
    data = pcap(frames) if kind == "pcap" else b"".join(sections)
    expected = load(data)
    assert expected[1].records_used == 200
    monkeypatch.setattr(containers, "BLOCK_PACKETS", 3)
    for size in (7, 100, 4096):
        monkeypatch.setattr(containers, "BLOCK_BYTES", size)
        assert load(data) == expected


@pytest.mark.parametrize("suffix", ["gz", "zst", "xz", "bz2"])
def test_compression_is_told_from_content(load, tmp_path, suffix):
    data = pcap(varied_frames(100))
    with xopen(tmp_path / f"a.{suffix}", "wb", threads=0) as stream:
        stream.write(data)
    assert load((tmp_path / f"a.{suffix}").read_bytes()) == load(data)


def test_a_further_pass_decodes_only_the_blocks_that_are_wanted(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "BLOCK_PACKETS", 16)
    path = write_pcap(tmp_path / "a.pcap", varied_frames(2000))
    start, end = (round((T0 + seconds) * 1e6) for seconds in (10, 12))
    with open_sources([str(path)]) as sources:
        blocks = reread_blocks(sources, wanted=lambda since, until: since <= end and until >= start)
        numbers = [round((time / 1e9 - T0) * 64) for block in blocks for time in block.packets["time"]]
    assert set(range(9 * 64, 12 * 64)) <= set(numbers) <= set(range(8 * 64, 13 * 64))


def two_sections(frames):
    """Its second interface is declared among the packets, and its second section is of another byte order."""
    first, second = Pcapng("<").interface(), Pcapng(">").interface()
    for number, (time, frame) in enumerate(frames):
        if number == 100:
            first.interface(resolution=9)
        if 100 <= number < 700:
            first.packet(round(time * 64) * 10**9 // 64, frame, interface=1)
        else:
            (first if number < 100 else second).packet(round(time * 1e6), frame)
    return first.data + second.data


@pytest.mark.parametrize(
    "write", [pcap, two_sections, lambda frames: pcap(frames[:300]) + pcap(frames[300:])]
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_further_pass_reads_only_what_is_wanted_of_a_plain_file(tmp_path, monkeypatch, write, is_packed):
    monkeypatch.setattr(containers, "BLOCK_BYTES", 4096)
    frames, path = varied_frames(2000), tmp_path / "input"
    path.write_bytes(gzip.compress(write(frames)) if is_packed else write(frames))
    start, end = (round((T0 + seconds) * 1e6) for seconds in (10, 12))
    found, sizes = {}, []
    with open_sources([str(path)]) as sources:
        assert sum(len(block.packets) for block in read_blocks(sources)) == 2000
        for block in reread_blocks(
            sources, sizes.append, lambda since, until: since <= end and until >= start
        ):
            for time, at, size in block.packets[["time", "at", "captured"]].tolist():
                found[round((time / 1e9 - T0) * 64)] = block.data[at : at + size].tobytes()
    assert set(range(9 * 64, 12 * 64)) <= set(found) <= set(range(8 * 64, 13 * 64))
    assert all(frame == frames[number][1] for number, frame in found.items())
    assert (sum(sizes) < path.stat().st_size / 5) != is_packed


def test_a_further_pass_goes_on_past_a_file_that_has_been_removed(tmp_path):
    frames = varied_frames(400)
    paths = [write_pcap(tmp_path / f"{at}.pcap", frames[at : at + 200]) for at in (0, 200)]
    with open_sources(list(map(str, paths))) as sources:
        assert sum(len(block.packets) for block in read_blocks(sources)) == 400
        paths[0].unlink()
        assert sum(len(block.packets) for block in reread_blocks(sources, wanted=lambda *_: True)) == 200


def test_rotated_files_are_one_timeline_whatever_their_names(tmp_path):
    frames = varied_frames(240)
    (tmp_path / "ring").mkdir()
    for part in range(12):
        write_pcap(tmp_path / "ring" / f"trace{(part + 5) % 12}", frames[20 * part : 20 * part + 20])
    flows, reports = read(tmp_path / "ring")
    whole, _ = read(write_pcap(tmp_path / "whole.pcap", frames))
    assert [flow | {"input": 0} for flow in flows] == whole
    assert reports[flows[0]["input"]].path.endswith("trace5")
    assert [report.records_used for report in reports] == [20] * 12


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (pcap([(T0, FRAME)] * 2)[:-1], "ends in the middle"),
        (pcap([(T0, FRAME)]) + bytes(4096), "damaged record"),
        (pcap([(T0, FRAME)]) + struct.pack("<4I", T0, 0, 2**32 - 1, 60), "limit of 16 MiB"),
        (Pcapng().interface().packet(0, FRAME).packet(0, FRAME).data[:-4], "ends in the middle"),
        (Pcapng().interface().packet(0, FRAME).packet(0, FRAME, interface=1).data, "damaged record"),
        (
            Pcapng().interface().packet(0, FRAME).data + struct.pack("<3I", 6, MAX_RECORD + 4, 0),
            "limit of 16 MiB",
        ),
        (Pcapng().interface().packet(0, FRAME).interface(resolution=99).data, "damaged interface"),
    ],
    ids=range(7),
)
def test_what_comes_before_damage_is_kept(load, data, problem):
    flows, report = load(data)
    assert (len(flows), report.records_used, report.partial, report.error) == (1, 1, True, None)
    assert problem in report.notices[0]


def test_limits_on_a_block_and_on_interfaces(load):
    (flow,), _ = load(Pcapng().interface().block(0x0BAD, bytes(MAX_RECORD - 12)).packet(0, FRAME).data)
    assert flow["src_packets"] == 1
    section, interface = Pcapng().data, Pcapng().interface().data[28:]
    assert "limit of 4,096 interfaces" in load(section + interface * 4097)[1].error


def test_a_capture_without_ip_packets_says_that_nothing_was_examined(load):
    assert load(pcap([]))[1].notices == ["holds no packets, so nothing was examined"]
    assert load(pcap([(T0, bytes(60))]))[1].notices == ["holds no IP packets, so nothing was examined"]


def test_command_reads_stdin_and_gives_4_for_a_cut_file(cli):
    outcome = cli("convert", "-", "-o", "-", stdin=pcap([(T0, FRAME)] * 3)[:-5])
    assert outcome.status == 4
    assert "used: 2" in outcome.stderr
    assert SERVER[0] in outcome.stdout


def test_command_gives_3_and_names_an_unsupported_link_type(cli, tmp_path):
    outcome = cli(
        "convert", write_pcap(tmp_path / "a.pcap", [(T0, FRAME)], link=271), "-o", tmp_path / "a.csv"
    )
    assert outcome.status == 3
    assert "unsupported link type 271 (vsock)" in outcome.stderr
    assert not (tmp_path / "a.csv").exists()


@pytest.mark.parametrize("route", ["builtin", "nfstream"])
def test_captures_of_the_same_time_are_interleaved(tmp_path, monkeypatch, route):
    """A tap gives one file for each direction. Read in turn, every flow would look unanswered."""
    monkeypatch.setattr(containers, "BLOCK_BYTES", 500)
    ports = [40000 + n // 3 for n in range(90)]
    requests = [
        (T0 + 10 * n, ethernet(udp((CLIENT[0], port), SERVER, bytes(n)))) for n, port in enumerate(ports)
    ]
    replies = [(T0 + 10 * n + 1, ethernet(udp(SERVER, (CLIENT[0], port)))) for n, port in enumerate(ports)]
    parts = {"out1": requests[:40], "out2": requests[40:], "in": replies}
    flows, reports = read(
        *(write_pcap(tmp_path / name, frames) for name, frames in parts.items()), meter=route
    )
    whole, _ = read(write_pcap(tmp_path / "whole", sorted(requests + replies)), meter=route)
    assert [flow | {"input": 0} for flow in flows] == whole
    assert [flow["input"] for flow in flows] == [0] * 14 + [1] * 16
    assert [report.records_used for report in reports] == [40, 50, 90]
