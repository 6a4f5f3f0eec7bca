"""Compiled walks over the packet records of pcap and pcapng. The rare headers are left to the caller."""

from typing import Any

import numpy as np

from flowguard.readers.capture.packets import BAD_TIME, NANOSECONDS, USED
from flowguard.readers.capture.signatures import PCAP_MAGICS, SECTION_BLOCK
from flowguard.runtime.compiling import brief_kernel, checked_part
from flowguard.runtime.words import be16, be32, le16, le32, u8

MAX_RECORD = 16 << 20  # bytes in a pcap record or a pcapng block
LAST_SECOND = 2**63 // NANOSECONDS - 1  # in the year 2262

_BINARY_MICROSECONDS = 1 << 20

# Why a walk stopped.
NEED_BYTES, PACKETS_FULL, AT_HEADER, DAMAGED, TOO_LARGE = range(5)

INTERFACE = np.dtype(
    [("link", np.int64), ("snap_length", np.int64), ("ticks_per_second", np.uint64), ("offset", np.int64)]
)

INTERFACE_BLOCK, OBSOLETE_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, ENHANCED_PACKET_BLOCK = 1, 2, 3, 6


@checked_part
def _word(data: np.ndarray, at: int, big: bool) -> int:
    return be32(data, at) if big else le32(data, at)


@checked_part
def _is_pcap_header(data: np.ndarray, at: int) -> bool:
    """Whether another file begins here, as after `cat a.pcap b.pcap`."""
    if u8(data, at + 4) + u8(data, at + 5) != 2:  # the major version, in either byte order
        return False
    return be32(data, at) in PCAP_MAGICS or le32(data, at) in PCAP_MAGICS


@checked_part
def _fill_record(packet: Any, link: int, at: int, captured: int, wire: int, time: int) -> None:
    packet.status = USED if time >= 0 else BAD_TIME
    packet.link = link
    packet.place = 0
    packet.at = at
    packet.captured = captured
    packet.wire = max(wire, captured)
    packet.time = time


@brief_kernel
def walk_pcap(
    data: np.ndarray, at: int, big: bool, header: int, link: int, tick: int, packets: np.ndarray
) -> tuple[int, int, int]:
    """Fill in the records from `at` on, and give their count, their end and why that is. `tick` is in ns."""
    for count in range(len(packets)):
        if at + header > len(data):
            return count, at, NEED_BYTES
        if _is_pcap_header(data, at):
            return count, at, AT_HEADER
        captured, wire = _word(data, at + 8, big), _word(data, at + 12, big)
        time = _word(data, at, big) * NANOSECONDS + _word(data, at + 4, big) * tick
        if captured > MAX_RECORD:
            return count, at, TOO_LARGE
        if time == 0 and captured == 0 and wire == 0:  # the zeros that a crash leaves at a file's end
            return count, at, DAMAGED
        if at + header + captured > len(data):
            return count, at, NEED_BYTES
        _fill_record(packets[count], link, at + header, captured, wire, time)
        at += header + captured
    return len(packets), at, PACKETS_FULL


@checked_part
def _block_time(data: np.ndarray, at: int, big: bool, interface: Any) -> int:
    """A packet block's time in nanoseconds, or -1 if that cannot be."""
    ticks = np.uint64(_word(data, at + 12, big)) << np.uint64(32) | np.uint64(_word(data, at + 16, big))
    seconds = ticks // interface.ticks_per_second
    if not 0 <= np.float64(seconds) + interface.offset < LAST_SECOND:
        return -1
    fraction = (ticks - seconds * interface.ticks_per_second) * (NANOSECONDS / interface.ticks_per_second)
    if interface.ticks_per_second == _BINARY_MICROSECONDS:  # they stand for the nearest decimal ones
        fraction = np.rint(fraction / 1000) * 1000
    return (np.int64(seconds) + interface.offset) * NANOSECONDS + np.int64(fraction)


@brief_kernel
def walk_pcapng(
    data: np.ndarray, at: int, big: bool, interfaces: np.ndarray, time: int, packets: np.ndarray
) -> tuple[int, int, int]:
    """As `walk_pcap`. Simple packet blocks have no time: they take the one before, at first `time`."""
    count = 0
    while count < len(packets):
        if at + 12 > len(data):
            return count, at, NEED_BYTES
        kind, size = _word(data, at, big), _word(data, at + 4, big)
        if kind == SECTION_BLOCK:
            return count, at, AT_HEADER
        if size > MAX_RECORD:
            return count, at, TOO_LARGE
        if size < 12:
            return count, at, DAMAGED
        if at + size > len(data):
            return count, at, NEED_BYTES
        if _word(data, at + size - 4, big) != size:
            return count, at, DAMAGED
        if kind == INTERFACE_BLOCK:
            return count, at, AT_HEADER
        if kind in (ENHANCED_PACKET_BLOCK, OBSOLETE_PACKET_BLOCK):
            if size < 32:
                return count, at, DAMAGED
            number = _word(data, at + 8, big)
            if kind == OBSOLETE_PACKET_BLOCK:
                number = be16(data, at + 8) if big else le16(data, at + 8)
            captured = _word(data, at + 20, big)
            if number >= len(interfaces) or captured > size - 32:
                return count, at, DAMAGED
            time = _block_time(data, at, big, interfaces[number])
            _fill_record(
                packets[count], interfaces[number].link, at + 28, captured, _word(data, at + 24, big), time
            )
            packets[count].place = number
            count += 1
        elif kind == SIMPLE_PACKET_BLOCK:
            if size < 16 or len(interfaces) == 0:
                return count, at, DAMAGED
            wire = _word(data, at + 8, big)
            captured = min(wire, size - 16, interfaces[0].snap_length)
            _fill_record(packets[count], interfaces[0].link, at + 12, captured, wire, max(time, 0))
            count += 1
        at += size
    return count, at, PACKETS_FULL
