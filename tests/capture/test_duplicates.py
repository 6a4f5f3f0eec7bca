"""Traffic that was recorded twice, or in two halves, gives the flows of one whole recording."""

import gzip
import random
import struct

import pytest

from examples.packets import dns, ethernet, icmp, ip, pcap, tcp, udp, write_pcap
from flowguard.protocols.ip import ACK, FIN, RST, SYN, UDP
from flowguard.readers.capture.evidence import write_evidence
from flowguard.readers.capture.selection import Selection
from flowguard.readers.sources import open_sources
from tests.capture.framing import (
    CLIENT,
    CLIENT6,
    LINKS,
    SERVER,
    SERVER6,
    T0,
    VLAN,
    Pcapng,
    after_routers,
    read,
    vxlan,
)

COUNTS = ("src_ip", "src_port", "dst_ip", "dst_port", "src_packets", "src_bytes", "dst_packets", "dst_bytes")


def connection(start, client, server, seq):
    steps = [
        (0, tcp(client, server, SYN, seq=seq)),
        (0.002, tcp(server, client, SYN | ACK, seq=7, ack=seq + 1)),
        (0.003, tcp(client, server, ACK, bytes(200), seq + 1, 8)),
        (0.3, tcp(client, server, ACK, bytes(200), seq + 1, 8)),  # sent again, byte for byte
        (0.302, tcp(server, client, ACK | FIN, seq=8, ack=seq + 201)),
        (0.303, tcp(client, server, ACK | FIN, seq=seq + 201, ack=9)),
    ]
    return [(start + delay, packet) for delay, packet in steps]


def flood(count=2000, gap=0.001):
    return [(T0 + 1 + at * gap, udp(("10.0.0.66", 9), SERVER, bytes(100))) for at in range(count)]


def traffic(seed=0):
    """Every IP ID is 0, so that only the recording as a whole tells copies from repeats."""
    rng, packets = random.Random(seed), flood()
    for number in range(40):
        client, server = (CLIENT, SERVER) if number % 2 else (CLIENT6, SERVER6)
        start = T0 + round(rng.uniform(0, 4), 4)
        packets += connection(start, (client[0], 1024 + 100 * seed + number), server, rng.getrandbits(31))
    return sorted(packets)


def framed(packets, wrap=ethernet, delay=0.0):
    return [(time + delay, wrap(packet)) for time, packet in packets]


def routed(packet):
    return b"\2" * 12 + ethernet(after_routers(packet, 1))[12:]


def is_reply(packet):
    return packet[(40 if packet[0] >> 4 == 6 else 20) :].startswith(struct.pack(">H", SERVER[1]))


@pytest.fixture
def files(tmp_path):
    def files(*captures, **options):
        return [
            write_pcap(tmp_path / f"{number}.pcap", sorted(frames), **options)
            for number, frames in enumerate(captures)
        ]

    return files


def counted(paths):
    flows, reports = read(*paths)
    assert not any(report.error for report in reports)
    assert sum(report.records_used for report in reports) == sum(
        flow["src_packets"] + flow["dst_packets"] for flow in flows
    )
    duplicates = sum(report.skipped.get("duplicate", 0) for report in reports)
    return sorted(tuple(flow[name] for name in COUNTS) for flow in flows), duplicates


@pytest.fixture
def whole(files):
    flows, duplicates = counted(files(framed(traffic())))
    assert (len(flows), duplicates) == (41, 0)
    return flows


@pytest.mark.parametrize("delay", [0, 0.00002, 0.004])
@pytest.mark.parametrize(
    "wrap", [ethernet, routed, lambda p: ethernet(p, VLAN), lambda p: ethernet(vxlan(p))]
)
def test_a_mirror_that_doubles_packets(files, whole, wrap, delay):
    assert counted(files(framed(traffic()) + framed(traffic(), wrap, delay))) == (whole, len(traffic()))


def test_a_mirror_that_triples_packets(files, whole):
    assert counted(files(framed(traffic()) * 3)) == (whole, 2 * len(traffic()))


def test_only_some_packets_seen_again_after_a_router(files, whole):
    some = traffic()[::7]
    assert counted(files(framed(traffic()) + framed(some, routed, 0.0001))) == (whole, len(some))


def test_two_interfaces(files, whole, tmp_path):
    def cooked(interface):
        return lambda packet: (frame := LINKS["sll2"][1](packet))[:7] + bytes([interface]) + frame[8:]

    some = traffic()[::3]
    assert counted(files(framed(traffic(), cooked(1)) + framed(some, cooked(2)), link=276))[0] == whole
    capture = Pcapng().interface().interface()
    for time, packet, interface in sorted([(*each, 0) for each in traffic()] + [(*each, 1) for each in some]):
        capture.packet(round(time * 1e6), ethernet(packet), interface)
    (tmp_path / "a.pcapng").write_bytes(capture.data)
    assert counted([tmp_path / "a.pcapng"]) == (whole, len(some))


def test_a_sender_that_numbers_its_packets_shows_a_lone_copy(files):
    packets = [(T0 + at / 1000, ip(CLIENT[0], SERVER[0], UDP, bytes(20), at + 1)) for at in range(50)]
    assert counted(files(framed(packets + packets[10::10])))[1] == 4
    assert counted(files(framed(packets + packets[10:11] * 100)))[1] == 0  # a flood of one of them


def test_a_question_that_imitates_the_one_before_is_not_its_copy(files, tmp_path):
    def question(number, name):
        message = dns(name, number)
        header = struct.pack(">HHH2x", 5000 + number, 53, 8 + len(message))  # without a checksum
        return ip(CLIENT[0], SERVER[0], UDP, header + message, number)

    names = ("www.innocent.example.org", "mzxw6ytboi2a.example.org")
    packets = [(T0 + n + at / 1000, question(n, names[at])) for n in range(1, 30) for at in (0, 1)]
    (path,) = files(framed(packets))
    assert [flow["dns_names"] for flow in read(path)[0]] == [2] * 29
    (tmp_path / "cut").write_bytes(pcap(framed(packets), snap_length=60))
    assert counted([path, tmp_path / "cut"]) == (counted([path])[0], len(packets))
    assert counted(files(framed(packets) + framed(packets, delay=0.00002)))[1] == len(packets)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_host_that_asks_a_group_everything_twice_is_not_a_mirror(files, copies):
    frames = []
    for number in range(60):
        time, question = T0 + number // 2 + number % 2 / 500, dns(f"host{number // 2}.local")
        datagram = udp((CLIENT[0], 5353), ("224.0.0.251", 5353), question)[20:]
        by_ipv4 = ip(CLIENT[0], "224.0.0.251", UDP, datagram, number + 1)
        by_ipv6 = udp((CLIENT6[0], 5353), ("ff02::fb", 5353), question)
        for group, packet in (("01005e0000fb", by_ipv4), ("3333000000fb", by_ipv6)):
            frames.append((time, bytes.fromhex(group) + ethernet(packet)[6:]))
    assert counted(files(frames * copies))[1] == (copies - 1) * len(frames)


@pytest.mark.parametrize("gap", [0, 0.000001, 0.001, 0.05])
def test_a_flood_alone_is_not_duplicates(files, gap):
    assert counted(files(framed(flood(gap=gap))))[1] == 0


@pytest.mark.parametrize("gap", [0.001, 0.05])
def test_a_doubled_flood_alone_counts_as_the_flood(files, gap):
    assert counted(files(framed(flood(gap=gap)) + framed(flood(gap=gap), delay=0.00002)))[1] == 2000


@pytest.mark.parametrize("count", [1, None])
def test_a_capture_beside_its_compressed_copy(cli, files, tmp_path, count):
    (path,) = files(framed(traffic()[:count]))
    copy = tmp_path / "copy.gz"
    copy.write_bytes(gzip.compress(path.read_bytes()))
    assert counted([path, copy]) == (counted([path])[0], len(traffic()[:count]))
    assert cli("convert", path, copy, "-o", tmp_path / "flows.csv").status == 0


def test_a_copy_of_a_capture_whose_time_runs_back(tmp_path):
    frames = framed(traffic()[-1:] + traffic()[:-1])
    assert counted([write_pcap(tmp_path / name, frames) for name in "ab"])[1] == len(frames)


@pytest.mark.parametrize("skew", [0, 0.01, -2.5, 7])
def test_overlapping_captures_with_another_clock_and_snap_length(files, whole, tmp_path, skew):
    early = [each for each in traffic() if each[0] < T0 + 2.5]
    late = [each for each in traffic() if each[0] > T0 + 1.5]
    (tmp_path / "late").write_bytes(pcap(framed(late, delay=skew), snap_length=80))
    assert counted([*files(framed(early)), tmp_path / "late"])[0] == whole


@pytest.mark.parametrize("size", [97, 1000])
def test_rotated_files_lose_nothing_and_keep_their_times(files, size):
    frames = framed(traffic())
    expected, _ = read(*files(frames))
    flows, reports = read(*files(*(frames[at : at + size] for at in range(0, len(frames), size))))
    assert [flow | {"input": 0} for flow in flows] == expected
    assert not any(report.notices or report.skipped for report in reports)


def test_a_scan_and_its_retry_in_the_next_file_are_not_copies(files):
    probes = [(T0 + port / 1000, tcp(CLIENT, (SERVER[0], port), SYN)) for port in range(1, 50)]
    assert counted(files(framed(probes), framed(probes, delay=1)))[1] == 0


def test_a_question_repeated_in_the_next_file_is_not_a_skew(files):
    server = (SERVER[0], 53)
    answer = (T0 - 3, udp(server, CLIENT, dns("example.org", code=0)))
    again = (T0, udp(CLIENT, server, dns("example.org")))
    _, reports = read(*files(framed([answer]), framed([again, *traffic()])))
    assert not any(report.notices for report in reports)


def test_unrelated_captures_are_not_shifted(files):
    others = [each for each in traffic(1) if each[1] != flood(1)[0][1]]
    _, reports = read(*files(framed(traffic()), framed(others, delay=0.5)))
    assert not any(report.notices or report.skipped for report in reports)


def tap(packets, skew):
    replies = [each for each in packets if is_reply(each[1])]
    return framed(each for each in packets if not is_reply(each[1])), framed(replies, delay=skew)


@pytest.mark.parametrize("skew", [0, 0.01, -0.01, 3, -8])
def test_a_taps_two_clocks(files, whole, skew):
    expected, _ = read(*files(framed(traffic())))
    paths = files(*tap(traffic(), skew)[::-1])
    flows, (replies, requests) = read(*paths)
    assert counted(paths) == (whole, 0)
    for flow, original in zip(flows, expected, strict=True):
        assert flow["start"] == original["start"]
        assert flow["duration"] == pytest.approx(original["duration"], abs=0.001)
    assert (len(replies.notices), requests.notices) == (bool(skew), [])


@pytest.mark.parametrize("skew", [0.3, -0.3])
def test_one_connection_sets_a_taps_clocks_among_packets_that_nothing_answers(files, skew):
    chatter = [
        (T0 + at / 10, udp((SERVER[0], 3702), ("239.255.255.250", 3702), bytes(at))) for at in range(60)
    ]
    talk = connection(T0 + 3, CLIENT, SERVER, 5)
    requests, replies = tap(talk, skew)
    flows, _ = read(*files(sorted(requests + framed(chatter[:1])), sorted(replies + framed(chatter[1:]))))
    (flow,) = (flow for flow in flows if flow["protocol"] != UDP)
    assert flow["duration"] == pytest.approx(0.303, abs=0.002)
    assert flow["dst_gap_max"] == pytest.approx(0.3, abs=0.002) and flow["src_packets"] == 4


def test_a_tap_whose_files_are_rotated(files, whole):
    requests, replies = tap(traffic(), -0.7)
    assert counted(files(requests[:1100], requests[1100:], replies[:25], replies[25:])) == (whole, 0)


@pytest.mark.parametrize("skew", [-0.01, -3, 3])
@pytest.mark.parametrize(
    "exchange",
    [
        lambda n: (tcp(CLIENT, (SERVER[0], n), SYN), tcp((SERVER[0], n), CLIENT, RST | ACK, ack=1)),
        lambda n: (tcp(CLIENT, (SERVER[0], n), ACK, ack=n), tcp((SERVER[0], n), CLIENT, RST, seq=n)),
        lambda n: (
            udp((CLIENT[0], n), (SERVER[0], 53), dns("example.org", n)),
            udp((SERVER[0], 53), (CLIENT[0], n), dns("example.org", n, 0)),
        ),
        lambda n: (icmp(CLIENT[0], f"10.1.0.{n}", 8), icmp(f"10.1.0.{n}", CLIENT[0], 0)),
    ],
)
def test_a_tap_that_shows_only_questions_and_answers(files, exchange, skew):
    sides = [[(T0 + n / 10 + side / 1000, exchange(n)[side]) for n in range(1, 20)] for side in (0, 1)]
    flows, _ = read(*files(framed(sides[0]), framed(sides[1], delay=skew)))
    assert [(flow["src_ip"], flow["dst_packets"]) for flow in flows] == [(CLIENT[0], 1)] * 19
    assert all(0 < flow["duration"] < 0.002 for flow in flows)


def test_evidence_holds_each_packet_once_on_the_corrected_clock(files, whole, tmp_path):
    requests, replies = tap(traffic(), 6)
    everything = Selection(T0 * 10**6, (T0 + 5) * 10**6, (), (), {})
    with open_sources(files(requests * 2, replies * 2)) as sources:
        assert write_evidence(sources, {"all": everything}, tmp_path / "out") == {"all": len(traffic())}
    assert counted([tmp_path / "out" / "all.pcapng"]) == (whole, 0)
