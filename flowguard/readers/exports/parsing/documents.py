"""The items of a JSON document of any size: its top-level objects, or those of every list under one key."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TextIO

import msgspec
import numpy as np
import pyarrow as pa

from flowguard.readers.exports.parsing import blocks
from flowguard.readers.exports.parsing.blocks import (
    MAX_LINE,
    ParsedRows,
    PendingBlock,
    TextFile,
    count_lines,
    no_rows,
    open_text,
    together,
)
from flowguard.readers.exports.parsing.json_records import DECODER, NOT_JSON
from flowguard.readers.inputs import Progress

ITEM = "item"  # the one column: an object's JSON, or a string's text
_MOST_KEYS = 8
_USUAL_ITEM = 4096  # characters
_LONGEST_OPENING = 200  # characters from a list's key to its bracket
_LIST = re.compile(r'"([\w@.-]{1,40})"\s*:\s*\[\s*(?:\{|"[^"]{30})')
_BETWEEN = re.compile(r"[\s,\[\ufeff]*")
_BETWEEN_LISTS = re.compile(r"[\s,\[\]\ufeff]*")
_PLAIN_TEXTS = re.compile(r'(?:"[^"\\]*+"\s*+(?:,\s*+|(?=\])))++')
_FIRST_KEY = re.compile(r'\{\s*"[^"]*"')
_NEXT_OBJECT, _NEXT_TEXT = r"\n[ \t]*(?=\{)|\}\s*,\s*(?=\{)", r'"\s*,\s*(?=")'
_SPLITTER = msgspec.json.Decoder(list[msgspec.Raw])

_Run = tuple[
    Sequence[str | bytes | None], Sequence[int]
]  # items, with None for a damaged one, and their lines


@dataclass
class Document(TextFile):
    key: str | None

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        pieces = _Reader(io.StringIO(block.decode()), self.key).pieces()
        return together([no_rows(), *pieces], count_lines(block))

    def blocks(self, wanted: Sequence[str], progress: Progress | None) -> Iterator[PendingBlock]:
        with open_text(self.source, progress) as stream:
            pieces = _Reader(stream, self.key).pieces()
            while block := list(islice(pieces, blocks.BLOCK_PIECES)):
                yield partial(together, block, 0)  # their lines count from the file's start


def is_document(start: str) -> bool:
    """As opposed to one object on each line."""
    if re.match(r'\s*\[|\s*\{[^}\n]*\n\s+"', start):
        return True
    start = start.lstrip()
    end = _decoded(start, 0)[1]
    return end > 0 and bool(re.match(r"[ ,]*\{", start[end : end + 10]))


def list_keys(start: str) -> list[str]:
    """Of the lists that may hold records."""
    return list(dict.fromkeys(_LIST.findall(start)))[:_MOST_KEYS]


class _Reader:
    """Keeps at least MAX_LINE characters ahead in memory. What lies between the lists is passed over."""

    def __init__(self, stream: TextIO, key: str | None) -> None:
        self._stream, self._more = stream, True
        self._opening = re.compile(rf'"{re.escape(key)}"\s*:\s*\[') if key else None
        self._text, self._at, self._line, self._counted = "", 0, 0, 0
        self._careful_until = 0  # up to here, objects are decoded one by one
        self._is_lost = False  # after damage, a bracket may close an inner list and not this one

    def pieces(self) -> Iterator[ParsedRows]:
        items: list[str | bytes | None] = []
        lines: list[int] = []
        size = 0
        for run, their_lines in self._runs():
            items += run
            lines += their_lines
            size += len(run) * len(run[0] or NOT_JSON)  # roughly
            if size >= blocks.PIECE_SIZE:
                yield _piece(items, lines)
                items, lines, size = [], [], 0
        if items:
            yield _piece(items, lines)

    def _runs(self) -> Iterator[_Run]:
        if self._opening is None:
            yield from self._list()
            return
        while self._has_text():
            if opening := self._opening.search(self._text, self._at):
                self._at, self._is_lost = opening.end(), False
                yield from self._list()
            else:
                self._at = len(self._text) - _LONGEST_OPENING * self._more

    def _list(self) -> Iterator[_Run]:
        while self._has_text():
            between = (_BETWEEN if self._opening else _BETWEEN_LISTS).match(self._text, self._at)
            if between and between.end() > self._at:
                self._at = between.end()
            elif self._text[self._at] == "]":
                self._at += 1
                if not self._is_lost:
                    return
            else:
                yield self._texts() or self._objects() or self._one_item()
        if self._opening and not self._is_lost:  # the list was cut short
            yield [None], [self._line_here()]

    def _has_text(self) -> bool:
        if self._more and len(self._text) - self._at < MAX_LINE:
            self._line_here()
            following = self._stream.read(4 * MAX_LINE)
            self._careful_until -= self._at
            self._text, self._more = self._text[self._at :] + following, bool(following)
            self._at = self._counted = 0
        return self._at < len(self._text)

    def _line_here(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _texts(self) -> _Run | None:
        found = self._opening and _PLAIN_TEXTS.match(self._text, self._at, self._at + MAX_LINE)
        if not found:
            return None
        texts, line = found[0].split('"')[1::2], self._line_here()
        self._at = found.end()
        return texts, range(line, line + len(texts)) if "\n" in found[0] else [line] * len(texts)

    def _objects(self) -> _Run | None:
        """Many at once: those before the last object nearby that starts as the first one does."""
        first_key = self._at >= self._careful_until and _FIRST_KEY.match(self._text, self._at)
        if not first_key:
            return None
        limit = self._at + MAX_LINE
        if self._opening and (next_list := self._opening.search(self._text, self._at, limit)):
            limit = next_list.start()
        end = max(self._text.rfind(first_key[0], self._at, limit), self._at)
        text = self._text[self._at : end]
        try:
            items = list(map(bytes, _SPLITTER.decode(f"[{text.rstrip().removesuffix(',')}]".encode())))
        except (msgspec.DecodeError, RecursionError):
            items = []
        if not items:
            self._careful_until = limit
            return None
        heights = np.array([item.count(b"\n") for item in items] if "\n" in text else [0] * len(items))
        heights += (text.count("\n") - heights.sum()) // len(items)  # the breaks between them
        lines = self._line_here() + np.cumsum(heights) - heights
        self._at = end
        return items, lines.tolist()

    def _one_item(self) -> _Run:
        begin, line = self._at, self._line_here()
        item, length = _decoded(self._text, begin)
        self._at += length
        if isinstance(item, dict):
            return [self._text[begin : self._at]], [line]
        if isinstance(item, str) and self._opening and not self._is_lost:
            return [item.encode(errors="replace")], [line]
        if self._at == begin:
            self._pass_damage()
        return [None], [line]

    def _pass_damage(self) -> None:
        is_text = self._opening and self._text[self._at] == '"'
        pattern = _NEXT_TEXT if is_text else _NEXT_OBJECT
        pattern += f"|(?P<list>{self._opening.pattern})" if self._opening else ""
        following = re.compile(pattern).search(self._text, self._at + 1)
        self._at = following.end() if following else len(self._text)
        self._is_lost = not following or not (is_text or following.lastgroup)


def _decoded(text: str, at: int) -> tuple[object, int]:
    """The value that starts there and its length, or None and 0.

    An error takes as long as the text before it, so the decoder is shown little more than it needs.
    """
    for size in (_USUAL_ITEM, 16 * _USUAL_ITEM, MAX_LINE):
        try:
            return DECODER.raw_decode(text[at : at + size])
        except json.JSONDecodeError as error:
            if error.pos < size // 2 and not error.msg.startswith("Unterminated"):
                break
        except RecursionError:
            break
    return None, 0


def _piece(items: list[str | bytes | None], lines: list[int]) -> ParsedRows:
    texts = pa.array(items, pa.binary()).view(pa.string())
    damaged = dict.fromkeys(np.flatnonzero(texts.is_null()).tolist(), NOT_JSON)
    rows = ParsedRows(pa.table({ITEM: texts.drop_null()}), np.flatnonzero(texts.is_valid()), 0, damaged)
    return rows.moved(np.array(lines), 0)
