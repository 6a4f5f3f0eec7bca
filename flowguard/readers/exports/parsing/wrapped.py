"""One format inside another. A wrapper is any table of which one column holds the records as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports.block import NOT_A_FLOW
from flowguard.readers.exports.dialects import simplified
from flowguard.readers.exports.parsing.blocks import (
    UNREADABLE,
    ParsedRows,
    PendingBlock,
    TableFile,
    TextFile,
    as_lines,
    no_rows,
    together,
)
from flowguard.readers.exports.values import mask
from flowguard.readers.inputs import Progress

_WRAPPERS_TIME = "time of the wrapper"  # a column, for records that have no time of their own
_TIMES = ("timestamp", "time", "timegenerated", "date")


@dataclass
class Wrapped(TextFile):
    outer: TextFile
    column: str
    inner: TextFile
    time: str | None  # the wrapper's column that dates the records

    @classmethod
    def of(cls, outer: TextFile, column: str, inner: TextFile) -> "Wrapped":
        dialect, names, time = inner.dialect, inner.names, None
        if dialect.bind(names).keys().isdisjoint({"start", "end"}):
            present = {simplified(name.rpartition(".")[2]): name for name in reversed(outer.names)}
            time = next((present[name] for name in _TIMES if name in present), None)
        if time:
            dialect, names = (
                dialect.variant(dialect.name, {"start": _WRAPPERS_TIME}),
                [*names, _WRAPPERS_TIME],
            )
        first_line, decimal = outer.first_line, inner.decimal
        return cls(
            outer.source, dialect, names, outer, column, inner, time, first_line=first_line, decimal=decimal
        )

    def owns(self, lines: pa.Array) -> np.ndarray:
        return self.outer.owns(lines)

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        return self._unwrapped(partial(self.outer.parse, block, self._outer_columns), wanted)

    def blocks(self, wanted: Sequence[str], progress: Progress | None) -> Iterator[PendingBlock]:
        for pending in self.outer.blocks(self._outer_columns, progress):
            yield partial(self._unwrapped, pending, wanted)

    @property
    def _outer_columns(self) -> list[str]:
        return [self.column, self.time] if self.time else [self.column]

    def _unwrapped(self, pending: PendingBlock, wanted: Sequence[str]) -> ParsedRows:
        outer = pending()
        parts, done = [replace(no_rows(), damaged=outer.damaged, skipped=outer.skipped)], 0
        for piece in filter(len, outer.table.to_batches()):
            parts.append(self._records(piece, wanted).moved(outer.lines[done : done + len(piece)], 0))
            done += len(piece)
        return together(parts, outer.span)

    def _records(self, piece: pa.RecordBatch, wanted: Sequence[str]) -> ParsedRows:
        texts = pc.ascii_trim(piece[self.column].cast(pa.string()), " \r\n")
        if not pc.all(pc.string_is_ascii(texts)).as_py():  # as when copied from a web console
            texts = pc.replace_substring(texts, "\N{NO-BREAK SPACE}", " ")
        is_blank, texts = mask(pc.equal(texts, "")), texts.fill_null("")
        own = (self.inner.owns(texts) | mask(pc.equal(texts, UNREADABLE))) & ~is_blank
        rows = no_rows()
        if own.any():
            block = as_lines(texts if own.all() else texts.filter(own))
            columns = [name for name in wanted if name != _WRAPPERS_TIME or not self.time]
            rows = self.inner.parse(block, columns).moved(np.flatnonzero(own), 0)
        if self.time and len(rows.table):
            rows = replace(
                rows, table=rows.table.append_column(_WRAPPERS_TIME, piece[self.time].take(rows.lines))
            )
        others = replace(no_rows(), skipped={NOT_A_FLOW: np.flatnonzero(~own & ~is_blank)})
        return together([rows, others], 0)


def innermost(file: TableFile) -> TableFile:
    return innermost(file.inner) if isinstance(file, Wrapped) else file
