"""What parsers are given of a connection, however its packets arrived."""

import random

import numpy as np
import pyarrow as pa
import pytest

from examples.packets import ethernet, tcp, udp, write_pcap
from flowguard.protocols import announcements
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.ip import ACK, FIN
from flowguard.readers.capture import meter, openings, segments
from tests.capture.framing import CLIENT, SERVER, T0, read
from tests.capture.talking import conversation, flat


@pytest.fixture
def turns_of(tmp_path, monkeypatch):
    """Each flow, with its turns as (side, kept bytes, size)."""

    def spelled(given):
        def turns(connection):
            own = given.turns[connection["first_turn"] :][: connection["kept_turns"]]
            return [
                (int(t["side"]), given.data[t["at"] :][: t["kept"]].tobytes(), int(t["size"])) for t in own
            ]

        return pa.table({"hostname": [repr(turns(connection)) for connection in given.connections]})

    def turns_of(packets, times=None, **options):
        times = times or [at / 1000 for at in range(len(packets))]
        frames = [(T0 + time, ethernet(packet)) for time, packet in zip(times, packets, strict=True)]
        flows = read(write_pcap(tmp_path / "a.pcap", frames, **options))[0]
        return [flow | {"turns": eval(flow["hostname"])} for flow in flows]

    monkeypatch.setattr(openings, "read_openings", spelled)
    return turns_of


def letters(chance, count):
    return bytes(chance.choices(range(65, 91), k=count))


@pytest.mark.parametrize("seed", range(20))
def test_splitting_reordering_and_repeating_change_no_turn(turns_of, seed):
    chance = random.Random(seed)
    messages = [letters(chance, chance.randrange(8, 400)) for _ in range(chance.randrange(1, 7))]
    handshake, *groups = conversation(messages, size=chance.choice([7, 60, 1400]))
    recut = conversation(messages, size=45)[1:]
    for number, group in enumerate(groups):
        group += chance.sample(recut[number], 1)
        chance.shuffle(group)
        if number:  # a late copy from the turn before
            group.insert(chance.randrange(len(group) + 1), chance.choice(recut[number - 1]))
    (flow,) = turns_of(flat([handshake, *groups]))
    assert flow["turns"] == [(number % 2, message, len(message)) for number, message in enumerate(messages)]


def test_past_the_opening_only_a_turn_s_start_is_kept(turns_of):
    chance = random.Random(0)
    messages = [letters(chance, size) for size in (9000, 20, 3000, 30)]
    (flow,) = turns_of(flat(conversation(messages)))
    assert flow["turns"] == [
        (0, messages[0][:4096], 9000),
        (1, messages[1], 20),
        (0, messages[2][:600], 3000),
        (1, messages[3], 30),
    ]


def test_a_lost_or_cut_packet_ends_what_a_turn_keeps(turns_of):
    messages = [b"a" * 100 + b"b" * 100 + b"c" * 100, b"reply"]
    packets = flat(conversation(messages, size=100))
    assert turns_of(packets[:3] + packets[4:])[0]["turns"] == [(0, b"a" * 100, 300), (1, b"reply", 5)]
    assert turns_of(packets, snap_length=94)[0]["turns"] == [(0, b"a" * 40, 300), (1, b"reply", 5)]


def test_ciphertext_is_not_kept_and_each_datagram_is_a_turn(turns_of):
    record = b"\x17\3\3\1\0" + b"x" * 256
    assert turns_of(flat(conversation([record])))[0]["turns"] == [(0, record[:16], len(record))]
    (flow,) = turns_of([udp(CLIENT, (SERVER[0], 9), bytes([size]) * size) for size in range(60, 80)])
    assert flow["turns"] == [(0, bytes([size]) * min(size, 64), size) for size in range(60, 68)]


def test_a_crowd_of_open_connections_is_read_in_bounded_memory(turns_of, monkeypatch):
    chance = random.Random(1)
    talks = [[letters(chance, 700), letters(chance, 900)] for _ in range(120)]
    packets = [flat(conversation(talk, client=(CLIENT[0], 2000 + at))) for at, talk in enumerate(talks)]
    times = [at + (500 if at >= 300 else 0) for at in range(len(flat(packets)))]
    monkeypatch.setattr(openings, "HELD_BYTES", 8 * segments.MAX_KEPT)
    flows = turns_of(flat(packets), [time / 4 for time in times])
    assert [[kept for _, kept, _ in flow["turns"]] for flow in flows] == talks


def test_a_forged_flood_does_not_displace_a_silent_connection(turns_of, monkeypatch):
    talk = [b"a request", b"its slow reply"]
    *before, reply = conversation(talk)
    flood = [tcp((f"198.51.100.{host}", 2000), SERVER, ACK, b"x" * 700) for host in range(200)]
    monkeypatch.setattr(openings, "HELD_BYTES", 8 * segments.MAX_KEPT)
    real, *forged = turns_of([*flat(before), *flood, *reply])
    assert [kept for _, kept, _ in real["turns"]] == talk
    assert [flow["turns"] for flow in forged] == [[(0, b"x" * 700, 700)]] * 200


@pytest.mark.parametrize("spare", [1, 1 << 15])
def test_a_connection_that_the_time_out_cut_keeps_its_age(turns_of, monkeypatch, spare):
    monkeypatch.setattr(meter, "SPARE_FLOWS", spare)
    handshake, *groups = conversation([b"hello!!", b"beat 1!", b"beat 2!"])
    other = [udp(CLIENT, (SERVER[0], port), b"x") for port in range(1, 9)]
    close = [tcp(CLIENT, SERVER, ACK | FIN), tcp(SERVER, CLIENT, ACK | FIN)]
    packets = [*handshake, *groups[0], *other, *groups[1], *groups[2], *close, tcp(CLIENT, SERVER, ACK)]
    times = [0, 0, 1, *[200] * 8, 600, 4000, 4001, 4001, 5000]
    flows = [flow for flow in turns_of(packets, times) if flow["protocol"] == 6]
    assert [flow["connection_age"] for flow in flows] == [0, 600, 4000, None]


def test_later_announcements_do_not_reach_an_earlier_copy():
    keys, times = np.array([0, 1 << 50, 1 << 63, 2**64 - 1], np.uint64), np.zeros(4, np.int64)
    held = Announcements()
    held.add(1, keys[::2], times[:2], times[:2], pa.array(["a", "c"]))
    earlier = held.so_far()
    held.add(1, keys[1::2], times[:2], times[:2], pa.array(["b", "d"]))
    assert earlier.find(1, keys, times).to_pylist() == ["a", None, "c", None]
    assert held.find(1, keys, times).to_pylist() == ["a", "b", "c", "d"]


def test_the_latest_announcement_that_still_holds_is_found(monkeypatch):
    chance, held, said = np.random.default_rng(0), Announcements(), []
    for hour in range(5):
        keys, since = (
            chance.integers(0, 30, 100).astype(np.uint64),
            1000 * hour + chance.permutation(1000)[:100],
        )
        texts = chance.choice(["a", "b"], 100).tolist()
        held.add(1, keys, since, since + 400, pa.array(texts))
        said += zip(since.tolist(), keys.tolist(), texts, strict=True)
    keys, times = chance.integers(0, 32, 500).astype(np.uint64), chance.integers(0, 5500, 500)
    expected = [
        max([(at, text) for at, own, text in said if own == key and 0 <= time - at <= 400] or [(0, None)])[1]
        for key, time in zip(keys, times, strict=True)
    ]
    assert held.find(1, keys, times).to_pylist() == expected
    assert held.find(2, keys, times).null_count == len(keys)

    monkeypatch.setattr(announcements, "MAX_HELD", 300)
    held.add(1, keys[:1], np.array([9000]), np.array([9001]), pa.array(["c"]))
    found = held.find(1, keys, times).to_pylist()
    assert [text for text, time in zip(found, times, strict=True) if time > 3500] == [
        text for text, time in zip(expected, times, strict=True) if time > 3500
    ]
    assert not any(text for text, time in zip(found, times, strict=True) if time < 500)
