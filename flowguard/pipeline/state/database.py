"""The state's one file: named tables and notes in SQLite, which also gives the lock and the atomic write."""

import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import pyarrow as pa

from flowguard.errors import StateError, UsageError
from flowguard.runtime.files import writing
from flowguard.runtime.spill import BATCH_ROWS, table_from_bytes, table_to_bytes

FILE_NAME = "state.sqlite"
FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"flgd")
PATIENCE = 900  # seconds to wait for another run
_POLL = 0.2  # seconds; SQLite's own waiting cannot be interrupted
_CREATE = "CREATE TABLE parts (name TEXT, number INT, checksum INT, content BLOB, UNIQUE (name, number))"

Note = TypeVar("Note")


class Database:
    """Nothing that is written counts until `commit`."""

    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self._connection, self._folder = connection, folder

    def table(self, name: str) -> pa.Table:
        return pa.concat_tables(map(_unpacked, self._parts(name)))

    def write_table(self, name: str, table: pa.Table) -> None:
        firsts = range(0, max(len(table), 1), BATCH_ROWS)
        self._write(name, (_packed(table.slice(at, BATCH_ROWS)) for at in firsts))

    def note(self, name: str, kind: type[Note]) -> Note:
        """The empty `kind`, in a state that has never been committed."""
        if not self.names(name) and not self._value("PRAGMA user_version"):
            return kind()
        return msgspec.json.decode(self._parts(name)[0], type=kind)

    def write_note(self, name: str, note: object) -> None:
        self._write(name, iter([msgspec.json.encode(note)]))

    def names(self, prefix: str) -> list[str]:
        found = self._connection.execute("SELECT DISTINCT name FROM parts WHERE name GLOB ?", [f"{prefix}*"])
        return [name for (name,) in found]

    def size(self, prefix: str) -> int:
        return self._value("SELECT total(length(content)) FROM parts WHERE name GLOB ?", f"{prefix}*")

    def delete(self, prefix: str) -> None:
        self._connection.execute("DELETE FROM parts WHERE name GLOB ?", [f"{prefix}*"])

    def commit(self) -> None:
        self._connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._connection.execute("COMMIT")

    def prepare(self) -> None:
        """Raises StateError unless it is new, or of this format."""
        version, application = self._value("PRAGMA user_version"), self._value("PRAGMA application_id")
        if not self._value("SELECT count(*) FROM sqlite_master"):
            self._connection.execute(_CREATE)
        elif application != APPLICATION_ID:
            raise _damaged(self._folder, "it is another program's database")
        elif version != FORMAT_VERSION:
            raise StateError(
                f"the state in {self._folder} has format {version}, and this flowguard reads format "
                f"{FORMAT_VERSION}; use the version that wrote it, or another folder"
            )

    def _value(self, query: str, *parameters: str) -> int:
        return int(self._connection.execute(query, parameters).fetchone()[0])

    def _parts(self, name: str) -> list[bytes]:
        query = "SELECT checksum, content FROM parts WHERE name = ? ORDER BY number"
        parts = self._connection.execute(query, [name]).fetchall()
        if not parts or any(not isinstance(one, bytes) or zlib.crc32(one) != sum_ for sum_, one in parts):
            raise _damaged(self._folder, f"its part {name} is missing or altered")
        return [content for _, content in parts]

    def _write(self, name: str, parts: Iterator[bytes]) -> None:
        self._connection.execute("DELETE FROM parts WHERE name = ?", [name])
        rows = ((name, number, zlib.crc32(part), part) for number, part in enumerate(parts))
        self._connection.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", rows)


@contextmanager
def open_database(folder: Path, notice: Callable[[str], None]) -> Iterator[Database]:
    """For this run alone: another waits until it is over."""
    file = folder / FILE_NAME
    with writing(f"the state in {folder}"):
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--state takes a folder, and {folder} is a file")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not file.exists():  # closing an older file would release this process's locks on it
            file.touch(0o600)
        file.chmod(0o600)  # a copy may have lost that. SQLite gives its journal the same.
    try:
        with closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as connection:
            _lock(connection, folder, notice)
            database = Database(connection, folder)
            database.prepare()
            yield database
    except sqlite3.Error as error:
        is_intact = isinstance(error, sqlite3.OperationalError) and error.sqlite_errorname != "SQLITE_ERROR"
        if is_intact:  # a full disk, say
            raise StateError(f"cannot use the state in {folder}: {error}") from error
        raise _damaged(folder, str(error)) from error


def _packed(table: pa.Table) -> bytes:
    """As a whole. Arrow would compress each column by itself, and many small ones are slow to read."""
    return bytes(pa.compress(table_to_bytes(table, None), "zstd", asbytes=True))


def _unpacked(content: bytes) -> pa.Table:
    return table_from_bytes(pa.input_stream(pa.py_buffer(content), "zstd").read_buffer())


def _lock(connection: sqlite3.Connection, folder: Path, notice: Callable[[str], None]) -> None:
    deadline, has_told = time.monotonic() + PATIENCE, False
    while True:
        try:
            connection.execute("PRAGMA auto_vacuum = FULL")  # so that the file shrinks again
            connection.execute("BEGIN EXCLUSIVE")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() >= deadline:
            raise StateError(f"another run is still using the state in {folder}; nothing was read")
        if not has_told:
            notice(f"waiting for another run that is using the state in {folder}")
        has_told = True
        time.sleep(_POLL)


def _damaged(folder: Path, why: str) -> StateError:
    return StateError(
        f"the state in {folder} is damaged ({why}); delete {folder / FILE_NAME} to read everything again"
    )
