"""What delimited text, JSON and Parquet all come down to: blocks of rows under the file's own names."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol, TextIO

import numpy as np
import pyarrow as pa

from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.inputs import Progress
from flowguard.readers.sources import Source

BLOCK_CHARACTERS = 8 << 20
MAX_LINE = 1 << 20


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    lines: np.ndarray  # each row's line within the block, from 0
    span: int  # how many lines the block covers
    damaged: dict[int, str] = field(default_factory=dict)  # lines that gave no row, and why


Block = Callable[[], Rows]  # parsing is put off, so that another thread can do it


class Container(Protocol):
    dialect: Dialect
    names: list[str]
    first_line: int  # of the first block, from 1
    line_word: str  # what a place in this file is called

    def blocks(self, wanted: Sequence[str], progress: Progress | None) -> Iterator[Block]: ...


def head_text(source: Source) -> str:
    return _decoded(io.BytesIO(source.head), source).read()


@contextmanager
def open_text(source: Source, progress: Progress | None = None) -> Iterator[TextIO]:
    with source.open(progress) as stream:
        yield _decoded(stream, source)


def _decoded(stream: io.BytesIO | io.BufferedReader, source: Source) -> TextIO:
    return io.TextIOWrapper(stream, json.detect_encoding(source.head), errors="replace")


def line_blocks(stream: TextIO) -> Iterator[str]:
    """Whole lines, many at a time. A line far past MAX_LINE is replaced by one that reads as damaged."""
    while text := stream.read(BLOCK_CHARACTERS):
        rest = stream.readline(MAX_LINE)
        if len(rest) == MAX_LINE and not rest.endswith("\n"):
            while rest and not rest.endswith("\n"):
                rest = stream.readline(MAX_LINE)
            text, rest = text[: text.rfind("\n") + 1], "overlong\n"
        yield text + rest
