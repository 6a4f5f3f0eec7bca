import csv
import struct
from pathlib import Path

import pytest

from examples.packets import ethernet, icmp, ip, tcp, udp, write_pcap
from flowguard.protocols.ip import ACK, SYN
from flowguard.readers.capture.decoder import MAX_TUNNELS
from tests.capture.framing import (
    CLIENT,
    CLIENT6,
    LINKS,
    MACS,
    OUTER,
    SERVER,
    SERVER6,
    T0,
    TUNNELS,
    VLAN,
    fragments,
    over_udp,
    read,
    vxlan,
    wifi,
)

HANDSHAKES = [
    tcp(CLIENT, SERVER, SYN),
    tcp(SERVER, CLIENT, SYN | ACK, b"hello"),
    tcp(CLIENT6, SERVER6, SYN),
    tcp(SERVER6, CLIENT6, SYN | ACK, b"hello"),
]
EXPECTED = [(*CLIENT, *SERVER, 1, 40, 1, 45), (*CLIENT6, *SERVER6, 1, 60, 1, 65)]
COLUMNS = ("src_ip", "src_port", "dst_ip", "dst_port", "src_packets", "src_bytes", "dst_packets", "dst_bytes")
WITH_DUPLICATES = ("ssh-dups", "vlan-collisions", "big-endian-pptp", "q-in-q")


@pytest.fixture
def decode(tmp_path):
    def decode(frames, **options):
        path = write_pcap(
            tmp_path / "a.pcap", [(T0 + at, frame) for at, frame in enumerate(frames)], **options
        )
        flows, (report,) = read(path)
        return flows, report

    return decode


def brief(flows):
    return [tuple(flow[name] for name in COLUMNS) for flow in flows]


@pytest.mark.parametrize("name", LINKS)
def test_every_link_gives_the_same_flows(decode, name):
    link, wrap = LINKS[name]
    flows, report = decode(map(wrap, HANDSHAKES), link=link)
    assert (brief(flows), report.skipped) == (EXPECTED, {})


@pytest.mark.parametrize("name", TUNNELS)
def test_every_tunnel_is_opened(decode, name):
    flows, report = decode(ethernet(TUNNELS[name](packet)) for packet in HANDSHAKES)
    assert (brief(flows), report.skipped) == (EXPECTED, {})


def test_a_mirror_that_tags_one_direction_gives_one_flow(decode):
    flows, _ = decode([ethernet(HANDSHAKES[0], VLAN), ethernet(vxlan(HANDSHAKES[1]))])
    assert brief(flows) == EXPECTED[:1]


@pytest.mark.parametrize(
    "payload", [b"\x08" + bytes(7) + MACS + b"\x08\x06" + bytes(28), b"not a tunnel at all"]
)
def test_a_tunnel_without_ip_inside_is_itself_the_flow(decode, payload):
    flows, _ = decode([ethernet(over_udp(4789, payload))])
    assert brief(flows) == [(OUTER[0], 50000, OUTER[1], 4789, 1, 28 + len(payload), 0, 0)]


def test_a_datagram_that_only_resembles_a_mirrored_frame_stays_closed(decode):
    (flow,), _ = decode([ethernet(over_udp(9999, bytes(12) + ethernet(HANDSHAKES[0]) + bytes(50)))])
    assert flow["dst_port"] == 9999


def test_encrypted_wifi_in_a_tunnel_is_not_one_harmless_flow(decode):
    sealed = wifi(HANDSHAKES[0], b"\x08\x41")[:24] + bytes(range(60))
    _, report = decode([ethernet(ip(*OUTER, 47, b"\0\0\x82\0" + sealed))])
    assert report.error == "no packet could be examined (encrypted 802.11: 1)"


def test_nesting_past_the_limits_is_skipped_by_name(decode):
    nested = [HANDSHAKES[0]]
    for _ in range(MAX_TUNNELS + 1):
        nested.append(TUNNELS["gre"](nested[-1]))
    flows, report = decode([ethernet(nested[-2]), ethernet(nested[-1]), ethernet(nested[0], VLAN * 5000)])
    assert brief(flows) == [(*CLIENT, *SERVER, 1, 40, 0, 0)]
    assert report.skipped == {"nested too deeply": 2}


def test_ipv6_extension_headers_are_stepped_over(decode):
    chain = (
        b"\x2b"
        + bytes(7)
        + b"\x33\1"
        + bytes(14)
        + b"\x2c\4"
        + bytes(22)
        + b"\x3c"
        + bytes(7)
        + b"\6"
        + bytes(7)
    )
    flows, _ = decode([ethernet(ip(CLIENT6[0], SERVER6[0], 0, chain + HANDSHAKES[2][40:]))])
    assert brief(flows) == [(*CLIENT6, *SERVER6, 1, 60 + len(chain), 0, 0)]


@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)])
@pytest.mark.parametrize("order", [1, -1])
def test_fragments_count_toward_their_flow(decode, ends, order):
    pieces = fragments(udp(*ends, bytes(3000)), 1232)[::order]
    flows, _ = decode(map(ethernet, pieces))
    assert brief(flows) == [(*ends[0], *ends[1], 3, sum(map(len, pieces)), 0, 0)]


def test_a_fragment_whose_first_is_lost_is_a_flow_without_ports(decode):
    flows, _ = decode([ethernet(fragments(udp(CLIENT, SERVER, bytes(100)), 64)[1])])
    assert brief(flows) == [(CLIENT[0], 0, SERVER[0], 0, 1, 64, 0, 0)]


def test_a_fragmented_tunnel_counts_the_inner_bytes_once(decode):
    inner = tcp(CLIENT, SERVER, ACK, bytes(1460))
    flows, _ = decode(map(ethernet, fragments(TUNNELS["gtp"](inner), 1480)))
    assert brief(flows) == [(*CLIENT, *SERVER, 2, len(inner), 0, 0)]


def test_flags_hidden_in_a_later_fragment_are_found(decode):
    (flow,), _ = decode(map(ethernet, fragments(tcp(CLIENT, SERVER, SYN), 8)))
    assert (flow["src_packets"], flow["src_flags"], flow["dst_port"]) == (3, SYN, 443)


@pytest.mark.parametrize(("packet", "length_at"), [(HANDSHAKES[0], 2), (HANDSHAKES[2], 4)])
def test_an_offloaded_frame_is_sized_from_the_wire(decode, packet, length_at):
    offloaded = packet[:length_at] + b"\0\0" + packet[length_at + 2 :] + bytes(80_000)
    (flow,), _ = decode([ethernet(offloaded)], snap_length=100)
    assert flow["src_bytes"] == flow["src_size_max"] == len(offloaded)


def test_what_a_short_snap_length_hides_is_missing_not_zero(decode):
    frames = [ethernet(tcp(CLIENT, SERVER, SYN, bytes(100)))]
    (flow,), _ = decode(frames, snap_length=38)
    assert (flow["dst_port"], flow["src_bytes"], flow["src_flags"]) == (443, 140, None)
    flows, report = decode(frames, snap_length=30)
    assert not flows
    assert "cut before the IP addresses" in report.error


def test_icmp_is_paired_by_type_and_sctp_has_ports(decode):
    a, b = CLIENT[0], SERVER[0]
    packets = [icmp(a, b, 8), icmp(b, a, 0), icmp(a, b, 13), icmp(a, b, 3, 3), icmp(b, a, 3, 3)]
    flows, _ = decode(map(ethernet, [*packets, ip(a, b, 132, struct.pack(">HH8x", 40000, 80))]))
    assert brief(flows) == [
        (a, 8, b, 0, 1, 28, 1, 28),
        (a, 13, b, 14, 1, 28, 0, 0),
        (a, 3, b, 3, 1, 28, 0, 0),
        (b, 3, a, 3, 1, 28, 0, 0),
        (a, 40000, b, 80, 1, 32, 0, 0),
    ]


def test_each_unused_packet_has_a_reason(decode):
    good = HANDSHAKES[0]
    _, report = decode([ethernet(good), MACS + b"\x08\x06" + bytes(28), ethernet(b"\x42" + good[1:]), MACS])
    assert report.records_used == 1
    assert report.skipped == {"not IP": 1, "malformed header": 1, "cut before the IP addresses": 1}


@pytest.mark.parametrize(("unread", "limited"), [(1, False), (20, True)])
def test_more_than_a_stray_unread_packet_limits_the_result(cli, tmp_path, unread, limited):
    frames = [ethernet(udp(CLIENT, SERVER, bytes(size))) for size in range(200)] + [MACS] * unread
    path = write_pcap(tmp_path / "a.pcap", [(T0 + at, frame) for at, frame in enumerate(frames)])
    headline = cli("scan", path, "--format", "json").json()["headline"]
    assert ("some packets could not be examined" in headline) == limited


def test_encrypted_wifi_is_an_error_not_an_empty_result(decode):
    _, report = decode([wifi(HANDSHAKES[0], b"\x08\x41")[:24] + bytes(range(60))], link=105)
    assert report.error == "no packet could be examined (encrypted 802.11: 1)"


def test_public_captures_use_every_ip_packet(shared_data):
    with (shared_data / "formats" / "index.csv").open() as index:
        rows = [row for row in csv.DictReader(index) if row["ip_packets"]]
    assert len(rows) > 100
    for row in rows:
        flows, (report,) = read(shared_data / "formats" / row["file"])
        metered = sum(flow["src_packets"] + flow["dst_packets"] for flow in flows)
        duplicates = report.skipped.get("duplicate", 0)
        assert report.records_used == metered == int(row["ip_packets"]) - duplicates, row["file"]
        assert bool(duplicates) == (Path(row["file"]).stem in WITH_DUPLICATES), row["file"]
        assert report.partial == (row["tshark_exit"] == "2"), row["file"]
        assert report.records_read == int(row["records"]) or "custom blocks" in row["exercises"], row["file"]


def test_public_mirrors_and_tunnels_are_opened(shared_data):
    cases = shared_data / "cases"
    (control,) = cases.rglob("vxlan-control-scan.pcap.gz")
    for name in ("tzsp-scan.pcap.gz", "pktmon-wifi-as-ethernet.pcap.gz"):
        assert brief(read(cases / name)[0]) == brief(read(control)[0])
    flows, _ = read(cases / "gre-over-udp-4754.pcap")
    assert {flow["src_ip"] for flow in flows} == {"172.17.0.2"}
    flows, (report,) = read(cases / "gre-aruba-300.pcap")
    assert ({flow["protocol"] for flow in flows}, report.records_read) == ({6}, 300)
    assert set(report.skipped) <= {"duplicate"}


def test_the_public_reference_flow(shared_data):
    flows, _ = read(shared_data / "formats/pcap/wikipedia.pcap")
    assert ("141.142.220.118", 49996, "208.80.152.3", 80, 6, 1491, 4, 949) in brief(flows)
