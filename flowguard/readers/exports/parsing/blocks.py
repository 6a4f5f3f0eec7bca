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

from flowguard.readers.batches import concat
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.inputs import Progress
from flowguard.readers.sources import Source

PIECE_SIZE = 1 << 20  # bytes parsed at once: a piece fits the processor's cache, and reuses freed memory
BLOCK_PIECES = 16  # pieces in a block, which is converted at once
MAX_LINE = 1 << 20
UNNAMED = "unnamed: "  # starts the name given to a column without one, as in pandas
_SHORTEST_ROW = 10  # bytes; where lines are shorter on average, most are blank
_UNREADABLE = "unreadable"  # takes the place of a line that must count as damaged


@dataclass(frozen=True)
class ParsedRows:
    table: pa.Table
    lines: np.ndarray  # each row's line within the block, from 0
    span: int  # how many lines the block covers
    damaged: dict[int, str] = field(default_factory=dict)  # lines that gave no row, and why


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
    tables, lines, span = [], [], 0
    damaged: dict[int, str] = {}
    for piece in pieces:
        rows = _parse_piece(parse, piece if piece.isascii() else piece.decode(errors="replace").encode())
        tables += [rows.table] if len(rows.table) else []
        lines.append(span + rows.lines)
        damaged |= {span + line: why for line, why in rows.damaged.items()}
        span += rows.span
    pieces.clear()
    return ParsedRows(concat(tables or [pa.table({})]), np.concatenate(lines), span, damaged)


def _parse_piece(parse: Callable[[bytes], ParsedRows], piece: bytes) -> ParsedRows:
    """A small compressed file can hold millions of blank lines, so a parser is not shown them one by one."""
    span, data = count_lines(piece), np.frombuffer(piece, np.uint8)
    if span * _SHORTEST_ROW < len(piece):
        return parse(piece)
    visible = np.flatnonzero(data > ord(" "))
    if not len(visible):
        return ParsedRows(pa.table({}), visible, span)
    starts = np.concatenate([[0], np.flatnonzero(data[:-1] == ord("\n")) + 1, [len(piece)]])
    filled = np.unique(np.searchsorted(starts, visible, side="right") - 1)
    lines = pa.Array.from_buffers(pa.large_binary(), span, [None, pa.py_buffer(starts), pa.py_buffer(piece)])
    text = b"".join(lines.take(filled).to_pylist())
    if b"\r" in text.replace(b"\r\n", b""):  # a parser may end a line there too
        return parse(piece)
    rows = parse(text)
    damaged = {int(filled[line]): why for line, why in rows.damaged.items()}
    return ParsedRows(rows.table, filled[rows.lines], span, damaged)


def _pieces(source: Source, progress: Progress | None, skip: int) -> Iterator[bytes]:
    # Decoding text only to encode it again would take as long as parsing it.
    as_it_is = json.detect_encoding(source.head) == "utf-8" and b"\r" not in source.head.replace(b"\r\n", b"")
    with source.open(progress) if as_it_is else open_text(source, progress) as stream:
        for _ in range(skip):
            stream.readline()
        for block in _whole_lines(stream, b"\n") if as_it_is else map(str.encode, _whole_lines(stream, "\n")):
            cut = source.report.partial and not block.endswith(b"\n")  # its last value may be incomplete
            yield block[: block.rfind(b"\n") + 1] + _UNREADABLE.encode() if cut else block


def _whole_lines(stream: IO[Any], newline: AnyStr) -> Iterator[AnyStr]:
    while block := stream.read(PIECE_SIZE):
        rest = stream.readline(MAX_LINE)
        if len(rest) == MAX_LINE and not rest.endswith(newline):
            stand_in: Any = _UNREADABLE if isinstance(block, str) else _UNREADABLE.encode()
            block = block[: block.rfind(newline) + 1] + stand_in
            while rest and not rest.endswith(newline):
                rest = stream.readline(MAX_LINE)
            rest = newline
        yield block + rest


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) + (not block.endswith(b"\n"))
