"""Looked-up names, and who each local host is."""

import random

import pyarrow.parquet as pq
import pytest

from examples.packets import client_hello, ether_type, ethernet, ip, tcp, udp, write_pcap
from flowguard.protocols.dns import DnsTypes
from flowguard.protocols.dns_answers import AnswerKinds
from flowguard.protocols.ip import ACK, RST, SYN, UDP
from flowguard.readers.capture import meter
from tests.capture.framing import T0, read
from tests.capture.talking import connection
from tests.protocols.samples_names import (
    AAAA,
    CNAME,
    HOST,
    MAC,
    OTHER_MAC,
    QUESTION,
    RESOLVER,
    ROUTER_MAC,
    SAMPLES,
    SECRETS,
    SITE,
    address_record,
    dhcp_reply,
    dhcp_request,
    dns_message,
    labels,
    lookup,
    multicast_answer,
    netbios_claim,
    netbios_datagram,
    option,
    record,
)

PROBE_PORT = 4444


def syn(client=HOST, server=SITE, port=40000):
    return tcp((client, port), (server, PROBE_PORT), SYN)


def probes(flows, *names):
    return [tuple(flow[name] for name in names) for flow in flows if flow["dst_port"] == PROBE_PORT]


def at(seconds, packets):
    return [(seconds, packet) for packet in packets]


@pytest.fixture
def framed(cli, tmp_path):
    """As `converted`, for (seconds, the frame's source, packet)."""

    def framed(*frames):
        built = [
            (T0 + time, bytes(6) + bytes.fromhex(mac.replace(":", "")) + ether_type(packet) + packet)
            for time, mac, packet in frames
        ]
        assert (
            cli("convert", write_pcap(tmp_path / "m.pcap", built), "-o", tmp_path / "m.parquet").status == 0
        )
        return pq.read_table(tmp_path / "m.parquet").sort_by("start").to_pylist()

    return framed


def test_a_connection_takes_the_name_that_its_own_client_looked_up(converted):
    flows = converted(
        [
            (0, syn(port=1)),
            *at(1, SAMPLES["dns-alias"]),
            (2, syn(port=2)),
            (3, syn(client="10.0.0.6")),
            *at(4, lookup("Later.example.org", address_record(SITE))),
            (80_000, syn(port=3)),
            *at(90_000, lookup("other.example.org", address_record("198.51.100.8"))),
            (90_001, syn(port=4)),
        ]
    )
    assert probes(flows, "hostname", "looked_up") == [
        (None, False),
        ("www.example.org", True),
        (None, False),
        ("later.example.org", True),
        (None, False),
    ]
    (asked,) = (flow for flow in flows if flow["dns_queries"] == 2)
    assert (asked["dns_types"], asked["dns_answers"]) == (DnsTypes.A, 3)
    assert asked["dns_answer_kinds"] == AnswerKinds.ALIAS | AnswerKinds.PUBLIC


def test_looked_up_is_null_where_the_input_cannot_tell(converted):
    assert probes(converted([syn()]), "looked_up") == [(None,)]
    assert probes(converted([*SAMPLES["dns-alias"], syn()], snap_length=96), "looked_up") == [(None,)]
    already_open = tcp((HOST, 40000), ("198.51.100.9", PROBE_PORT), ACK, b"x")
    assert probes(converted([*SAMPLES["dns-alias"], already_open]), "looked_up") == [(None,)]


def test_only_an_address_that_the_question_leads_to_is_named(converted):
    stray, loop = address_record(SITE, labels("stray.example.net")), b"\xc0\x2b"
    circular = lookup("a.example.org", record(QUESTION, CNAME, loop), address_record(SITE, loop))
    flows = converted([*lookup("a.example.org", stray, address_record("127.0.0.2")), *circular, syn()])
    assert probes(flows, "hostname", "looked_up") == [(None, False)]
    assert flows[0]["dns_answer_kinds"] & AnswerKinds.LOOPBACK


def test_a_stated_name_and_a_question_are_never_replaced(converted):
    tls = connection(client_hello("stated.example.org"), client=(HOST, 40000), server=(SITE, PROBE_PORT))
    root_question = udp((HOST, 50001), (SITE, 53), bytes.fromhex("0001010000010000000000000000020001"))
    flows = converted([*SAMPLES["dns-alias"], *tls, root_question])
    assert probes(flows, "hostname", "looked_up") == [("stated.example.org", True)]
    assert (flows[-1]["hostname"], flows[-1]["dns_types"]) == (None, DnsTypes.NS)


@pytest.mark.parametrize("route", ["builtin", "nfstream"])
def test_a_quic_server_name_wins_over_a_looked_up_one(cli, shared_data, tmp_path, route):
    quic = shared_data / "formats/linktypes/bsd-loopback-ipv6.pcap"
    (flow,), _ = read(quic)
    answer = dns_message("other.example.org", address_record(flow["dst_ip"]), kind=AAAA)
    frame = ethernet(udp(("2001:db8::53", 53), (flow["src_ip"], 50000), answer))
    asked = write_pcap(tmp_path / "dns.pcap", [(flow["start"].timestamp() - 1, frame)])
    assert cli("convert", asked, quic, "--meter", route, "-o", tmp_path / "q.parquet").status == 0
    flow = pq.read_table(tmp_path / "q.parquet").sort_by("start").to_pylist()[-1]
    assert (flow["hostname"], flow["looked_up"]) == ("localhost", True)


def test_a_connection_keeps_its_name_across_a_time_out(converted):
    *first, last = connection(b"a", b"b", client=(HOST, 40000), server=(SITE, PROBE_PORT))
    later = lookup("later.example.org", address_record(SITE))
    flows = converted([*at(0, SAMPLES["dns-alias"]), *at(1, first), *at(500, later), (900, last)])
    assert probes(flows, "hostname") == [("www.example.org",)] * 2


def test_a_machine_may_ask_over_ipv4_and_connect_over_ipv6(framed):
    question, answer = lookup("six.example.org", address_record("2001:db8:9::7"), kind=AAAA)
    flows = framed(
        (0, MAC, udp(("2001:db8:1::5", 1), ("2001:db8:1::1", 1))),
        (1, MAC, question),
        (1, OTHER_MAC, answer),
        (2, MAC, syn("2001:db8:1::5", "2001:db8:9::7")),
        (3, OTHER_MAC, syn("2001:db8:1::6", "2001:db8:9::7")),
    )
    assert probes(flows, "hostname") == [("six.example.org",), (None,)]


def test_content_tells_dns_from_what_is_not(converted):
    request = b"GET / HTTP/1.1\r\nHost: web.example.org\r\n\r\n"
    flows = converted(
        [*connection(request, server=(RESOLVER, 53)), *SAMPLES["dns-elsewhere"], *SAMPLES["mdns"]]
    )
    assert [(flow["app_protocol"], flow["hostname"], flow["dns_queries"]) for flow in flows] == [
        ("http", "web.example.org", None),
        ("dns", None, None),
        ("dns", None, None),
    ]


def test_batching_changes_nothing(converted, monkeypatch):
    chance, packets = random.Random(0), []
    for second in range(0, 1500, 3):
        client, site = f"10.0.0.{chance.randrange(5, 8)}", f"198.51.100.{chance.randrange(4)}"
        packets += at(second, [syn(client, site), tcp((site, PROBE_PORT), (client, 40000), RST | ACK)])
        if second > 200 and chance.random() < 0.2:
            packets += at(
                second + 1, lookup(f"n{second % 4}.example.org", address_record(site), client=client)
            )
            packets += at(second + 2, [netbios_claim(b"PC%d" % (second % 2))])
    names = ("start", "hostname", "looked_up", "src_name", "src_mac")
    whole = probes(converted(packets), *names)
    monkeypatch.setattr(meter, "SPARE_FLOWS", 4)
    assert probes(converted(packets), *names) == whole
    assert {row[2] for row in whole} == {None, False, True}


def test_a_later_lease_takes_over(framed):
    flows = framed(
        (0, MAC, dhcp_request(MAC, option(12, b"Desk-7\0"))),
        (1, ROUTER_MAC, dhcp_reply(MAC, HOST)),
        (2, MAC, netbios_claim(b"DESK-7")),
        (3, ROUTER_MAC, dhcp_reply(OTHER_MAC, HOST, kind=2)),  # only an offer
        (4, MAC, syn()),
        (10, OTHER_MAC, dhcp_request(OTHER_MAC)),
        (11, ROUTER_MAC, dhcp_reply(OTHER_MAC, HOST)),
        (12, OTHER_MAC, syn(port=2)),
    )
    assert probes(flows, "src_name", "src_mac") == [("Desk-7", MAC), (None, OTHER_MAC)]
    assert (flows[0]["app_protocol"], flows[0]["computer"], flows[0]["src_mac"]) == ("dhcp", "Desk-7", None)


@pytest.mark.parametrize(
    ("packets", "name"),
    [
        ([*SAMPLES["dhcp-full-name"], dhcp_reply(MAC, HOST)], "Desk-7"),
        ([netbios_claim(b"DESK\x1b")], "DESK\\x1b"),
        ([netbios_datagram(b"DESK-7")], "DESK-7"),
        (SAMPLES["mdns"], "Desk-7"),
        ([netbios_claim(b"DESK-7"), multicast_answer("wpad")], "DESK-7"),
        ([netbios_claim(b"WORKGROUP", group=True)], None),
        ([netbios_claim(b"ALICE", service=3)], None),
        ([netbios_claim(b"ASKED-FOR", opcode=0)], None),
        ([netbios_claim(b"ANOTHER", address="10.0.0.9")], None),
        ([multicast_answer("another.local", "10.0.0.9")], None),
    ],
)
def test_a_host_is_named_only_by_its_own_name(converted, packets, name):
    assert probes(converted([*packets, syn("10.0.0.8", HOST)]), "dst_name", "src_name") == [(name, None)]


def test_a_routers_hardware_address_is_not_given_to_the_hosts_behind_it(framed):
    """Every packet here has an untouched hop limit, as after a firewall that resets it."""
    answer = tcp((SITE, PROBE_PORT), (HOST, 40000), SYN | ACK)
    flows = framed((0, MAC, syn()), (1, ROUTER_MAC, answer), (2, OTHER_MAC, syn("10.7.0.1", HOST)))
    assert probes(flows, "src_mac", "dst_mac") == [(MAC, None), (None, MAC)]
    flows = framed((0, ROUTER_MAC, syn("10.7.0.1")), (50, ROUTER_MAC, syn("10.7.0.2")))
    assert probes(flows, "src_mac") == [(None,), (None,)]


def test_a_machine_that_asks_for_a_new_address_is_no_router(framed):
    request = dhcp_request(MAC, option(12, b"Desk-7"))
    flows = framed((0, MAC, syn("192.168.0.20")), (1, MAC, request), (2, MAC, syn()))
    assert probes(flows, "src_name", "src_mac") == [("Desk-7", MAC)] * 2


def test_cut_and_damaged_messages_are_read_safely(converted):
    chance, packets = random.Random(0), []
    for packet in [packet for sample in SAMPLES.values() for packet in sample] * 150:
        payload = bytearray(packet[28 : chance.choice([len(packet), chance.randrange(29, len(packet))])])
        for _ in range(chance.randrange(4)):
            payload[chance.randrange(len(payload))] = chance.choice([0, 12, 0xC0, chance.randrange(256)])
        header = packet[20:24] + (8 + len(payload)).to_bytes(2) + bytes(2)
        packets.append(ip(f"10.1.{len(packets) // 250}.{len(packets) % 250}", HOST, UDP, header + payload))
    flows = converted(packets)
    assert len(flows) == len(packets)
    assert SECRETS[0].decode() not in str(flows)
