"""A stretch of an input: what a run reads of it, when an earlier run has read the rest."""

import io
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from flowguard.errors import InputError

CHANGED = "it was rotated or cut while it was being read; the next run reads the rest"
_SKIPPED_AT_ONCE = 1 << 20

Span = tuple[int, int]  # from one byte up to another, once decompressed


@dataclass
class Stretch:
    start: int = 0
    end: int | None = None  # None: to the input's own end, and any damage there is reported
    headers: list[Span] = field(default_factory=list)  # before `start`; the records make no sense without
    chosen: Iterable[Span] = ()  # between the headers and `start`; each is asked for when it is reached
    is_plain: bool = False  # neither compressed nor in an archive
    inode: int | None = None  # of the file in which all this was measured
    lines_before: int = 0  # between the header and `start`
    first_row: int = 1
    known_rows: int = 0  # of a document, which can only be read from its start: those that were read before
    input_number: int = 0  # the same in every run
    has_changed: bool = False  # since it was measured

    def changed(self) -> InputError:
        self.has_changed = True
        return InputError(CHANGED)


class StretchReader(io.RawIOBase):
    """The headers, and then the stretch."""

    def __init__(self, stream: Any, stretch: Stretch) -> None:
        self._stream, self._stretch, self._at = stream, stretch, 0
        last = stretch.start, sys.maxsize if stretch.end is None else stretch.end
        self._spans, self._span = chain(stretch.headers, stretch.chosen, [last]), (0, 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._span[1] <= max(self._span[0], self._at):
            if (following := next(self._spans, None)) is None:
                return 0
            self._span = following
        start, end = self._span
        self._skip_to(start)
        count = int(self._stream.readinto(memoryview(buffer)[: end - self._at]))
        if not count and self._stretch.end is not None:
            raise self._stretch.changed()
        self._at += count
        return count

    def _skip_to(self, start: int) -> None:
        if self._at < start and self._stretch.is_plain:
            self._at = self._stream.seek(start)
        while self._at < start and (skipped := self._stream.read(min(start - self._at, _SKIPPED_AT_ONCE))):
            self._at += len(skipped)
