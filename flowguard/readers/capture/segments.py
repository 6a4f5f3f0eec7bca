"""Which of a packet's bytes belong to its flow's opening, and keeping them until the flow is over.

Nothing past an opening is ever read, so a capture that was cut down to its openings reads like a whole one.
"""

from typing import Any, NamedTuple

import numpy as np

from flowguard.protocols.ip import SYN, TCP, UDP
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, copy_bytes, u8

# Payload bytes that are read.
OPENING_BYTES = 4096  # at the start of each direction of a TCP connection
TURN_BYTES = 600  # of each later packet that answers the other side, and of a naming service's datagram
OTHER_BYTES = 64  # of any other packet
CIPHERTEXT_BYTES = 16  # once a direction has sent TLS application data, and of QUIC
MAX_KEPT = max(OPENING_BYTES, TURN_BYTES)

# What is kept of one flow, at the most.
MAX_SEGMENTS, MAX_TURNS, MAX_ENCRYPTED_TURNS, MAX_DATAGRAMS = 1024, 512, 16, 8

_NAMING_PORTS = (53, 67, 68, 88, 137, 138, 5353, 5355)
_QUIC_PORT = 443
_APPLICATION_DATA = 0x1703  # a TLS record's type, and the first byte of its version
_MAX_PADDING = 6  # what Ethernet adds to a bare TCP header
_WRAP = 1 << 32

FLOW_FIELDS = [
    ("turns", np.int32),
    ("segments", np.int16),  # how many are kept
    ("speaker", np.int8),  # 1 more than the side that last sent new bytes, or 0
    ("last_sender", np.int8),  # likewise for any bytes, repeated ones and link trailers too
]
SIDE_FIELDS = [
    ("sent", np.int16),  # bytes after the transport header, counted up to OPENING_BYTES
    ("encrypted", np.bool_),
    ("kept_whole", np.bool_),  # whether its latest bytes were all kept, so that the next ones follow on
    ("turn", np.int16),  # its latest, counted up to just past MAX_TURNS
    ("position", np.int64),  # the next sequence number, counted on past 2**32; 0 before the first
]

SEGMENT = np.dtype(
    [
        ("position", np.int64),
        ("slot", np.int32),  # its flow's place in the meter
        ("at", np.int32),
        ("kept", np.int16),
        ("turn", np.int16),
        ("side", np.int8),
    ],
    align=True,
)


class Segments(NamedTuple):
    """The kept bytes of all open flows, in the order in which they came."""

    records: np.ndarray  # SEGMENT
    data: np.ndarray  # uint8
    used: np.ndarray  # int64 [2]: of each of those


@checked_part
def is_full(segments: Segments) -> bool:
    return segments.used[0] == len(segments.records) or segments.used[1] + MAX_KEPT > len(segments.data)


@checked_part
def is_naming(packet: Any) -> bool:
    """Whether it is a datagram of DNS, DHCP, NetBIOS or Kerberos."""
    return packet.protocol == UDP and (packet.src_port in _NAMING_PORTS or packet.dst_port in _NAMING_PORTS)


@checked_part
def readable_end(frame: np.ndarray, packet: Any, flow: Any, side: Any, direction: int) -> int:
    """How far into its frame the packet's payload may be read. Call it once for each packet."""
    limit = OTHER_BYTES
    if packet.protocol == TCP:
        limit = _stream_limit(frame[packet.payload_at :], packet, flow, side, direction)
    elif packet.protocol == UDP:
        if is_naming(packet):
            limit = TURN_BYTES
        if packet.src_port == _QUIC_PORT or packet.dst_port == _QUIC_PORT:
            limit = CIPHERTEXT_BYTES
    return min(packet.ip_end, packet.payload_at + limit)


@checked_part
def _stream_limit(rest: np.ndarray, packet: Any, flow: Any, side: Any, direction: int) -> int:
    """Bytes are counted as a tool that cuts captures sees them: repeats and link trailers included."""
    if packet.flags & SYN:
        side.sent, side.encrypted = 0, False
    size = np.int64(packet.wire) - packet.payload_at
    if size <= _MAX_PADDING and _is_zeros(rest):
        return size
    left, answers = OPENING_BYTES - side.sent, flow.last_sender != 1 + direction
    side.sent, flow.last_sender = min(side.sent + size, OPENING_BYTES), 1 + direction
    if len(rest) >= 3 and be16(rest, 0) == _APPLICATION_DATA and 1 <= u8(rest, 2) <= 3:
        side.encrypted = True
    return CIPHERTEXT_BYTES if side.encrypted else max(left, TURN_BYTES if answers else OTHER_BYTES)


@checked_part
def _is_zeros(data: np.ndarray) -> bool:
    seen = 0
    for at in range(len(data)):
        seen |= u8(data, at)
    return seen == 0


@checked_part
def keep_segment(
    payload: np.ndarray, packet: Any, flow: Any, side: Any, direction: int, slot: int, segments: Segments
) -> None:
    """Count the packet's turn, and keep its payload if that adds to the opening."""
    size = packet.ip_at + packet.size - packet.payload_at
    position = side.position
    if packet.protocol == TCP:
        position = _unwrapped(np.int64(packet.sequence) + (packet.flags & SYN != 0), side.position)
        if size == 1 and position == side.position - 1:  # a keep-alive, whose byte means nothing
            return
    is_new, follows_on = position + size > side.position, side.kept_whole and position == side.position
    begins_turn = is_new and flow.speaker != 1 + direction
    if begins_turn:
        flow.turns, flow.speaker = min(flow.turns + 1, 1 << 30), 1 + direction
        side.turn = min(flow.turns, MAX_TURNS + 1)

    turn = side.turn
    if packet.protocol != TCP:
        wanted, turn = flow.segments < MAX_DATAGRAMS, flow.segments
    elif side.encrypted:
        wanted = begins_turn and turn <= MAX_ENCRYPTED_TURNS
    else:
        in_opening = len(payload) > TURN_BYTES or side.sent < OPENING_BYTES
        wanted = (in_opening or begins_turn or follows_on) and turn <= MAX_TURNS
    wanted = wanted and flow.segments < MAX_SEGMENTS
    if is_new and (wanted or packet.protocol == TCP):
        side.position, side.kept_whole = position + size, wanted and len(payload) == size
    if wanted:
        record = segments.records[segments.used[0]]
        record.position, record.slot, record.side, record.turn = position, slot, direction, turn
        record.at, record.kept = segments.used[1], len(payload)
        segments.used[0] += 1
        segments.used[1] += copy_bytes(segments.data[record.at :], payload)
        flow.segments += 1


@checked_part
def _unwrapped(sequence: int, near: int) -> int:
    """The position nearest to `near` that has this sequence number."""
    if not near:
        return sequence + _WRAP
    return near + (sequence - near + _WRAP // 2) % _WRAP - _WRAP // 2
