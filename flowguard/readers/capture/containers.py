"""pcap and pcapng streams, read in blocks into one reused buffer."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowguard.errors import InputError
from flowguard.readers.capture.packets import NANOSECONDS, PACKET
from flowguard.readers.capture.records import (
    AT_HEADER,
    DAMAGED,
    INTERFACE,
    MAX_RECORD,
    NEED_BYTES,
    PACKETS_FULL,
    TOO_LARGE,
    walk_pcap,
    walk_pcapng,
)
from flowguard.readers.capture.signatures import (
    MODIFIED_MAGIC,
    NANOSECOND_MAGIC,
    SECTION_BLOCK,
    container_format,
    is_big_endian,
)

BLOCK_BYTES = 1 << 21
BLOCK_PACKETS = 1 << 14
MAX_INTERFACES = 1 << 12  # in one pcapng section

_END_OF_OPTIONS, _RESOLUTION_OPTION, _OFFSET_OPTION = 0, 9, 14

_PROBLEMS = {
    NEED_BYTES: "the file ends in the middle of a record",
    DAMAGED: "damaged record",
    TOO_LARGE: f"damaged record, or one over the limit of {MAX_RECORD >> 20} MiB",
}


class Pcap:
    def __init__(self) -> None:
        self.layout: tuple[bool, int, int, int] | None = None

    def walk(self, data: np.ndarray, at: int, packets: np.ndarray) -> tuple[int, int, int]:
        return walk_pcap(data, at, *self.layout, packets) if self.layout else (0, at, AT_HEADER)

    def read_header(self, data: memoryview) -> int:
        """The size of the header with which `data` begins, or 0 if more is needed."""
        if len(data) < 24:
            return 0
        big = is_big_endian(data)
        magic, link = struct.unpack_from(">I16xI" if big else "<I16xI", data)
        record_header = 24 if magic == MODIFIED_MAGIC else 16
        tick = 1 if magic == NANOSECOND_MAGIC else NANOSECONDS // 1_000_000
        self.layout = (big, record_header, link & 0xFFFF, tick)  # the upper bits describe the checksum
        return 24


class Pcapng:
    def __init__(self) -> None:
        self.order = "<"
        self.interfaces = np.empty(MAX_INTERFACES, INTERFACE)
        self.declared = 0
        self.time = 0

    def walk(self, data: np.ndarray, at: int, packets: np.ndarray) -> tuple[int, int, int]:
        interfaces = self.interfaces[: self.declared]
        count, at, stop = walk_pcapng(data, at, self.order == ">", interfaces, self.time, packets)
        if count:
            self.time = int(packets["time"][count - 1])
        return count, at, stop

    def read_header(self, data: memoryview) -> int:
        """The size of the section or interface block with which `data` begins, or 0 if more is needed."""
        kind, size = struct.unpack_from(self.order + "II", data)
        if kind != SECTION_BLOCK:
            self._add_interface(data[8 : size - 4])
            return size
        self.order = ">" if is_big_endian(data) else "<"
        (size,) = struct.unpack_from(self.order + "4xI", data)
        if container_format(data) != "pcapng" or not 28 <= size <= MAX_RECORD:
            raise InputError("damaged section header")
        self.declared = 0
        return size if size <= len(data) else 0

    def _add_interface(self, body: memoryview) -> None:
        if self.declared == MAX_INTERFACES:
            raise InputError(f"a section has more than the limit of {MAX_INTERFACES:,} interfaces")
        try:
            link, snap_length = struct.unpack_from(self.order + "H2xI", body)
            options = dict(self._options(body[8:]))
            (resolution,) = struct.unpack_from("B", options.get(_RESOLUTION_OPTION, b"\6"))
            (offset,) = struct.unpack_from(self.order + "q", options.get(_OFFSET_OPTION, bytes(8)))
            ticks = (2 if resolution & 0x80 else 10) ** (resolution & 0x7F)
            self.interfaces[self.declared] = (link, snap_length or MAX_RECORD, ticks, offset)
        except (struct.error, OverflowError):
            raise InputError("damaged interface description") from None
        self.declared += 1

    def _options(self, data: memoryview) -> Iterator[tuple[int, memoryview]]:
        while len(data) >= 4:
            code, size = struct.unpack_from(self.order + "HH", data)
            if code == _END_OF_OPTIONS:
                return
            yield code, data[4 : 4 + size]
            data = data[4 + size + -size % 4 :]


@dataclass
class Walked:
    """How far a stream has been read, in bytes."""

    received: int = 0
    whole: int = 0  # where its last whole record ends
    block: tuple[int, int] = (0, 0)  # where the latest packets' records begin and end
    headers: list[tuple[int, int]] = field(default_factory=list)  # where each begins and ends


def read_frames(
    stream: Any, head: bytes, walked: Walked | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of bytes, each with the packets that lie in it. InputError if the rest is unreadable."""
    container = Pcapng() if container_format(head) == "pcapng" else Pcap()
    buffer = np.empty(2 * BLOCK_BYTES, np.uint8)
    packets = np.empty(BLOCK_PACKETS, PACKET)
    filled = passed = 0
    while received := stream.readinto(buffer.data[filled : filled + BLOCK_BYTES]):
        data = buffer[: filled + received]
        at, stop = 0, PACKETS_FULL
        while stop != NEED_BYTES:
            began = passed + at
            count, at, stop = container.walk(data, at, packets)
            if walked:
                walked.block = began, passed + at
                walked.received, walked.whole = passed + len(data), passed + at
            if count:
                yield data, packets[:count]
            if stop == AT_HEADER:
                size = container.read_header(data.data[at:])
                if walked and size:
                    walked.headers.append((passed + at, passed + at + size))
                at, stop = at + size, AT_HEADER if size else NEED_BYTES
            elif stop in (DAMAGED, TOO_LARGE):
                raise InputError(f"{_PROBLEMS[stop]} (at byte {passed + at:,})")
        filled, passed = len(data) - at, passed + at
        if filled + BLOCK_BYTES > len(buffer):
            buffer = np.empty(2 * len(buffer), np.uint8)
        buffer[:filled] = data[at:]
    if filled:
        raise InputError(f"{_PROBLEMS[NEED_BYTES]} (at byte {passed:,})")
