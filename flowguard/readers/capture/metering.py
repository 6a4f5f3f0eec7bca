"""The built-in meter's compiled loop: find each packet's flow, and add the packet to it."""

from typing import Any

import numpy as np

from flowguard.flows import ACTIVE_TIMEOUT, IDLE_TIMEOUT, MICROSECONDS
from flowguard.protocols.announcements import MAX_PER_PACKET, Outbox
from flowguard.protocols.hardware import note_sender
from flowguard.protocols.ip import ACK, FIN, RST, SYN, TCP
from flowguard.protocols.registry import PACKET_PARSERS, parse_payload
from flowguard.protocols.texts import Texts, text_room
from flowguard.readers.capture.decoder import copy_key
from flowguard.readers.capture.packets import KEY_FIELDS, USED
from flowguard.readers.capture.segments import (
    FLOW_FIELDS,
    SIDE_FIELDS,
    Segments,
    is_full,
    keep_segment,
    readable_end,
)
from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.hashing import mix
from flowguard.runtime.words import prefetch

IDLE, ACTIVE = IDLE_TIMEOUT * MICROSECONDS, ACTIVE_TIMEOUT * MICROSECONDS
_AHEAD = 8  # packets
_PORT_AT = np.uint64(48)  # an IPv4 address leaves the bits from here on free
LONGEST_PAUSE = 86_400 * MICROSECONDS  # after which a packet no longer continues a connection

_PARSED = {column.name: column for parser in PACKET_PARSERS.values() for column in parser.fills}.values()
TEXT_COLUMNS = [column.name for column in _PARSED if column.is_text]
TEXT_PER_PACKET = text_room(
    [*(column.limit for column in _PARSED), *(parser.announced_bytes for parser in PACKET_PARSERS.values())]
)

# Times are in microseconds.
FLOW = np.dtype(
    [
        *KEY_FIELDS,
        ("replaced", np.bool_),  # a later flow has its key
        ("paused", np.bool_),  # it has left the meter, and stays only in case its connection goes on
        ("opened", np.int64),  # the start of the first flow of its connection, if that is an earlier one
        ("start", np.int64),
        ("end", np.int64),
        ("number", np.int64),
        ("input", np.int32),
        ("syn_senders", np.uint8),  # a bit for each direction that has sent a SYN without an ACK
        ("on_link", np.uint8),  # likewise, for one whose first packet had passed no router
        *[(f"is_{name}", np.bool_) for name in PACKET_PARSERS],
        *FLOW_FIELDS,
        *[field for parser in PACKET_PARSERS.values() for field in parser.state],
        *[(column.name, np.int64 if column.is_text else column.type.to_pandas_dtype()) for column in _PARSED],
    ],
    align=True,
)

SIDE = np.dtype(
    [
        ("packets", np.int64),
        ("bytes", np.int64),
        ("last", np.int64),
        ("size_squares", np.float64),
        ("gap_squares", np.float64),
        ("size_min", np.float32),
        ("size_max", np.float32),
        ("gap_sum", np.int32),  # the time-outs keep it within range
        ("gap_max", np.int32),
        ("flags", np.uint16),
        *SIDE_FIELDS,
    ],
    align=True,
)
_NEW_FLOW, _NEW_SIDE = np.zeros(1, FLOW), np.zeros(1, SIDE)

STATE = np.dtype(
    [
        ("seed", np.uint64),
        ("clock", np.int64),  # the latest time since time last jumped back
        ("count", np.int64),  # flows held
        ("first_open", np.int64),  # those before it were closed by that jump
        ("begun", np.int64),  # flows ever
    ]
)

# The index is a hash table with linear probing, never more than half full.
ENTRY = np.dtype([("hash", np.uint32), ("slot", np.int32)])  # slots count from 1; 0 is empty

_FORWARD, _BACKWARD, _UNRELATED = 0, 1, -1
OPENED_BACKWARD = 1 << _BACKWARD


@checked_part
def _end_hash(high: np.uint64, low: np.uint64, port: np.uint16, seed: np.uint64) -> np.uint64:
    if high | low >> _PORT_AT:
        return mix(mix(mix(seed, high), low), port)
    return mix(seed, low | np.uint64(port) << _PORT_AT)


@checked_part
def _hash(keyed: Any, seed: np.uint64) -> np.int64:
    """Of a packet or flow, either way round. A secret seed keeps crafted traffic from filling one bucket."""
    src = _end_hash(keyed.src_high, keyed.src_low, keyed.src_port, seed)
    dst = _end_hash(keyed.dst_high, keyed.dst_low, keyed.dst_port, seed)
    return np.int64(mix(src + dst, keyed.protocol) >> np.uint64(32))


@checked_part
def _direction(flow: Any, packet: Any) -> int:
    if flow.protocol != packet.protocol:
        return _UNRELATED
    src, dst = (
        (packet.src_low, packet.src_high, packet.src_port),
        (packet.dst_low, packet.dst_high, packet.dst_port),
    )
    client, server = (
        (flow.src_low, flow.src_high, flow.src_port),
        (flow.dst_low, flow.dst_high, flow.dst_port),
    )
    if src == client and dst == server:
        return _FORWARD
    return _BACKWARD if src == server and dst == client and not packet.one_way else _UNRELATED


@checked_part
def _find(packet: Any, hashed: int, flows: np.ndarray, index: np.ndarray) -> tuple[int, int]:
    """The index entry of the packet's key, and the packet's direction; or the empty entry for it."""
    at = hashed & (len(index) - 1)
    while index[at].slot:
        if index[at].hash == hashed:
            direction = _direction(flows[index[at].slot - 1], packet)
            if direction != _UNRELATED:
                return at, direction
        at = (at + 1) & (len(index) - 1)
    return at, _UNRELATED


@checked_part
def _prefetch_ahead(
    data: np.ndarray, packets: np.ndarray, at: int, flows: np.ndarray, sides: np.ndarray, index: np.ndarray
) -> None:
    """Waiting for memory is most of the work, so fetch the entries, then the flows, of packets to come."""
    if at + 2 * _AHEAD < len(packets):
        prefetch(index, packets[at + 2 * _AHEAD].hash & (len(index) - 1))
        slot = index[packets[at + _AHEAD].hash & (len(index) - 1)].slot - 1
        prefetch(flows, slot)
        prefetch(sides, slot)
        prefetch(data, packets[at + _AHEAD].at + packets[at + _AHEAD].payload_at)


@checked_part
def _is_opening(packet: Any) -> bool:
    return packet.flags & (SYN | ACK) == SYN


@checked_part
def _is_over(flow: Any, seen_flags: int, packet: Any, time: int) -> bool:
    reopened = _is_opening(packet) and seen_flags & (FIN | RST) != 0
    return reopened or flow.paused or time - flow.end >= IDLE or time - flow.start >= ACTIVE


@checked_part
def may_go_on(protocol: Any, first_flags: Any, second_flags: Any) -> Any:
    """Whether a flow is of a TCP connection that was in use, and has not been closed. Takes arrays too."""
    either, both = first_flags | second_flags, first_flags & second_flags
    return (protocol == TCP) & (either & (ACK | RST) == ACK) & (both & FIN == 0)


@checked_part
def _continue(flows: np.ndarray, sides: np.ndarray, earlier: int, slot: int, turned: int) -> None:
    """A time-out cut the connection. Its new flow keeps its age, and what is left of its opening."""
    before, flow = flows[earlier], flows[slot]
    flow.opened = before.opened or before.start
    flow.last_sender = before.last_sender and 1 + (before.last_sender - 1 ^ turned)
    for direction in range(2):
        old, new = sides[earlier, direction ^ turned], sides[slot, direction]
        new.sent, new.encrypted, new.position = old.sent, old.encrypted, old.position


@checked_part
def _add(side: Any, packet: Any, time: int) -> None:
    size = np.float64(packet.size)
    if side.packets:
        gap = max(time - side.last, 0)
        side.gap_sum += gap
        side.gap_squares += np.float64(gap) * gap
        side.gap_max = max(side.gap_max, gap)
    side.size_min = min(side.size_min, size) if side.packets else size
    side.size_max = max(side.size_max, size)
    side.size_squares += size * size
    side.last = max(side.last, time)
    side.packets += 1
    side.bytes += packet.size
    side.flags |= packet.flags


@checked_kernel
def meter_packets(
    data: np.ndarray,
    packets: np.ndarray,
    flows: np.ndarray,
    sides: np.ndarray,
    index: np.ndarray,
    texts: Texts,
    outbox: Outbox,
    segments: Segments,
    states: np.ndarray,
) -> int:
    """Meter packets until one of the stores is full, and give their count."""
    state = states[0]
    for packet in packets:
        packet.hash = _hash(packet, state.seed)
    for done in range(len(packets)):
        _prefetch_ahead(data, packets, done, flows, sides, index)
        packet = packets[done]
        if packet.status != USED:
            continue
        if state.count == len(flows) or texts.used[0] + TEXT_PER_PACKET > len(texts.buffer):
            return done
        if outbox.used[0] + MAX_PER_PACKET > len(outbox.entries) or is_full(segments):
            return done
        time = packet.time // 1000
        if time < state.clock - IDLE:
            state.first_open, state.clock = state.count, time
        state.clock = max(state.clock, time)

        hashed = np.int64(packet.hash)
        at, direction = _find(packet, hashed, flows, index)
        slot, earlier = index[at].slot - 1, -1
        if slot >= 0:
            seen_flags = sides[slot, 0].flags | sides[slot, 1].flags
            if slot < state.first_open or _is_over(flows[slot], seen_flags, packet, time):
                flows[slot].replaced = True
                in_time = slot >= state.first_open and time - flows[slot].end < LONGEST_PAUSE
                is_open = may_go_on(packet.protocol, sides[slot, 0].flags, sides[slot, 1].flags)
                slot, earlier = -1, slot if in_time and is_open and not packet.flags & SYN else -1
        if slot < 0:
            flows[state.count] = _NEW_FLOW[0]
            sides[state.count, 0] = sides[state.count, 1] = _NEW_SIDE[0]
            if earlier >= 0:
                _continue(flows, sides, earlier, state.count, direction)
            slot, direction = state.count, _FORWARD
            index[at].hash, index[at].slot = hashed, slot + 1
            flow = flows[slot]
            copy_key(packet, flow)
            flow.input, flow.number, flow.start = packet.input, state.begun, time
            state.count += 1
            state.begun += 1

        flow = flows[slot]
        flow.start, flow.end = min(flow.start, time), max(flow.end, time)
        packet.flow = flow.number
        packet.rank = min(sides[slot, 0].packets + sides[slot, 1].packets, 0xFFFF)
        flow.syn_senders |= _is_opening(packet) << direction
        side = sides[slot, direction]
        _add(side, packet, time)
        frame = data[packet.at : packet.at + packet.captured]
        if side.packets == 1:
            flow.on_link |= packet.unrouted << direction
            if packet.sender_mac:
                note_sender(frame, packet, texts, outbox)
        payload = frame[packet.payload_at : readable_end(frame, packet, flow, side, direction)]
        if len(payload) and not parse_payload(payload, packet, flow, texts, outbox):
            keep_segment(payload, packet, flow, side, direction, slot, segments)
    return len(packets)


@checked_kernel
def index_flows(flows: np.ndarray, index: np.ndarray, states: np.ndarray) -> None:
    for slot in range(len(flows)):
        if slot + 2 * _AHEAD < len(flows):
            prefetch(index, _hash(flows[slot + 2 * _AHEAD], states[0].seed) & (len(index) - 1))
        if flows[slot].replaced:
            continue
        hashed = _hash(flows[slot], states[0].seed)
        at = hashed & (len(index) - 1)
        while index[at].slot:
            at = (at + 1) & (len(index) - 1)
        index[at].hash, index[at].slot = hashed, slot + 1
