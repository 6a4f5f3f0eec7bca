"""The members of a tar archive, compressed or not, found in one pass."""

import tarfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from flowguard.errors import InputError
from flowguard.readers.archives.members import CHUNK_BYTES, Allowance, Member, Opener, chunks_of, unreadable
from flowguard.readers.archives.resuming import Cursor, open_cursor

MAX_HEADER = 1 << 16  # bytes of a long name, or of a member's attributes
_DAMAGED = "the archive is damaged"


def tar_members(opener: Opener, is_compressed: bool, allowance: Allowance) -> Iterator[Member]:
    """Raises InputError, after the members that came before, where the archive is cut or damaged."""
    with closing(open_cursor(opener, is_compressed, allowance.memory)) as cursor:
        headers: Any = _Headers(cursor, allowance)
        try:
            with tarfile.TarFile(fileobj=headers, errors="backslashreplace") as archive:
                for entry in archive:
                    allowance.count(1, max(entry.size, 0))
                    if entry.issparse():
                        yield unreadable(entry.name, "it is stored as a sparse file: unpack it")
                    elif entry.isfile() and entry.size >= 0:  # a link's target is a member too, or absent
                        yield Member(entry.name, entry.size, cursor.remember(entry.size), entry.mtime)
        except (tarfile.TarError, ValueError, IndexError, OverflowError, OSError, RecursionError) as error:
            raise InputError(_DAMAGED) from error
        headers.check_end()


class _Headers:
    """What `tarfile` reads from. It believes any size, and takes a damaged header for the end."""

    def __init__(self, cursor: Cursor, allowance: Allowance) -> None:
        self._cursor, self._allowance, self._latest = cursor, allowance, b""

    def tell(self) -> int:
        return self._cursor.position

    def seek(self, position: int) -> None:
        if position < self._cursor.position:
            raise InputError(_DAMAGED)
        self._cursor.skip_to(position)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_HEADER:
            raise InputError(f"{_DAMAGED}, or has a header over the limit of {MAX_HEADER >> 10} KiB")
        self._allowance.count(0, size)
        self._latest = b"".join(chunks_of(self._cursor.read, size))
        return self._latest

    def check_end(self) -> None:
        """Only zeros may follow the last member. Reading them also tests the compression's checksum."""
        chunk = self._latest
        while chunk:
            if chunk.strip(b"\0"):
                raise InputError(f"{_DAMAGED}, or goes on past its end")
            self._allowance.count(0, len(chunk))
            chunk = self._cursor.read(CHUNK_BYTES)
