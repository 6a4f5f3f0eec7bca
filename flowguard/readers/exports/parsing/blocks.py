"""What delimited text, JSON and Parquet all come down to: blocks of rows under the file's own names."""

import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from itertools import islice
from typing import IO, Any, AnyStr, BinaryIO, ClassVar, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.batches import concat
from flowguard.readers.exports.block import DAMAGED
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.inputs import Progress
from flowguard.readers.sources import Source

PIECE_SIZE = 1 << 20  # bytes parsed at once: a piece fits the processor's cache, and reuses freed memory
BLOCK_PIECES = 16  # pieces in a block, which is converted at once
MAX_LINE = 1 << 20
MAX_COLUMNS = 2000
UNNAMED = "unnamed: "  # starts the name given to a column without one, as in pandas
_SHORTEST_ROW = 10  # bytes; where lines are shorter on average, most are blank
UNREADABLE = "unreadable"  # takes the place of a line that must count as damaged


@dataclass(frozen=True)
class ParsedRows:
    table: pa.Table
    lines: np.ndarray  # each row's line within the block, from 0
    span: int  # how many lines the block covers
    damaged: dict[int, str] = field(default_factory=dict)  # lines that gave no row, and why
    skipped: dict[str, np.ndarray] = field(default_factory=dict)  # the lines of other records, by reason

    def moved(self, lines: np.ndarray, span: int) -> "ParsedRows":
        """The same rows, if line n of what was parsed lies on `lines[n]`. Several may lie on one."""
        damaged: dict[int, str] = {}
        skipped = {reason: lines[places] for reason, places in self.skipped.items()}
        repeated = []
        for place, why in self.damaged.items():
            if (line := int(lines[place])) in damaged:
                repeated.append(line)
            damaged.setdefault(line, why)
        if repeated:
            skipped[DAMAGED] = np.append(skipped.get(DAMAGED, lines[:0]), repeated)
        return ParsedRows(self.table, lines[self.lines], span, damaged, skipped)


def no_rows(span: int = 0) -> ParsedRows:
    return ParsedRows(pa.table({}), np.zeros(0, np.int64), span)


def together(parts: Sequence[ParsedRows], span: int) -> ParsedRows:
    """Parts whose lines are counted from the same place."""
    tables = [part.table for part in parts if len(part.table)]
    damaged = {line: why for part in parts for line, why in part.damaged.items()}
    skipped = {
        reason: np.concatenate([part.skipped[reason] for part in parts if reason in part.skipped])
        for reason in dict.fromkeys(reason for part in parts for reason in part.skipped)
    }
    lines = np.concatenate([part.lines for part in parts])
    return ParsedRows(concat(tables or [pa.table({})]), lines, span, damaged, skipped)


PendingBlock = Callable[[], ParsedRows]  # parsing is put off, so that another thread can do it


@dataclass
class TableFile(ABC):
    source: Source
    dialect: Dialect
    names: list[str]
    _: KW_ONLY
    first_line: int = 1  # of the first block
    decimal: str | None = "."  # the decimal mark of numbers that are text
    line_word: ClassVar[str] = "line"  # what a place in this file is called

    @abstractmethod
    def blocks(self, wanted: Sequence[str], progress: Progress | None) -> Iterator[PendingBlock]: ...


@dataclass
class TextFile(TableFile):
    """A format that can be parsed from any run of its lines, and so from inside a wrapper too."""

    @abstractmethod
    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows: ...

    def owns(self, lines: pa.Array) -> np.ndarray:
        """Which of a log's lines are in this format, whole or not. The rest are other programs'."""
        return np.ones(len(lines), bool)

    def blocks(self, wanted: Sequence[str], progress: Progress | None) -> Iterator[PendingBlock]:
        return line_blocks(self.source, partial(self.parse, wanted=wanted), progress, self.first_line - 1)


def head_text(source: Source) -> str:
    return _decoded(io.BytesIO(source.head), source).read()


@contextmanager
def open_text(source: Source, progress: Progress | None = None) -> Iterator[TextIO]:
    with source.open(progress) as stream:
        yield _decoded(stream, source)


def _decoded(stream: BinaryIO, source: Source) -> TextIO:
    return io.TextIOWrapper(stream, json.detect_encoding(source.head), errors="replace")


def line_blocks(
    source: Source, parse: Callable[[bytes], ParsedRows], progress: Progress | None, skip: int = 0
) -> Iterator[PendingBlock]:
    """`parse` is given whole lines of valid UTF-8, from after the first `skip`."""
    pieces = _pieces(source, progress, skip)
    while block := list(islice(pieces, BLOCK_PIECES)):
        yield partial(_parse_block, parse, block)


def _parse_block(parse: Callable[[bytes], ParsedRows], pieces: list[bytes]) -> ParsedRows:
    parts, span = [], 0
    for piece in pieces:
        rows = _parse_piece(parse, piece if piece.isascii() else piece.decode(errors="replace").encode())
        parts.append(rows.moved(np.arange(span, span + rows.span), rows.span))
        span += rows.span
    pieces.clear()
    return together(parts, span)


def _parse_piece(parse: Callable[[bytes], ParsedRows], piece: bytes) -> ParsedRows:
    """A small compressed file can hold millions of blank lines, so a parser is not shown them one by one."""
    span, data = count_lines(piece), np.frombuffer(piece, np.uint8)
    if span * _SHORTEST_ROW < len(piece):
        return parse(piece)
    visible = np.flatnonzero(data > ord(" "))
    if not len(visible):
        return no_rows(span)
    starts = line_starts(piece)
    filled = np.unique(np.searchsorted(starts, visible, side="right") - 1)
    text = b"".join(cut_at(piece, starts).take(filled).cast(pa.binary()).to_pylist())
    if b"\r" in text.replace(b"\r\n", b""):  # a parser may end a line there too
        return parse(piece)
    return parse(text).moved(filled, span)


def _pieces(source: Source, progress: Progress | None, skip: int) -> Iterator[bytes]:
    # Decoding text only to encode it again would take as long as parsing it.
    as_it_is = json.detect_encoding(source.head) == "utf-8" and b"\r" not in source.head.replace(b"\r\n", b"")
    with source.open(progress) if as_it_is else open_text(source, progress) as stream:
        for _ in range(skip):
            stream.readline()
        for block in _whole_lines(stream, b"\n") if as_it_is else map(str.encode, _whole_lines(stream, "\n")):
            cut = source.report.partial and not block.endswith(b"\n")  # its last value may be incomplete
            yield block[: block.rfind(b"\n") + 1] + UNREADABLE.encode() if cut else block


def _whole_lines(stream: IO[Any], newline: AnyStr) -> Iterator[AnyStr]:
    while block := stream.read(PIECE_SIZE):
        rest = stream.readline(MAX_LINE)
        if len(rest) == MAX_LINE and not rest.endswith(newline):
            stand_in: Any = UNREADABLE if isinstance(block, str) else UNREADABLE.encode()
            block = block[: block.rfind(newline) + 1] + stand_in
            while rest and not rest.endswith(newline):
                rest = stream.readline(MAX_LINE)
            rest = newline
        yield block + rest


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) + (not block.endswith(b"\n"))


def line_starts(block: bytes) -> np.ndarray:
    """Where each line starts, and where the last one ends."""
    breaks = np.flatnonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n"))
    return np.concatenate([[0], breaks + 1, [len(block)]])


def cut_at(block: bytes, places: np.ndarray) -> pa.Array:
    """The texts between places that never go back. Nothing is copied."""
    buffers = [None, pa.py_buffer(places.astype(np.int32)), pa.py_buffer(block)]
    return pa.Array.from_buffers(pa.string(), len(places) - 1, buffers)


def split_lines(block: bytes) -> pa.Array:
    return pc.ascii_trim(cut_at(block, line_starts(block)), " \r\n")


def as_lines(texts: pa.Array) -> bytes:
    """One line for each text, whatever line breaks it holds."""
    ended = pc.binary_join_element_wise(texts, "", "\n")
    ends = np.frombuffer(ended.buffers()[1], np.int32)[1 : len(texts) + 1]
    block: bytes = ended.buffers()[2][: ends[-1]].to_pybytes()
    if b"\r" not in block and count_lines(block) == len(texts):
        return block
    flat = bytearray(block).replace(b"\n", b" ").replace(b"\r", b" ")
    np.frombuffer(flat, np.uint8)[ends - 1] = ord("\n")
    return bytes(flat)
