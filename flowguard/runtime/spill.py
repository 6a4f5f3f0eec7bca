"""Tables kept for later passes: in memory while they are few, then in a temporary file."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from flowguard.errors import OutputError

MEMORY_LIMIT = 32 << 20  # bytes held before tables go to disk
BATCH_ROWS = 1 << 17


class Spool:
    """The file has no name, so it goes away however the process ends."""

    def __init__(self) -> None:
        self._parts: list[pa.Table | tuple[int, int]] = []  # a table, or its offset and size in the file
        self._held = 0
        self._file: IO[bytes] | None = None

    def append(self, table: pa.Table) -> None:
        self._held += table.nbytes  # all or none of it stays, as one slice would keep the whole in memory
        for offset in range(0, len(table), BATCH_ROWS):
            part = table.slice(offset, BATCH_ROWS)
            self._parts.append(part if self._held <= MEMORY_LIMIT else self._write(part))

    def __iter__(self) -> Iterator[pa.Table]:
        """The rows in order, cut at the same places however they were appended."""
        waiting: list[pa.Table] = []
        rows = 0
        for part in self._parts:
            waiting.append(self._read(*part) if isinstance(part, tuple) else part)
            rows += len(waiting[-1])
            if rows >= BATCH_ROWS:
                joined = pa.concat_tables(waiting)
                yield joined.slice(0, BATCH_ROWS).combine_chunks()
                waiting, rows = [joined.slice(BATCH_ROWS)], rows - BATCH_ROWS
        if rows:
            yield pa.concat_tables(waiting).combine_chunks()

    def _write(self, table: pa.Table) -> tuple[int, int]:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="flowguard-", buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, os.SEEK_END)
            rest = memoryview(sink.getvalue())
            size = len(rest)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise OutputError(
                f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}; "
                "free some space, or set TMPDIR to another folder"
            ) from error
        return offset, size

    def _read(self, offset: int, size: int) -> pa.Table:
        assert self._file is not None
        self._file.seek(offset)
        return pa.ipc.open_stream(self._file.read(size)).read_all()
