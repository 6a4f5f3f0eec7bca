"""A file in an archive, and the limits on what archives may hold."""

import io
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from flowguard.errors import InputError

MAX_DEPTH = 3  # archives within each other
MAX_ENTRIES = 10_000  # files, folders and links, at all depths
MAX_EXPANSION, ANY_EXPANSION = 500, 256 << 20  # times its size on disk, once past so many bytes
MAX_HELD = 256 << 20  # bytes that all of a run's archives keep in memory
CHUNK_BYTES = 1 << 16

Chunks = Generator[bytes, None, None]
Opener = Callable[[], BinaryIO]  # gives a file of its own each time, in which one can seek


class PastLimitError(InputError):
    """The whole archive is refused."""


@dataclass(frozen=True)
class Member:
    name: str
    length: int
    chunks: Callable[[], Chunks]  # its bytes, from the start. Raises InputError where they are damaged.
    changed: float = 0  # seconds since 1970

    def open(self) -> io.RawIOBase:
        return ChunkStream(self.chunks())


@dataclass
class Memory:
    left: int = MAX_HELD

    def take(self, size: int) -> bool:
        fits = size <= self.left
        self.left -= size * fits
        return fits


class Allowance:
    """What one archive on disk may hold, together with the archives inside it."""

    def __init__(self, size: int, memory: Memory) -> None:
        self.most = max(MAX_EXPANSION * size, ANY_EXPANSION)
        self.memory = memory
        self._entries = self._bytes = 0

    def count(self, entries: int, size: int) -> None:
        self._entries += entries
        self._bytes += size
        if self._entries > MAX_ENTRIES:
            raise PastLimitError(f"the archive has more than the limit of {MAX_ENTRIES:,} members")
        if self._bytes > self.most:
            raise PastLimitError(f"the archive expands past the limit of {MAX_EXPANSION} times its size")


class ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(filter(None, self._chunks), b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def close(self) -> None:
        self._chunks.close()
        super().close()


def chunks_of(read: Callable[[int], bytes], length: int) -> Iterator[bytes]:
    """Exactly `length` bytes, or as many as there are and then an InputError."""
    while length:
        chunk = read(min(length, CHUNK_BYTES))
        if not chunk:
            raise InputError("the archive is cut short")
        length -= len(chunk)
        yield chunk


def unreadable(name: str, reason: str) -> Member:
    """Stands for what could not be read, so that it gets a report."""

    def refuse() -> Chunks:
        raise InputError(reason)

    return Member(name, 0, refuse)
