"""Inputs as streams of bytes: files, folders and stdin, compressed or not."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from flowguard.errors import InputError
from flowguard.readers.inputs import InputReport, Progress
from flowguard.runtime.files import writing

HEAD_BYTES = 1 << 16
STDIN = "-"


@dataclass(frozen=True)
class Source:
    index: int  # the value of its flows' `input` column
    report: InputReport  # readers fill it in
    head: bytes  # up to 64 KiB of its decompressed start; empty if report.error is set
    size: int  # bytes on disk
    file: Path  # where those bytes are: for stdin or a pipe, a temporary copy
    in_folder: bool = False  # found in a folder, not named by the user

    @contextmanager
    def open(self, progress: Progress | None = None) -> Iterator[BinaryIO]:
        """The decompressed bytes, from the start. May be called again, for stdin too.

        Damaged compression ends the stream early, like a cut file, and marks the report partial.
        """
        try:
            file = self.file.open("rb", buffering=0)
        except OSError as error:
            raise InputError(f"cannot be opened: {error.strerror}") from error
        # _Counted has no name, so xopen goes by the content and not by a suffix.
        with file, xopen(io.BufferedReader(_Counted(file, progress)), "rb", threads=0) as stream:
            yield io.BufferedReader(_UntilDamage(stream, file, self.report))


class _Counted(io.RawIOBase):
    def __init__(self, file: io.FileIO, progress: Progress | None) -> None:
        self._file, self._progress = file, progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer) or 0
        if self._progress:
            self._progress(count)
        return count


class _UntilDamage(io.RawIOBase):
    def __init__(self, stream: Any, file: io.FileIO, report: InputReport) -> None:
        self._stream, self._file, self._report = stream, file, report
        self._delivered, self._damaged = 0, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = int(self._stream.readinto1(buffer))
        except Exception as error:  # each decompressor has error classes of its own
            self._stream = io.BytesIO() if self._damaged else self._remainder(error)
            return self.readinto(buffer)
        self._delivered += count
        return count

    def _remainder(self, error: Exception) -> Any:
        """The fast gzip reader drops all of a read that meets damage. The standard one keeps it."""
        self._damaged = self._report.partial = True
        self._report.notice(f"read only as far as the damage in the file: {error}")
        with suppress(OSError, EOFError, zlib.error):
            self._file.seek(0)
            again = gzip.GzipFile(fileobj=self._file)
            again.seek(self._delivered)
            return again
        return io.BytesIO()


@contextmanager
def open_sources(paths: Sequence[str]) -> Iterator[list[Source]]:
    """One source per file, folders expanded. One that cannot be opened has its report's error set."""
    with ExitStack() as copies:
        sources = []
        for index, (path, in_folder) in enumerate(_distinct_files(paths)):
            source = Source(index, InputReport(path), b"", 0, Path(path), in_folder)
            try:
                source = _peek(source, copies)
            except OSError as error:
                source.report.error = f"cannot be opened: {error.strerror}"
            except InputError as error:
                source.report.error = str(error)
            sources.append(source)
        yield sources


def _distinct_files(paths: Sequence[str]) -> list[tuple[str, bool]]:
    """A file that is reached twice (named and in a folder, or through a link) is read once."""
    found: dict[str, tuple[str, bool]] = {}
    for given in map(os.fspath, paths):
        inside = list(_walk(given)) if given != STDIN else []
        for path in inside or [given]:
            found.setdefault(os.path.realpath(path), (path, bool(inside)))
    return list(found.values())


def _walk(folder: str) -> Iterator[str]:
    """Files in name order, without hidden ones. A folder that cannot be listed stands for itself."""
    unlisted: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unlisted.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = os.path.join(parent, name)  # noqa: PTH118 - Path would respell what the user typed
            if not name.startswith(".") and (Path(path).is_file() or not Path(path).exists()):
                yield path
    yield from (error.filename for error in unlisted if error.filename != folder)


def _peek(source: Source, copies: ExitStack) -> Source:
    file = source.file
    if source.report.path == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped to standard input")
        file = _copy(sys.stdin.buffer, copies)
    elif file.is_dir():
        next(file.iterdir(), None)  # raises if the folder may not be listed
        raise InputError("the folder holds no files")
    elif not file.is_file():
        with file.open("rb") as pipe:
            file = _copy(pipe, copies)
    source = replace(source, file=file, size=file.stat().st_size)
    with source.open() as stream:
        head = stream.read(HEAD_BYTES)
    if not head:
        raise InputError("the file is damaged at its start" if source.report.partial else "the file is empty")
    return replace(source, head=head)


def _copy(stream: BinaryIO, copies: ExitStack) -> Path:
    with writing("a temporary copy of the piped input"):
        copy = copies.enter_context(tempfile.NamedTemporaryFile(prefix="flowguard-"))  # noqa: SIM115
        shutil.copyfileobj(stream, copy, 1 << 20)
        copy.flush()
    return Path(copy.name)
