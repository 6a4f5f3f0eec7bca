"""Packets that were recorded more than once.

A packet's `identity` is what no switch or router changes, and its `place` is where it was seen: the file,
interface, link addresses and tunnels. Equal identities alone prove nothing, since floods and retransmissions
repeat them. So there are two rules:

- Seen in several places, a packet was sent as often as the place that saw it most says.
- Seen again at once in one place, it is a copy if its sender numbers its packets, or if that place repeats
  nearly every packet equally often.
"""

from typing import Any

import numpy as np

from flowguard.readers.capture.merging import MAX_OPEN
from flowguard.readers.capture.packets import DUPLICATE, NANOSECONDS, USED
from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.hashing import mix, stir
from flowguard.runtime.words import prefetch

# How long after a packet its copy may come.
SAME_PLACE = NANOSECONDS // 100  # sooner than TCP's timers resend
SAME_FILE = NANOSECONDS // 10  # a router's queue
OTHER_FILE = NANOSECONDS  # clocks drift

MAX_COPIES = 8  # in one place; more are a flood
MAX_PLACES = 16  # more are a flood from made-up link addresses

_NEARLY_ALL = 0.8
_ENOUGH_FOR_PLACE, _ENOUGH_FOR_LANE = 16, 4  # runs
_FADE_AT = 1 << 12  # runs, at which a habit's counts are halved

_CHUNK = 1 << 13  # packets that are all seen before any is judged
_SIGHTINGS = 1 << 16
_REACH = _SIGHTINGS - 2 * _CHUNK  # a packet adds at most two, so a chunk overwrites none that it found
_BUCKETS = 1 << 17
_MAX_CHAIN = 16  # so that crafted traffic cannot make the search slow
_PLACES = _SENDERS = 1 << 12
_AHEAD = 16  # packets
_NEVER = 2**63 - 1

# One identity in one place. The first place's sighting also keeps the count for all places.
# A run is its packets with no gap over SAME_PLACE.
_SIGHTING = np.dtype(
    [
        ("key", np.uint64),
        ("earlier", np.int64),  # the number of the one before it in its bucket
        ("began", np.int64),
        ("time", np.int64),
        ("content", np.uint32),
        ("place", np.uint32),
        ("run", np.int32),
        ("gap", np.int32),
        ("sent", np.int32),  # as this place tells
        ("used", np.int32),  # in all places
        ("lane", np.uint8),
        ("places", np.uint8),
        ("numbered", np.bool_),  # its IP ID is not that of its sender's packet before
    ],
    align=True,
)

# What a place, or a whole lane, does to packets.
_HABIT = np.dtype(
    [
        ("place", np.uint32),
        ("reached", np.int32, MAX_COPIES + 2),  # runs that grew to each length
        ("pairs", np.int32),  # in long runs
        ("close_pairs", np.int32),  # those much closer together than to the pair before
    ]
)
# `marks` has the `_mark` of each key in the bucket's chain, so that most new keys need no search of it.
_BUCKET = np.dtype([("latest", np.int64), ("marks", np.uint64)])
_SENDER = np.dtype([("hosts", np.uint32), ("ip_id", np.uint32)])
_REPEAT = np.dtype([(name, np.int32) for name in ("packet", "first", "own", "run")])


class Duplicates:
    """Remembers a fixed number of recent packets. `lanes` gives each input's; rotated files share one."""

    def __init__(self, lanes: np.ndarray) -> None:
        self._lanes = lanes
        # Sightings are numbered as they are made, from so far on that an empty bucket's 0 is out of reach.
        self._memory = (np.zeros(_SIGHTINGS, _SIGHTING), np.zeros(_BUCKETS, _BUCKET), np.array([_SIGHTINGS]))
        self._habits = (np.zeros(_PLACES, _HABIT), np.zeros(MAX_OPEN, _HABIT))
        self._senders = np.zeros(_SENDERS, _SENDER)
        self._repeats = np.zeros(_CHUNK, _REPEAT)
        self.counts = np.zeros(len(lanes), np.int64)  # by input

    def mark(self, packets: np.ndarray) -> None:
        """Give the copies among the next packets the status DUPLICATE."""
        for start in range(0, len(packets), _CHUNK):
            chunk = packets[start : start + _CHUNK]
            found = _find_repeats(
                chunk, self._lanes, self._memory, self._habits, self._senders, self._repeats
            )
            if found:
                _judge(chunk, self._repeats[:found], self._memory[0], self._habits, self.counts)


@checked_part
def _bucket(key: np.uint64) -> np.int64:
    return np.int64(key & np.uint64(_BUCKETS - 1))


@checked_part
def _mark(key: np.uint64) -> np.uint64:
    return np.uint64(1) << (key >> np.uint64(58))


@checked_part
def _recall(memory: Any, key: np.uint64, content: np.uint32, time: int) -> tuple[int, int]:
    """The slot of the key's sighting that is nearest in time, or -1; and how near. Time can run back."""
    sightings, buckets, made = memory
    bucket = buckets[_bucket(key)]
    if not bucket.marks & _mark(key):
        return -1, _NEVER
    number = bucket.latest
    nearest, least = -1, _NEVER
    for _ in range(_MAX_CHAIN):
        if made[0] - number > _REACH or least == 0:
            break
        seen = sightings[number % _SIGHTINGS]
        if seen.key == key and (seen.content == content or not seen.content or not content):
            apart = max(seen.began - time, time - seen.time, 0)
            if apart < least:
                nearest, least = number % _SIGHTINGS, apart
        number = seen.earlier
    return nearest, least


@checked_part
def _remember(memory: Any, key: np.uint64, packet: Any, place: np.uint32, lane: int) -> int:
    sightings, buckets, made = memory
    slot = made[0] % _SIGHTINGS
    new, bucket = sightings[slot], buckets[_bucket(key)]
    new.key, new.earlier, new.place, new.lane = key, bucket.latest, place, lane
    new.content, new.began, new.time = packet.content, packet.time, packet.time
    new.run = new.gap = new.sent = new.used = 0
    new.places, new.numbered = 1, False
    bucket.marks = bucket.marks * np.uint64(made[0] - bucket.latest <= _REACH) | _mark(key)
    bucket.latest = made[0]
    made[0] += 1
    return slot


@checked_part
def _is_numbered(packet: Any, senders: np.ndarray) -> bool:
    hosts = np.uint32(stir(packet.src_low << np.uint64(32), packet.dst_low))
    sender = senders[hosts % _SENDERS]
    numbered = (sender.hosts == hosts) & (sender.ip_id != packet.ip_id) & (packet.ip_id != 0)
    sender.hosts, sender.ip_id = hosts, packet.ip_id
    return numbered


@checked_part
def _tally(habit: Any, run: int) -> None:
    habit.reached[run] += 1
    if habit.reached[1] >= _FADE_AT:
        for length in range(len(habit.reached)):
            habit.reached[length] //= 2


@checked_part
def _extend_run(own: Any, time: int, habits: Any) -> None:
    places, lanes = habits
    habit = places[own.place % _PLACES]
    if habit.place != own.place:
        habit.place, habit.pairs, habit.close_pairs = own.place, 0, 0
        for length in range(len(habit.reached)):
            habit.reached[length] = 0
    gap = abs(time - own.time)
    own.run = own.run + 1 if gap <= SAME_PLACE else 1
    if own.run <= MAX_COPIES + 1:
        _tally(habit, own.run)
        _tally(lanes[own.lane], own.run)
    elif own.run % 2 == 0 and habit.pairs < _FADE_AT:
        habit.pairs += 1
        habit.close_pairs += 2 * gap < own.gap
    own.time, own.gap = time, min(gap, SAME_PLACE)


@checked_part
def _sighting_elsewhere(memory: Any, first: Any, packet: Any, place: np.uint32, lane: int) -> int:
    key = mix(mix(first.key, first.began), place)
    slot, _ = _recall(memory, key, packet.content, packet.time)
    if slot < 0 and first.places < MAX_PLACES:
        first.places += 1
        slot = _remember(memory, key, packet, place, lane)
        memory[0][slot].numbered = first.numbered
    return slot


@checked_kernel
def _find_repeats(
    packets: np.ndarray, lanes: np.ndarray, memory: Any, habits: Any, senders: np.ndarray, repeats: np.ndarray
) -> int:
    """Note every packet, and list those whose identity was seen just before. Gives their count."""
    sightings, buckets, _ = memory
    found = 0
    for at in range(len(packets)):
        if at + _AHEAD < len(packets):
            prefetch(buckets, _bucket(packets[at + _AHEAD].identity))
        packet = packets[at]
        if packet.status != USED:
            continue
        lane = lanes[packet.input]
        place = np.uint32(packet.place + lane)
        slot, apart = _recall(memory, packet.identity, packet.content, packet.time)
        first = sightings[slot]
        if apart > (SAME_FILE if lane == first.lane else OTHER_FILE):
            first = sightings[_remember(memory, packet.identity, packet, place, lane)]
            first.sent = first.used = 1
            first.numbered = _is_numbered(packet, senders)
            _extend_run(first, packet.time, habits)
            continue
        own = slot if place == first.place else _sighting_elsewhere(memory, first, packet, place, lane)
        if own >= 0:
            _extend_run(sightings[own], packet.time, habits)
            repeat = repeats[found]
            repeat.packet, repeat.first, repeat.own, repeat.run = at, slot, own, sightings[own].run
            found += 1
    return found


@checked_part
def _usual_run(habit: Any) -> int:
    runs = habit.reached[1]
    for length in range(2, MAX_COPIES + 1):
        if habit.reached[length] >= _NEARLY_ALL * runs and 2 * habit.reached[length + 1] <= runs:
            return length
    return 1


@checked_part
def _copies(own: Any, habits: Any) -> int:
    """How many times the sighting's place records each packet."""
    places, lanes = habits
    habit, lane = places[own.place % _PLACES], lanes[own.lane]
    if habit.place == own.place:
        if habit.reached[1] >= _ENOUGH_FOR_PLACE:
            return _usual_run(habit)
        if habit.pairs >= _ENOUGH_FOR_PLACE and habit.close_pairs >= _NEARLY_ALL * habit.pairs:
            return 2  # it shows nothing but a flood, which comes in twos
    return _usual_run(lane) if lane.reached[1] >= _ENOUGH_FOR_LANE else 1


@checked_part
def _is_copy(first: Any, own: Any, run: int, time: int, habits: Any) -> bool:
    if run > 1 and ((own.numbered and own.run <= MAX_COPIES) or (run - 1) % _copies(own, habits)):
        return True
    if own.sent == 0 and time - first.began > SAME_FILE:  # this place missed the start of a flood
        own.sent = first.used - 1
    own.sent += 1
    if own.sent <= first.used:
        return True
    first.used = own.sent
    return False


@checked_kernel
def _judge(
    packets: np.ndarray, repeats: np.ndarray, sightings: np.ndarray, habits: Any, counts: np.ndarray
) -> None:
    for repeat in repeats:
        packet = packets[repeat.packet]
        if _is_copy(sightings[repeat.first], sightings[repeat.own], repeat.run, packet.time, habits):
            packet.status = DUPLICATE
            counts[packet.input] += 1
