"""How far each input was read. An input is known by its content, so it may be renamed, copied or packed."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from flowguard.errors import InputError
from flowguard.readers.capture.signatures import container_format
from flowguard.readers.exports.block import DAMAGED
from flowguard.readers.growing import Extent, measure
from flowguard.readers.inputs import InputReport, ReadOptions
from flowguard.readers.sources import EMPTY, HEAD_BYTES, STDIN, Source
from flowguard.readers.stretches import Stretch

AT_REST = 300  # seconds without a write, after which a file's unfinished end is taken as it is
MEMORY = 45 * 86_400  # seconds for which an input that is no longer given is remembered
MOST_ABSENT = 50_000  # of those; the longest absent are forgotten first
TAIL_BYTES = 4096
UNFINISHED = "its last record is still being written, and waits for the next run"


@dataclass
class Bookmark:
    number: int  # stands for the input in all that the state holds
    path: bytes  # a file's name need not be text
    seen: float = 0  # when it was last among the inputs
    moved: float = 0  # when it was last read further
    extent: Extent = field(default_factory=Extent)
    read_to: int = 0  # further than the extent's whole records, if an unfinished one was read too
    head: str = ""  # hashes of the first and the last of the whole records' bytes
    tail: str = ""
    rows: int = 0
    format: str | None = None


@dataclass
class DoneFile:
    """A file that need not be opened while its size and time stay as they are."""

    size: int
    modified: int
    numbers: list[int]  # of its bookmarks: an archive has several
    seen: float


@dataclass
class Bookmarks:
    marks: dict[int, Bookmark] = field(default_factory=dict)  # by number
    files: dict[str, DoneFile] = field(default_factory=dict)  # by device and inode
    count: int = 0


class Inputs:
    """Finds what is new in one run's inputs, and moves the bookmarks on once that has been read."""

    def __init__(self, bookmarks: Bookmarks, options: ReadOptions) -> None:
        self.bookmarks, self._options, self._now = bookmarks, options, time.time()
        self.notices: list[str] = []
        self.unchanged = 0  # inputs with nothing new
        self._status: dict[Path, os.stat_result] = {}  # of each file, before it was opened
        self._unfinished: set[Path] = set()
        self._numbers: dict[Path, list[int]] = {}  # of each opened file's bookmarks
        self._earlier: dict[int, Bookmark | None] = {}  # by number: each moved bookmark as it was

    def is_done(self, path: str) -> bool:
        try:
            status = Path(path).stat()
        except OSError:  # opening it tells why
            return False
        if path == STDIN or not stat.S_ISREG(status.st_mode):
            return False
        self._status[Path(path)] = status
        done = self.bookmarks.files.get(_file_key(status))
        if done is None or (done.size, done.modified) != (status.st_size, status.st_mtime_ns):
            return False
        done.seen = self._now
        for mark in filter(None, map(self.bookmarks.marks.get, done.numbers)):
            mark.seen = self._now
        self.unchanged += 1
        return True

    def news(self, sources: list[Source]) -> list[Source]:
        """The sources that hold something new or cannot be read, each with its stretch and a new index."""
        chosen: list[Source] = []
        for source in sources:
            self._numbers.setdefault(source.file, [])
            new: Source | None = source
            if source.report.error == EMPTY:  # as just after a rotation
                new = None
            elif source.report.error and source.report.partial and self._is_growing(source):
                new = None
                self._unfinished.add(source.file)
            elif not source.report.error:
                with suppress(InputError, OSError):  # the reader tells why
                    new = self._new_part(source)
            if new is None:
                self.unchanged += 1
            else:
                chosen.append(replace(new, index=len(chosen)))
        return chosen

    def number(self, source: Source) -> int:
        return source.stretch.input_number if source.stretch else -1

    def account_for(self, sources: list[Source]) -> None:
        """Once they have been read. What could not be is tried again by the next run."""
        for source in sources:
            report, stretch = source.report, source.stretch
            if report.error or (stretch and stretch.has_changed and report.partial):
                self._unfinished.add(source.file)
                self._move_back(self.number(source))
            elif stretch and (mark := self.bookmarks.marks.get(stretch.input_number)):
                mark.format = report.format
                if mark.extent.is_document:  # its last row, if damaged, may be whole the next time
                    mark.rows = report.records_read - report.skipped.get(DAMAGED, 0)
                else:  # a last line without its end is read again, as the same row
                    mark.rows += report.records_read - (mark.read_to > mark.extent.whole)
        for file, status in self._status.items():
            if file in self._numbers and file not in self._unfinished:
                done = DoneFile(status.st_size, status.st_mtime_ns, self._numbers[file], self._now)
                self.bookmarks.files[_file_key(status)] = done
        self._forget_absent(self.bookmarks.marks)
        self._forget_absent(self.bookmarks.files)

    def _new_part(self, source: Source) -> Source | None:
        source = replace(source, report=InputReport(source.report.path))  # without what its head showed
        earlier, longer = self._recognised(source)
        if longer and self._is_growing(source):  # as while a rotated log is being compressed
            self._unfinished.add(source.file)
            return None
        if longer and source.file in self._status and self._status[source.file].st_mtime < longer.moved:
            return None  # a copy that was made before the rest had been written
        mark = earlier or Bookmark(self.bookmarks.count, b"")
        extent = measure(source, mark.extent, self._options)
        is_unfinished = extent.is_damaged or (extent.size > extent.whole and not extent.is_document)
        waits = is_unfinished and self._is_growing(source)
        if waits:
            self._unfinished.add(source.file)
            self.notices.append(f"{source.report.path}: {UNFINISHED}")
        read_to = (mark.read_to if extent.is_document else extent.whole) if waits else extent.size
        if not earlier and not extent.has_records and read_to <= extent.whole:
            return None  # a header alone, which any number of files may share

        self._numbers[source.file].append(mark.number)
        mark.path, mark.seen = os.fsencode(source.report.path), self._now
        if read_to <= mark.read_to:
            return None
        stretch = self._stretch(source, mark, extent, None if extent.is_damaged and not waits else read_to)
        self._move_on(source, earlier, replace(mark, extent=extent, read_to=read_to, moved=self._now))
        return _cut_to(source, stretch)

    def _stretch(self, source: Source, mark: Bookmark, extent: Extent, end: int | None) -> Stretch:
        inode = self._status[source.file].st_ino if source.file in self._status else None
        stretch = Stretch(end=end, is_plain=source.is_plain, inode=inode, input_number=mark.number)
        if extent.is_document:
            return replace(stretch, known_rows=mark.rows)
        start, headers, lines = mark.extent.whole, mark.extent.headers, mark.extent.lines
        return replace(stretch, start=start, headers=headers, lines_before=lines, first_row=mark.rows + 1)

    def _move_on(self, source: Source, earlier: Bookmark | None, mark: Bookmark) -> None:
        """At once, so that a copy among this run's inputs is known too."""
        mark.head = _hash(source.head[: mark.extent.whole])
        mark.tail = _hash(_bytes_before(source, mark.extent.whole))
        self._earlier.setdefault(mark.number, earlier)
        self.bookmarks.marks[mark.number] = mark
        self.bookmarks.count = max(self.bookmarks.count, mark.number + 1)

    def _move_back(self, number: int) -> None:
        self._unfinished.update(file for file, numbers in self._numbers.items() if number in numbers)
        if earlier := self._earlier.get(number):
            self.bookmarks.marks[number] = earlier
        else:
            self.bookmarks.marks.pop(number, None)

    def _recognised(self, source: Source) -> tuple[Bookmark | None, Bookmark | None]:
        """The furthest bookmark that fits it; or else that of a longer input which began as it does."""
        longer = None
        for mark in reversed(list(self._with_its_head(source))):
            tail = _bytes_before(source, mark.extent.whole)
            if _hash(tail) == mark.tail:
                return mark, None
            if len(tail) < min(TAIL_BYTES, mark.extent.whole):
                longer = mark
        return None, longer

    def _with_its_head(self, source: Source) -> Iterator[Bookmark]:
        hashed, done, head = hashlib.sha256(), 0, ""
        for mark in sorted(self.bookmarks.marks.values(), key=lambda mark: mark.extent.whole):
            if (length := min(mark.extent.whole, HEAD_BYTES)) > done:
                hashed.update(source.head[done:length])
                done, head = length, hashed.hexdigest()
            if mark.head == head:
                yield mark

    def _is_growing(self, source: Source) -> bool:
        status = None if source.in_archive else self._status.get(source.file)
        return status is not None and abs(self._now - status.st_mtime) < AT_REST

    def _forget_absent(self, entries: dict) -> None:
        absent = sorted(
            (key for key in entries if entries[key].seen < self._now), key=lambda key: -entries[key].seen
        )
        for place, key in enumerate(absent):
            if place >= MOST_ABSENT or entries[key].seen < self._now - MEMORY:
                del entries[key]


def _cut_to(source: Source, stretch: Stretch) -> Source:
    """A log keeps its own head, which tells its layout. A capture's tells the time of its first packet."""
    new = replace(source, stretch=stretch)
    if stretch.is_plain:
        new = replace(new, size=max(source.size - stretch.start, 0))
    if stretch.start and container_format(source.head):
        with new.open() as stream:
            return replace(new, head=stream.read(HEAD_BYTES))
    return new


def _bytes_before(source: Source, end: int) -> bytes:
    start = max(end - TAIL_BYTES, 0)
    last = replace(source, report=InputReport(""), stretch=Stretch(start, is_plain=source.is_plain))
    with last.open() as stream:
        return stream.read(end - start)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _file_key(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"
