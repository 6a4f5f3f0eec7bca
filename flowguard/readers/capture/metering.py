"""The built-in meter's compiled loop: find each packet's flow, and add the packet to it."""

from typing import Any

import numpy as np

from flowguard.flows import ACTIVE_TIMEOUT, IDLE_TIMEOUT, MICROSECONDS
from flowguard.protocols.ip import ACK, FIN, RST, SYN
from flowguard.protocols.registry import COLUMNS, PROTOCOLS, parse_payload
from flowguard.protocols.texts import ESCAPE_SIZE, Texts
from flowguard.readers.capture.decoder import copy_key
from flowguard.readers.capture.packets import KEY_FIELDS, USED
from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.hashing import mix
from flowguard.runtime.words import prefetch

IDLE, ACTIVE = IDLE_TIMEOUT * MICROSECONDS, ACTIVE_TIMEOUT * MICROSECONDS
_AHEAD = 8  # packets
TEXT_COLUMNS = [column.name for column in COLUMNS if column.is_text]
TEXT_PER_PACKET = ESCAPE_SIZE * sum(column.limit for column in COLUMNS)  # the most that parsers can write

# Times are in microseconds.
FLOW = np.dtype(
    [
        *KEY_FIELDS,
        ("replaced", np.bool_),  # a later flow has its key
        ("start", np.int64),
        ("end", np.int64),
        ("number", np.int64),
        ("hash", np.uint32),
        ("input", np.int32),
        ("syn_senders", np.uint8),  # a bit for each direction that has sent a SYN without an ACK
        *[(f"is_{protocol.name}", np.bool_) for protocol in PROTOCOLS],
        *[field for protocol in PROTOCOLS for field in protocol.state],
        *[(column.name, np.int64 if column.is_text else column.type.to_pandas_dtype()) for column in COLUMNS],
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
    ],
    align=True,
)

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
def _hash(packet: Any, seed: np.uint64) -> np.uint64:
    """The same in both directions. A secret seed keeps crafted traffic from filling one bucket."""
    src = mix(mix(mix(seed, packet.src_high), packet.src_low), packet.src_port)
    dst = mix(mix(mix(seed, packet.dst_high), packet.dst_low), packet.dst_port)
    return mix(src + dst, packet.protocol) >> np.uint64(32)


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
    packets: np.ndarray, at: int, flows: np.ndarray, sides: np.ndarray, index: np.ndarray
) -> None:
    """Waiting for memory is most of the work, so fetch the entries, then the flows, of packets to come."""
    if at + 2 * _AHEAD < len(packets):
        prefetch(index, packets[at + 2 * _AHEAD].hash & (len(index) - 1))
        slot = index[packets[at + _AHEAD].hash & (len(index) - 1)].slot - 1
        prefetch(flows, slot)
        prefetch(sides, slot)


@checked_part
def _is_opening(packet: Any) -> bool:
    return packet.flags & (SYN | ACK) == SYN


@checked_part
def _is_over(flow: Any, seen_flags: int, packet: Any, time: int) -> bool:
    reopened = _is_opening(packet) and seen_flags & (FIN | RST) != 0
    return reopened or time - flow.end >= IDLE or time - flow.start >= ACTIVE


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
    states: np.ndarray,
) -> int:
    """Meter packets until `flows` or `texts` is full, and give their count. Unused flows must be zeros."""
    state = states[0]
    for packet in packets:
        packet.hash = _hash(packet, state.seed)
    for done in range(len(packets)):
        _prefetch_ahead(packets, done, flows, sides, index)
        packet = packets[done]
        if packet.status != USED:
            continue
        if state.count == len(flows) or texts.used[0] + TEXT_PER_PACKET > len(texts.buffer):
            return done
        time = packet.time // 1000
        if time < state.clock - IDLE:
            state.first_open, state.clock = state.count, time
        state.clock = max(state.clock, time)

        hashed = np.int64(packet.hash)
        at, direction = _find(packet, hashed, flows, index)
        slot = index[at].slot - 1
        if slot >= 0:
            seen_flags = sides[slot, 0].flags | sides[slot, 1].flags
            if slot < state.first_open or _is_over(flows[slot], seen_flags, packet, time):
                flows[slot].replaced = True
                slot = -1
        if slot < 0:
            slot, direction = state.count, _FORWARD
            index[at].hash, index[at].slot = hashed, slot + 1
            flow = flows[slot]
            copy_key(packet, flow)
            flow.hash, flow.input, flow.number, flow.start = hashed, packet.input, state.begun, time
            state.count += 1
            state.begun += 1

        flow = flows[slot]
        flow.start, flow.end = min(flow.start, time), max(flow.end, time)
        packet.flow = flow.number
        packet.rank = min(sides[slot, 0].packets + sides[slot, 1].packets, 0xFFFF)
        flow.syn_senders |= _is_opening(packet) << direction
        _add(sides[slot, direction], packet, time)
        if packet.payload_at < packet.ip_end:
            parse_payload(
                data[packet.at + packet.payload_at : packet.at + packet.ip_end], packet, flow, texts
            )
    return len(packets)


@checked_kernel
def index_flows(flows: np.ndarray, index: np.ndarray) -> None:
    for slot in range(len(flows)):
        at = flows[slot].hash & (len(index) - 1)
        while index[at].slot:
            at = (at + 1) & (len(index) - 1)
        index[at].hash, index[at].slot = flows[slot].hash, slot + 1
