"""Inputs as streams of bytes: files, folders, archives and stdin, compressed or not."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from flowguard.errors import InputError
from flowguard.readers.archives.listing import LEFT_OUT, Listed, is_archive, list_archive
from flowguard.readers.archives.members import MAX_EXPANSION, Memory
from flowguard.readers.inputs import InputReport, Progress
from flowguard.readers.own_output import is_evidence, is_report
from flowguard.readers.stretches import Span, Stretch, StretchReader
from flowguard.runtime.files import temporary_copy, writing

HEAD_BYTES = 1 << 16
SHOWN_FILES = 3
STDIN = "-"
EMPTY = "the file is empty"
_EARLIEST_CHANGE = 1e9  # seconds since 1970. Tools that keep no times in an archive write 1970 or 1980.

BlockPlace = tuple[Span, int, int]  # a block's bytes, and its first and last time in ns


@dataclass(frozen=True)
class Source:
    index: int  # the value of its flows' `input` column
    report: InputReport  # readers fill it in
    head: bytes  # up to 64 KiB of its decompressed start; empty if report.error is set
    size: int  # bytes on disk
    file: Path  # where those bytes are: for stdin or a pipe, a temporary copy; for a member, its archive
    in_folder: bool = False  # found in a folder or an archive, not named by the user
    in_archive: Listed | None = None
    is_piped: bool = False  # from standard input
    stretch: Stretch | None = None  # if an earlier run has read a part of it, or it is still being written
    # Of a plain capture that has been read to its end. Copies of a source share it, for a further pass.
    blocks: list[BlockPlace] = field(default_factory=list, compare=False, repr=False)

    @property
    def is_plain(self) -> bool:
        """Whether it is neither compressed nor in an archive."""
        with suppress(OSError), self.file.open("rb") as file:  # if it has gone, `open` will say so
            return not self.in_archive and file.read(len(self.head)) == self.head
        return False

    @property
    def changed(self) -> float:
        """When it was last written, in seconds since 1970."""
        on_disk, packed = self.file.stat().st_mtime, self.in_archive.member.changed if self.in_archive else 0
        return packed if _EARLIEST_CHANGE < packed < on_disk else on_disk

    @contextmanager
    def open(self, progress: Progress | None = None) -> Iterator[BinaryIO]:
        """The decompressed bytes, from the start. May be called again, for stdin too.

        Damaged compression ends the stream early, like a cut file, and marks the report partial.
        """
        with ExitStack() as files:
            if self.stretch is None:
                yield self._decompressed(files, progress, self.report)
            elif self.stretch.is_plain:  # the old bytes need not be read
                chosen = StretchReader(self._stored(files), self.stretch)
                yield io.BufferedReader(_Counted(chosen, progress))
            else:  # a stretch that has an end stops short of any damage
                report = self.report if self.stretch.end is None else InputReport("")
                yield io.BufferedReader(
                    StretchReader(self._decompressed(files, progress, report), self.stretch)
                )

    def _decompressed(self, files: ExitStack, progress: Progress | None, report: InputReport) -> BinaryIO:
        stored = io.BufferedReader(_Counted(self._stored(files), self._scaled(progress)))
        # _Counted has no name, so xopen goes by the content and not by a suffix.
        stream = files.enter_context(xopen(stored, "rb", threads=0))
        most = self.in_archive.most if self.in_archive else sys.maxsize
        return io.BufferedReader(_UntilDamage(stream, partial(self._stored, files), report, most))

    def _stored(self, files: ExitStack) -> io.RawIOBase:
        try:
            if self.stretch and self.stretch.inode not in (None, self.file.stat().st_ino):
                raise self.stretch.changed()
            file = self.in_archive.member.open() if self.in_archive else self.file.open("rb", buffering=0)
        except OSError as error:
            raise InputError(f"cannot be opened: {error.strerror}") from error
        return files.enter_context(file)

    def _scaled(self, progress: Progress | None) -> Progress | None:
        """Progress is counted in bytes on disk."""
        if not progress or not self.in_archive:
            return progress
        share = self.size / max(self.in_archive.member.length, 1)
        return lambda count: progress(round(count * share))


class _Counted(io.RawIOBase):
    def __init__(self, file: io.RawIOBase, progress: Progress | None) -> None:
        self._file, self._progress = file, progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer) or 0
        if self._progress:
            self._progress(count)
        return count


class _UntilDamage(io.RawIOBase):
    def __init__(self, stream: Any, reopen: Callable[[], Any], report: InputReport, most: int) -> None:
        self._stream, self._reopen, self._report, self._most = stream, reopen, report, most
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
        if self._delivered > self._most:
            raise InputError(f"the archive expands past the limit of {MAX_EXPANSION} times its size")
        return count

    def _remainder(self, error: Exception) -> Any:
        """The fast gzip reader drops all of a read that meets damage. The standard one keeps it."""
        self._damaged = self._report.partial = True
        self._report.notice(f"read only as far as the damage in the file: {error}")
        with suppress(OSError, EOFError, zlib.error, InputError):
            again = gzip.GzipFile(fileobj=io.BufferedReader(self._reopen()))
            again.seek(self._delivered)
            return again
        return io.BytesIO()


@contextmanager
def open_sources(
    paths: Sequence[str],
    earlier_output: Path | None = None,
    notice: Callable[[str], None] | None = None,
    is_done: Callable[[str], bool] | None = None,
) -> Iterator[list[Source]]:
    """One source per file, folders and archives expanded. One that cannot be opened has its error set.

    In a folder, flowguard's own reports and evidence and the `earlier_output` are left out, with a `notice`.
    A file that `is_done` is not even opened.
    """
    with ExitStack() as copies:
        sources: list[Source] = []
        ignored = []
        memory = Memory()
        found = [
            source
            for path, in_folder in distinct_files(paths).items()
            if not (is_done and is_done(path))
            for source in _expanded(
                Source(0, InputReport(path), b"", 0, Path(path), in_folder), copies, memory
            )
        ]
        only_evidence = all(is_evidence(Path(one.report.path)) for one in found)  # then the user means it
        for source in found:
            if source.in_folder and not only_evidence and _is_output(source, earlier_output):
                ignored.append(source.report.path)
            else:
                sources.append(replace(source, index=len(sources)))
        if ignored:
            more = f" and {len(ignored) - SHOWN_FILES:,} more" if len(ignored) > SHOWN_FILES else ""
            text = f"ignored flowguard's own output: {', '.join(ignored[:SHOWN_FILES])}{more}"
            if not sources and not is_done:
                raise InputError(f"there is nothing to read; {text}")
            if notice:
                notice(text)
        yield sources


def distinct_files(paths: Sequence[str]) -> dict[str, bool]:
    """Each file, and whether it was only found in a folder. One that is reached twice is read once."""
    found: dict[str, str] = {}
    named = set()
    for given in map(os.fspath, paths):
        inside = list(_walk(given)) if given != STDIN else []
        if not inside:
            named.add(os.path.realpath(given))
        for path in inside or [given]:
            found.setdefault(os.path.realpath(path), path)
    return {path: real not in named for real, path in found.items()}


def _walk(folder: str) -> Iterator[str]:
    """Files in name order, without hidden ones. A folder that cannot be listed stands for itself."""
    unlisted: list[OSError] = []
    # A link to a folder that was already entered, or to one that holds this one, would go round in a loop.
    entered = set(Path(os.path.realpath(folder)).parents)
    for parent, folders, names in os.walk(folder, onerror=unlisted.append, followlinks=True):
        if (real := Path(parent).resolve()) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = os.path.join(parent, name)  # noqa: PTH118 - Path would respell what the user typed
            if not name.startswith(LEFT_OUT) and (Path(path).is_file() or not Path(path).exists()):
                yield path
    yield from (error.filename for error in unlisted if error.filename != folder)


def _is_output(source: Source, earlier_output: Path | None) -> bool:
    if earlier_output and os.path.realpath(earlier_output) == os.path.realpath(source.file):
        return True
    return is_evidence(Path(source.report.path)) or is_report(source.file, source.head)


def _expanded(source: Source, copies: ExitStack, memory: Memory) -> list[Source]:
    """The source with its head, or else an archive's members with theirs."""
    source = _opened(source, copies)
    if not is_archive(source.head):
        return [source]
    path, file = source.report.path, source.file
    try:
        listing = list_archive(lambda: file.open("rb"), source.head, source.size, memory)
    except InputError as error:
        return [replace(source, report=InputReport(path, error=str(error)), head=b"")]
    members = []
    for listed in listing:
        report = InputReport(f"{path}/{listed.member.name}".rstrip("/"))
        member = replace(source, report=report, head=b"", size=listed.size, in_folder=True, in_archive=listed)
        members.append(_opened(member, copies))
    return members


def _opened(source: Source, copies: ExitStack) -> Source:
    try:
        return _with_head(source if source.in_archive else _on_disk(source, copies))
    except OSError as error:
        source.report.error = f"cannot be opened: {error.strerror}"
    except InputError as error:
        source.report.error = str(error)
    return source


def _on_disk(source: Source, copies: ExitStack) -> Source:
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
    return replace(source, file=file, size=file.stat().st_size, is_piped=source.report.path == STDIN)


def _with_head(source: Source) -> Source:
    with source.open() as stream:
        head = stream.read(HEAD_BYTES)
    if not head:
        raise InputError("the file is damaged at its start" if source.report.partial else EMPTY)
    return replace(source, head=head)


def _copy(stream: BinaryIO, copies: ExitStack) -> Path:
    with writing("a temporary copy of the piped input"):
        return copies.enter_context(temporary_copy(stream))
