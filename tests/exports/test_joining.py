"""Pairing, time-outs and orientation."""

import random

import numpy as np
import pytest

from flowguard.readers.exports import conversations, grouping
from flowguard.readers.exports.parsing import blocks
from flowguard.readers.exports.stretches import stable_order
from tests.exports.samples import ANSWER, ASK, CLIENT, COUNTS, ENDS, SERVER, one_way


def test_pieces_are_joined_within_the_time_outs(convert, write):
    pieces = [(start, 10, ASK, ANSWER, 17, 0, 1, 100) for start in (0, 129, 259)]
    assert convert(write(one_way(*pieces))).pick("row", "duration", "src_packets") == [
        (1, 139, 2),
        (3, 10, 1),
    ]


def test_a_long_flow_is_cut_between_pairs_of_pieces(convert, write):
    starts = [0, *(59.99 + 60 * minute for minute in range(31))]
    pieces = [(start, 59, ASK, ANSWER, 6, "A", 1, 100) for start in starts]
    pieces += [(start + 0.02, 59, ANSWER, ASK, 6, "A", 1, 100) for start in starts]
    assert convert(write(one_way(*pieces))).pick("src_packets", "dst_packets") == [(31, 31), (1, 1)]


def test_a_reused_port_within_one_second_is_two_flows(convert, write):
    probe, refusal = (0, 0, ASK, ANSWER, 6, "S", 1, 60), (0, 0, ANSWER, ASK, 6, "RA", 1, 40)
    assert convert(write(one_way(refusal, refusal, probe, probe))).pick("row", "dst_port", *COUNTS) == [
        (3, 80, 1, 60, 1, 40),
        (4, 80, 1, 60, 1, 40),
    ]


def test_records_are_paired_across_rotated_files(convert, write):
    later = write(one_way((1.5, 1, ANSWER, ASK, 6, "SA", 4, 949)))
    earlier = write(one_way((1, 1, ASK, ANSWER, 6, "SA", 6, 1491)))
    assert convert(later, earlier).pick("input", "duration", *COUNTS) == [
        (str(earlier), 1.5, 6, 1491, 4, 949)
    ]


def test_records_without_times_are_paired_but_not_added_up(convert, write):
    ask, answer = f"{CLIENT},5000,{SERVER},53,17,1,60\n", f"{SERVER},53,{CLIENT},5000,17,1,90\n"
    result = convert(write("src,sport,dst,dport,proto,packets,bytes\n" + ask + ask + answer))
    assert result.pick("start", "duration", *COUNTS) == [
        (None, None, 1, 60, 1, 90),
        (None, None, 1, 60, 0, 0),
    ]


def test_records_without_a_source_port_or_counts_are_not_added_up(convert, write):
    attempt, no_data = (0, 1, f"{CLIENT}:", ANSWER, 6, "", 9, 900), (0, 1, ASK, ANSWER, 6, "", "-", "-")
    result = convert(write(one_way(attempt, no_data, attempt)))
    assert result.pick("row", "src_port", "src_packets") == [(1, None, 9), (3, None, 9)]
    assert "no counts: 1" in result.stderr


def test_icmp_is_keyed_by_type(convert, write):
    here, there = f"{CLIENT}:0", f"{SERVER}:0"
    records = [(there, here), (here, f"{SERVER}:2048"), (here, f"{SERVER}:771"), (there, f"{CLIENT}:771")]
    result = convert(write(one_way(*((0, 0, src, dst, 1, 0, 1, 84) for src, dst in records))))
    assert result.pick(*ENDS, "dst_packets") == [
        (CLIENT, 8, SERVER, 0, 1),
        (CLIENT, 3, SERVER, 3, 0),
        (SERVER, 3, CLIENT, 3, 0),
    ]


# (protocol, the client's port, flags and bytes, the server's port, flags and bytes); None bytes: not seen
CLIENTS = {
    "SYN scan from port 53": (6, 53, "S", 44, 5000, "RA", 40),
    "half-open scan from port 80": (6, 80, "SR", 84, 50000, "SA", 44),
    "unanswered SYN from port 443": (6, 443, "S", 44, 50000, "", None),
    "FIN scan": (6, 53, "F", 40, 50000, "RA", 40),
    "NULL scan": (6, 53, "0", 40, 50000, "RA", 40),
    "Xmas scan": (6, 53, "FPU", 40, 50000, "RA", 40),
    "ACK scan": (6, 40000, "A", 40, 22, "R", 40),
    "ACK scan of a high port": (6, 40000, "A", 40, 50000, "R", 40),
    "whole connection": (6, 50000, "SAPF", 400, 443, "SAPF", 900),
    "whole connection between high ports": (6, 55127, "SAPF", 400, 49669, "SAPF", 900),
    "picked up midway between high ports": (6, 55127, "AP", 400, 49669, "AP", 900),
    "picked up midway": (6, 50000, "AP", 400, 9999, "AP", 900),
    "stale connection reset by its client": (6, 50000, "R", 40, 443, "FA", 52),
    "only the server's half": (6, 50000, "", None, 443, "SAPF", 900),
    "NFS from a privileged port": (6, 700, "AP", 400, 2049, "AP", 900),
    "no flags": (6, 50000, "", 400, 443, "", 900),
    "no flags, SYN scan from port 53": (6, 53, "", 44, 5000, "", 40),
    "DNS": (17, 50000, "", 60, 53, "", 90),
    "a late DNS reply": (17, 50000, "", None, 53, "", 90),
    "UDP scan from port 53": (17, 53, "", 28, 5000, "", None),
    "DHCP": (17, 68, "", 328, 67, "", 328),
}


@pytest.mark.parametrize("reply_first", [False, True])
@pytest.mark.parametrize("name", CLIENTS)
def test_the_client_comes_first(convert, write, name, reply_first):
    protocol, port, flags, size, server_port, server_flags, server_size = CLIENTS[name]
    client, server = f"{CLIENT}:{port}", f"{SERVER}:{server_port}"
    records = [
        (0, 0, client, server, protocol, flags, 1, size),
        (0, 0, server, client, protocol, server_flags, 1, server_size),
    ]
    result = convert(
        write(one_way(*(record for record in records[:: -1 if reply_first else 1] if record[-1])))
    )
    assert result.pick(*ENDS, "src_bytes", "dst_bytes") == [
        (CLIENT, port, SERVER, server_port, size or 0, server_size or 0)
    ]


def test_a_multicast_group_is_never_the_client(convert, write):
    result = convert(write(one_way((0, 0, f"{CLIENT}:123", "224.0.1.1:5000", 17, 0, 1, 76))))
    assert result.pick("src_ip") == [(CLIENT,)]


def random_traffic(seed):
    """One-way records in random order, and the flows that they were cut from."""
    chance, records, flows = random.Random(seed), [], []
    for number in range(400):
        host = chance.choice([f"10.0.{number % 7}.1", f"fd00::{number % 5 + 1}"])
        server = "2001:db8::1" if ":" in host else SERVER
        ends, start = (f"{host}:{40000 + number}", f"{server}:443"), chance.randrange(5000)
        for _ in range(chance.randint(1, 3)):  # the port is used again after a silence
            sizes = [(chance.randint(90, 999), chance.randint(90, 999)) for _ in range(chance.randint(1, 4))]
            for sent, received in sizes:
                records += [
                    (start, 5, *ends, 6, "AP", 1, sent),
                    (start, 5, *ends[::-1], 6, "AP", 2, received),
                ]
                start += chance.randint(6, 120)
            sent, received = map(sum, zip(*sizes, strict=True))
            flows.append((host, 40000 + number, server, 443, len(sizes), sent, 2 * len(sizes), received))
            start += 200
    chance.shuffle(records)
    return records, sorted(flows)


@pytest.mark.parametrize("in_memory", [10**6, 500, 30])
def test_any_order_and_any_memory_limit_give_the_same_flows(convert, write, monkeypatch, in_memory):
    monkeypatch.setattr(conversations, "IN_MEMORY", in_memory)
    monkeypatch.setattr(conversations, "RUN", 400)
    monkeypatch.setattr(blocks, "PIECE_SIZE", 2000)
    monkeypatch.setattr(grouping, "_WORTH_COMPILING", 0 if in_memory == 30 else 10**6)
    records, flows = random_traffic(in_memory)
    result = convert(write(one_way(*records[::2])), write(one_way(*records[1::2])))
    assert sorted(result.pick(*ENDS, *COUNTS)) == flows


def test_one_conversation_too_large_for_memory_loses_nothing(convert, write, monkeypatch):
    monkeypatch.setattr(conversations, "IN_MEMORY", 50)
    monkeypatch.setattr(conversations, "RUN", 20)
    result = convert(write(one_way(*((tick / 10, 0, ASK, ANSWER, 17, 0, 1, 100) for tick in range(300)))))
    assert sum(packets for (packets,) in result.pick("src_packets")) == 300


@pytest.mark.parametrize("spread", [0, 5, 2**50, 2**62])
def test_the_quick_order_is_the_stable_one(spread):
    keys = np.random.default_rng(0).choice([-1, 0, spread // 2, spread - 1], 5000)
    assert stable_order(keys).tolist() == np.argsort(keys, kind="stable").tolist()
    assert stable_order(keys[:0]).tolist() == []
