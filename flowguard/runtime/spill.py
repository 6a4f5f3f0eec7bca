"""Tables that do not fit in memory, kept in a temporary file."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from flowguard.errors import OutputError

MEMORY_LIMIT = 32 << 20  # bytes that a Spool holds before its tables go to disk
BATCH_ROWS = 1 << 17


def table_to_bytes(table: pa.Table, compression: str | None = "lz4") -> pa.Buffer:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def table_from_bytes(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


@dataclass(frozen=True, slots=True)
class Spilled:
    """Where a table lies in its SpillFile."""

    offset: int
    size: int
    rows: int


class SpillFile:
    """Any thread may use it. The file has no name, so it goes with this object, or with the process."""

    def __init__(self, compression: str | None = "lz4") -> None:
        self._compression = compression
        self._file: IO[bytes] | None = None  # made at the first write, as most scans need none
        self._lock = threading.Lock()

    def write(self, table: pa.Table) -> Spilled:
        content = memoryview(table_to_bytes(table, self._compression))
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="flowguard-", buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                place = Spilled(self._file.seek(0, os.SEEK_END), len(content), len(table))
                while content:  # an unbuffered file may take only part of a write
                    content = content[self._file.write(content) :]
        except OSError as error:
            raise OutputError(
                f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}; "
                "free some space, or set TMPDIR to another folder"
            ) from error
        return place

    def read(self, place: Spilled) -> pa.Table:
        assert self._file is not None
        with self._lock:
            self._file.seek(place.offset)
            content = self._file.read(place.size)
        return table_from_bytes(content)


class Spool:
    """Rows kept in order for later passes: in memory while they are few, then in a SpillFile."""

    def __init__(self) -> None:
        self._parts: list[pa.Table | Spilled] = []
        self._held = 0
        self._file = SpillFile()

    def append(self, table: pa.Table) -> None:
        self._held += table.nbytes  # all or none of it stays, as one slice would keep the whole in memory
        for offset in range(0, len(table), BATCH_ROWS):
            part = table.slice(offset, BATCH_ROWS)
            self._parts.append(part if self._held <= MEMORY_LIMIT else self._file.write(part))

    def __iter__(self) -> Iterator[pa.Table]:
        """The rows in order, cut at the same places however they were appended."""
        waiting: list[pa.Table] = []
        rows = 0
        for part in self._parts:
            waiting.append(self._file.read(part) if isinstance(part, Spilled) else part)
            rows += len(waiting[-1])
            if rows >= BATCH_ROWS:
                joined = pa.concat_tables(waiting)
                yield joined.slice(0, BATCH_ROWS).combine_chunks()
                waiting, rows = [joined.slice(BATCH_ROWS)], rows - BATCH_ROWS
        if rows:
            yield pa.concat_tables(waiting).combine_chunks()
