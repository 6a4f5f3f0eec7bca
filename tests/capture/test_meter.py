import json
import random
import statistics
import struct
import subprocess
import sys

import pytest

from examples.make_examples import write_examples
from examples.packets import client_hello, dns, ethernet, tcp, udp, write_pcap
from flowguard.protocols.ip import ACK, FIN, PSH, RST, SYN
from flowguard.protocols.name_shapes import NAME_PREFIX
from flowguard.readers.capture import meter
from tests.capture import fuzzing
from tests.capture.framing import CLIENT, SERVER, T0, read

RESOLVER = (SERVER[0], 53)
PING = udp(CLIENT, SERVER, b"ping")


@pytest.fixture
def metered(tmp_path):
    def metered(packets, times=None, **options):
        times = times or range(len(packets))
        frames = [(T0 + time, ethernet(packet)) for time, packet in zip(times, packets, strict=True)]
        return read(write_pcap(tmp_path / "a.pcap", frames, **options))[0]

    return metered


def counts(flows):
    return [flow["src_packets"] + flow["dst_packets"] for flow in flows]


def random_traffic(seed, count=1500):
    """Conversations that pause, reopen and outlive both time-outs."""
    chance, time, frames = random.Random(seed), T0, []
    hosts = [(f"10.0.0.{n}", f"10.0.1.{n % 3}") for n in range(6)] + [("2001:db8::1", "2001:db8::2")]
    conversations = [
        ((a, chance.randrange(40000, 40003)), (b, port)) for a, b in hosts for port in (53, 80, 443)
    ]
    for _ in range(count):
        time += chance.choice([0, 0.0003, 0.02, 1, 9]) * chance.random() * 2
        ends = conversations[int(len(conversations) * chance.random() ** 3)]
        src, dst = ends[:: chance.choice([1, -1])]
        payload = (
            dns(f"{chance.randrange(3)}.example.com") if ends[1][1] == 53 else bytes(chance.randrange(1400))
        )
        flags = chance.choices([ACK, ACK | PSH, SYN, ACK | FIN, RST], [60, 30, 2, 1, 1])[0]
        frames.append(
            (time, ethernet(tcp(src, dst, flags, payload) if ends[1][1] == 80 else udp(src, dst, payload)))
        )
    return frames


def test_statistics_of_each_side(metered):
    sizes, times = [0, 700, 20, 1400], [0, 0.25, 2, 2.5]
    packets = [tcp(CLIENT, SERVER, ACK | (PSH if size else 0), bytes(size)) for size in sizes]
    (flow,) = metered([*packets, tcp(SERVER, CLIENT, RST)], [*times, 3])
    gaps = [0.25, 1.75, 0.5]
    expected = {
        "duration": 3,
        "src_flags": ACK | PSH,
        "dst_flags": RST,
        "src_size_min": 40,
        "src_size_max": 1440,
        "src_size_std": statistics.stdev(sizes),
        "src_gap_mean": statistics.mean(gaps),
        "src_gap_max": 1.75,
        "src_gap_std": statistics.stdev(gaps),
        "dst_size_std": 0,
        "dst_gap_max": 0,
    }
    assert {name: flow[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0, 119.999, 239.999], [2, 1]),
        (range(0, 2000, 100), [18, 2]),
        ([500, 501, 100, 101, 102], [3, 2]),
        ([500, 501, 499.5], [3]),
    ],
    ids=["idle", "active", "time jumps back", "slightly out of order"],
)
def test_time_outs(metered, times, expected):
    flows = metered([PING] * len(times), times)
    assert counts(flows) == expected
    assert flows[0]["start"].timestamp() == T0 + min(times)


def test_a_syn_starts_a_new_flow_only_after_fin_or_rst(metered):
    syn, reset, fin = tcp(CLIENT, SERVER, SYN), tcp(SERVER, CLIENT, RST | ACK), tcp(CLIENT, SERVER, FIN | ACK)
    assert counts(metered([syn, syn, reset, syn, fin, tcp(SERVER, CLIENT, ACK), fin, syn])) == [3, 4, 1]


@pytest.mark.parametrize("route", ["builtin", "nfstream"])
def test_the_syn_decides_the_client_even_if_its_answer_was_recorded_first(tmp_path, route):
    frames = [(T0, ethernet(tcp(SERVER, CLIENT, SYN | ACK, b"x"))), (T0, ethernet(tcp(CLIENT, SERVER, SYN)))]
    (flow,), _ = read(write_pcap(tmp_path / "a.pcap", frames), meter=route)
    assert (flow["src_ip"], flow["src_bytes"], flow["dst_bytes"]) == (CLIENT[0], 40, 41)


def test_sweeping_changes_no_flow_and_bounds_memory(tmp_path, monkeypatch):
    path = write_pcap(
        tmp_path / "a.pcap", random_traffic(0) + [(time - 9000, frame) for time, frame in random_traffic(1)]
    )
    expected = read(path)
    held, make_room = [], meter.Meter._make_room
    monkeypatch.setattr(meter, "SPARE_FLOWS", 2)
    monkeypatch.setattr(meter, "BATCH_FLOWS", 3)
    monkeypatch.setattr(
        meter.Meter, "_make_room", lambda self, count: (held.append(count), make_room(self, count))
    )
    flows, reports = read(path)
    assert (sorted(flows, key=str), reports) == (sorted(expected[0], key=str), expected[1])
    assert len(flows) > 200
    assert len(held) > 20
    assert max(held) <= 21


def test_dns_questions_and_failures(metered):
    names = ["One.example.com", "one.EXAMPLE.com", "two.example.com"]
    queries = [udp(CLIENT, RESOLVER, dns(name)) for name in names]
    answers = [
        udp(RESOLVER, CLIENT, dns(name, code=code)) for name, code in zip(names, [0, 3, 2], strict=True)
    ]
    message = dns("tcp.example.com")
    streams = [
        tcp((CLIENT[0], 1111), RESOLVER, ACK, struct.pack(">H", len(message)) + message),
        tcp((CLIENT[0], 2222), RESOLVER, ACK, message),
        tcp((CLIENT[0], 3333), RESOLVER, ACK, b"SSH-2.0-OpenSSH_9.6\r\n"),
    ]
    flows = metered(queries + answers + streams)
    assert [
        (flow["hostname"], flow["dns_queries"], flow["dns_names"], flow["dns_failures"]) for flow in flows
    ] == [
        ("one.example.com", 3, 2, 2),
        ("tcp.example.com", 1, 1, 0),
        ("tcp.example.com", 1, 1, 0),
        (None, None, None, None),
    ]


def test_a_header_only_capture_keeps_what_features_read(metered):
    names = [f"{n // 2}{'a' * 60}.{'b' * 60}.{n}.example.com" for n in range(4)]
    packets = [udp(("2001:db8::1", 40000), ("2001:db8::2", 53), dns(name)) for name in names]
    (whole,), (cut,) = metered(packets), metered(packets, snap_length=128)
    assert (whole["hostname"], whole["dns_names"]) == (names[0], 2)
    assert names[0].startswith(cut["hostname"])
    assert len(cut["hostname"]) >= NAME_PREFIX
    assert cut | {"hostname": names[0], "dns_types": whole["dns_types"]} == whole  # the type follows the name


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ([client_hello("Www.Example.com")], "www.example.com"),
        (
            [client_hello("late.example", 1800)[:1400], client_hello("late.example", 1800)[1400:]],
            "late.example",
        ),
        ([client_hello("example.com.evil.test")[:-20]], None),
        ([b"EHLO a\r\n", b"STARTTLS\r\n", client_hello("mail.example")], "mail.example"),
        ([client_hello("a\x1b[2J\xff")], r"a\x1b[2j\xff"),
        ([b"GET / HTTP/1.1\r\nAccept: */*\r\nhOsT:  Example.com:8080\r\n\r\n"], "example.com"),
        ([b"POST / HTTP/1.1\r\nHost: [2001:db8::2]:80\r\n\r\n"], "2001:db8::2"),
        ([b"POST / HTTP/1.0\r\n\r\n\nHost: body.example\r\n"], None),
        ([b"GET / HTTP/1.1\r\nHost: example.co"], None),
        ([b"GET /" + b"a" * 1400, b"aaaa HTTP/1.1\r\nHost: long.example\r\n\r\n"], "long.example"),
        ([b"POST / HTTP/1.0\r\n\r\n", b"text\nHost: body.example\r\n"], None),
    ],
)
def test_host_names(metered, segments, expected):
    starts = [2**32 - 700 + len(b"".join(segments[:at])) for at in range(len(segments))]
    packets = [tcp(CLIENT, SERVER, ACK, data, start) for data, start in zip(segments, starts, strict=True)]
    (flow,) = metered(packets)
    assert flow["hostname"] == expected


def agreement(examples, *arguments):
    command = [sys.executable, "-m", "benchmarks.agreement", *arguments]
    return json.loads(subprocess.check_output(command, cwd=examples.parent))


def test_random_traffic_is_metered_as_nfstream_meters_it(tmp_path, examples):
    for seed in range(5):
        write_pcap(tmp_path / f"{seed}.pcap", random_traffic(seed))
    found = agreement(examples, tmp_path)
    assert found["read_whole_by_nfstream"] == found["equal_conversations"] == 5
    assert found["in_order_directions_with_same_statistics"] == found["in_order_directions_with_same_bounds"]
    assert found["in_order_directions_with_same_bounds"] > 0.9 * found["in_order_directions"]


def test_public_captures_are_metered_as_nfstream_meters_them(shared_data, examples):
    found = agreement(examples, shared_data / "formats/pcap", shared_data / "formats/ipv6")
    assert found["read_whole_by_nfstream"] >= 10
    assert found["differences"] == {}


def test_both_meters_give_the_same_verdicts(cli, tmp_path, examples):
    inputs = [examples / "office.pcap", write_pcap(tmp_path / "random.pcap", random_traffic(7))]
    builtin, theirs = (
        {
            (flow["start"], flow["src_ip"], flow["src_port"], flow["dst_port"]): flow["verdict"]
            for flow in cli("scan", *inputs, "--all", "--meter", route).records()
        }
        for route in ("builtin", "nfstream")
    )
    assert len(builtin) > 1300
    assert len(builtin.items() & theirs.items()) >= 0.98 * len(builtin)


def test_fuzzing_finds_no_fault(tmp_path):
    chance, seeds = random.Random(0), fuzzing.built_seeds()
    assert sum(fuzzing.check(fuzzing.next_case(*seeds, chance), tmp_path) for _ in range(400)) > 30_000


def test_the_examples_are_what_their_script_writes(tmp_path, examples):
    write_examples(tmp_path)
    for name in ("office.pcap", "office-netflow.csv"):
        assert (tmp_path / name).read_bytes() == (examples / name).read_bytes()
    key = ("src_ip", "src_port", "dst_ip", "dst_port", "src_packets", "src_bytes", "dst_packets", "dst_bytes")
    captured, exported = (
        sorted(tuple(map(flow.get, key)) for flow in read(examples / name)[0])
        for name in ("office.pcap", "office-netflow.csv")
    )
    assert captured == exported
