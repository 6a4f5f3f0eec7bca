"""Replies that name a NAT's address."""

import pytest

from flowguard.readers.exports import conversations
from tests.exports.samples import COUNTS, SERVER, one_way

ROUTER = "198.51.100.2"


def exchanges(count, reply_to=ROUTER, delay=0.03, port_change=0):
    records = []
    for number in range(count):
        port, server = 40000 + number, f"{SERVER}:443"
        records += [
            (number, 2, f"10.0.0.{number % 3 + 1}:{port}", server, 6, "SAPF", 6, 900),
            (number + delay, 2, server, f"{reply_to}:{port + port_change}", 6, "SAPF", 4, 5000),
        ]
    return records


def answered(result):
    return sum(all(counts) for counts in result.pick("src_packets", "dst_packets"))


@pytest.mark.parametrize("in_memory", [10**6, 300])
def test_they_are_paired_from_the_data(convert, write, monkeypatch, in_memory):
    monkeypatch.setattr(conversations, "IN_MEMORY", in_memory)
    result = convert(write(one_way(*exchanges(200))))
    assert sorted(result.pick("src_port", "src_ip", *COUNTS)) == [
        (40000 + number, f"10.0.0.{number % 3 + 1}", 6, 900, 4, 5000) for number in range(200)
    ]


def test_a_port_that_two_clients_use_at_once_stays_unpaired(convert, write):
    rival = (0, 2, "10.0.0.9:40000", f"{SERVER}:443", 6, "SAPF", 6, 900)
    result = convert(write(one_way(*exchanges(10), rival)))
    assert (answered(result), len(result.flows)) == (9, 12)


def test_beside_an_exporter_inside_the_nat_they_are_duplicates(convert, write):
    outside = exchanges(10)
    inside = outside[::2]
    inside += [(start, duration, dst, src, *rest) for start, duration, src, dst, *rest in inside]
    named = one_way(*inside).replace("\n", ",inner\n").replace("bytes,inner", "bytes,exporter")
    result = convert(write(one_way(*outside)), write(named))
    assert answered(result) == len(result.flows) == 10


UNRELATED = {
    "a coincidence or two": exchanges(2),
    "too late for replies": exchanges(10, delay=30),
    "a few of many stray replies": exchanges(4) + exchanges(20, port_change=1000)[1::2],
    "another host each time": [exchanges(5, f"198.51.100.{n // 2}")[n] for n in range(10)],
}


@pytest.mark.parametrize("name", UNRELATED)
def test_unrelated_flows_are_not_paired(convert, write, name):
    assert answered(convert(write(one_way(*UNRELATED[name])))) == 0


def test_the_translation_columns_tell_even_of_a_changed_port(convert, write):
    header, request, reply = one_way(*exchanges(1, port_change=777)).splitlines()
    names = "postNATDestinationIPv4Address,postNAPTDestinationTransportPort"
    result = convert(write(f"{header},{names}\n{request},0.0.0.0,0\n{reply},10.0.0.1,40000\n"))
    assert result.pick("src_ip", "src_port", "dst_ip", *COUNTS) == [
        ("10.0.0.1", 40000, SERVER, 6, 900, 4, 5000)
    ]


def test_the_public_case(convert, shared_data):
    result = convert(shared_data / "cases" / "nfdump-nat.csv.gz")
    assert answered(result) == len(result.flows) == 156
