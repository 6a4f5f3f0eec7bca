"""Reading a tar archive again from a member's start, which costs more the less its compression helps."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from xopen import xopen

from flowguard.errors import InputError
from flowguard.readers.archives.members import (
    CHUNK_BYTES,
    Chunks,
    Memory,
    Opener,
    PastLimitError,
    chunks_of,
)

MAX_REREADING, ANY_REREADING = 16, 4 << 30  # times the archive's content, once past so many bytes
_GZIP_MAGIC, _GZIP_FORMAT = b"\x1f\x8b", 16 + zlib.MAX_WBITS
_BOOKMARK_SPACING = 1 << 18  # each takes about 40 kB
_NEAR_START = 1 << 20


class Cursor(ABC):
    """Moves forward through the archive's decompressed bytes."""

    def __init__(self, opener: Opener) -> None:
        self._opener, self._open = opener, ExitStack()
        self._file = self._open.enter_context(opener())
        self.position = 0

    def close(self) -> None:
        self._open.close()

    def read(self, size: int) -> bytes:
        """At most `size` bytes, and none only at the end."""
        try:
            chunk = self._read(size)
        except Exception as error:  # each decompressor has error classes of its own
            raise InputError(f"the archive is damaged: {error}") from error
        self.position += len(chunk)
        return chunk

    def skip_to(self, position: int) -> None:
        for _ in chunks_of(self.read, position - self.position):
            pass

    @abstractmethod
    def _read(self, size: int) -> bytes: ...

    @abstractmethod
    def remember(self, length: int) -> Callable[[], Chunks]:
        """A way to read the next `length` bytes later. The cursor may move on through them."""


def open_cursor(opener: Opener, is_compressed: bool, memory: Memory) -> Cursor:
    if not is_compressed:
        return _Plain(opener)
    with opener() as file:
        is_gzip = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return _Gzip(opener) if is_gzip else _Solid(opener, memory)


def _stretch(start: Callable[[], Cursor], position: int, length: int) -> Chunks:
    with closing(start()) as cursor:
        cursor.skip_to(position)
        yield from chunks_of(cursor.read, length)


class _Plain(Cursor):
    def _read(self, size: int) -> bytes:
        return self._file.read(size)

    def skip_to(self, position: int) -> None:
        self.position = self._file.seek(position)

    def remember(self, length: int) -> Callable[[], Chunks]:
        return partial(_stretch, partial(_Plain, self._opener), self.position, length)


@dataclass(frozen=True)
class _Bookmark:
    position: int
    file_position: int
    decompressor: Any


class _Gzip(Cursor):
    """zlib can copy its state, and go on from the copy."""

    def __init__(self, opener: Opener, start: _Bookmark | None = None) -> None:
        super().__init__(opener)
        self._bookmark = start or _Bookmark(0, 0, zlib.decompressobj(_GZIP_FORMAT))
        self.position, self._decompressor = self._bookmark.position, self._bookmark.decompressor.copy()
        self._file.seek(self._bookmark.file_position)
        self._unread = b""

    def _read(self, size: int) -> bytes:
        while True:
            packed = self._unread or self._file.read(CHUNK_BYTES // 4)
            if self._decompressor.eof:  # padding may follow, or more gzip data
                if not packed:
                    return b""
                self._unread = packed.lstrip(b"\0")
                if self._unread:
                    self._decompressor = zlib.decompressobj(_GZIP_FORMAT)
                continue
            chunk = self._decompressor.decompress(packed, size)
            ended = self._decompressor.eof
            self._unread = self._decompressor.unused_data if ended else self._decompressor.unconsumed_tail
            if chunk or not packed:
                return bytes(chunk)

    def remember(self, length: int) -> Callable[[], Chunks]:
        if self.position - self._bookmark.position >= _BOOKMARK_SPACING:
            file_position = self._file.tell() - len(self._unread)
            self._bookmark = _Bookmark(self.position, file_position, self._decompressor.copy())
        return partial(_stretch, partial(_Gzip, self._opener, self._bookmark), self.position, length)


class _Solid(Cursor):
    """xz, zstd and bzip2 can start only at the start. So members are kept, compressed, while they fit."""

    def __init__(self, opener: Opener, memory: Memory) -> None:
        super().__init__(opener)
        self._stream = self._open.enter_context(xopen(self._file, "rb", threads=0))
        self._memory, self._reread = memory, 0

    def _read(self, size: int) -> bytes:
        return bytes(self._stream.read1(size))  # type: ignore[attr-defined]

    def remember(self, length: int) -> Callable[[], Chunks]:
        position = self.position
        if position > _NEAR_START or length < _NEAR_START:
            with suppress(InputError):  # damage is reported when the member is read
                if (kept := self._keep(length)) is not None:
                    return partial(_unpacked, kept)
        self._reread += position
        if self._reread > max(MAX_REREADING * position, ANY_REREADING):
            raise PastLimitError(
                f"the archive would have to be decompressed more than the limit of {MAX_REREADING} times: "
                "unpack it, or give it as a zip, a plain tar or a tar.gz"
            )
        return partial(_stretch, partial(_Solid, self._opener, self._memory), position, length)

    def _keep(self, length: int) -> list[tuple[bytes, int]] | None:
        kept: list[tuple[bytes, int]] = []
        size = 0
        for chunk in chunks_of(self.read, length):
            kept.append((pa.compress(chunk, "zstd", asbytes=True), len(chunk)))
            size += len(kept[-1][0])
            if size > self._memory.left:
                return None
        self._memory.take(size)
        return kept


def _unpacked(kept: list[tuple[bytes, int]]) -> Chunks:
    for packed, size in kept:
        yield pa.decompress(packed, size, "zstd", asbytes=True)
