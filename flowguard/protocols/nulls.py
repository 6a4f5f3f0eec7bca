"""Columns with nulls: making them, and filling their nulls from other columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPARSE = 0.8  # a column with this share of nulls is moved by its values alone


class Part(NamedTuple):
    """Values for some of a column's rows."""

    rows: np.ndarray  # ascending
    values: pa.Array


def nullable(values: np.ndarray, known: np.ndarray) -> pa.Array:
    """As `pa.array` with a mask, which takes many times as long to pack the mask's bits."""
    if values.dtype == bool:
        kind, values = pa.bool_(), np.packbits(values, bitorder="little")
    else:
        kind, values = pa.from_numpy_dtype(values.dtype), np.ascontiguousarray(values)
    buffers = np.packbits(known, bitorder="little"), values
    return pa.Array.from_buffers(kind, len(known), list(map(pa.py_buffer, buffers)))


def at_rows(values: pa.Array, rows: np.ndarray) -> pa.Array:
    """Null for the row -1."""
    known = rows >= 0
    if np.count_nonzero(known) > (1 - SPARSE) * len(rows) or not _can_spread(values.type):
        return values.take(nullable(rows, known))
    return _spread(np.flatnonzero(known), values.take(rows[known]), len(rows))


def from_parts(parts: Sequence[Part], count: int) -> pa.Array:
    """A column of `count` rows. Each takes the first value that a part gives it, other than null."""
    if len(parts) == 1 and _can_spread(parts[0].values.type):
        return _spread(*parts[0], count)
    places, end = np.full(count, -1, np.int32), sum(len(part.rows) for part in parts)
    for rows, values in reversed(parts):
        end -= len(rows)
        known = np.flatnonzero(np.asarray(values.is_valid()))
        places[rows[known]] = end + known
    return at_rows(pa.concat_arrays([part.values for part in parts]), places)


def rearranged(column: pa.ChunkedArray, order: pa.Array, places: np.ndarray) -> pa.Array | pa.ChunkedArray:
    """`column.take(order)`. `places` gives each row's place in that order, or -1."""
    if column.null_count < SPARSE * len(column) or not _can_spread(column.type):
        return pc.take(column, order, boundscheck=False)
    rows = places[pc.indices_nonzero(column.is_valid()).to_numpy()]
    by_place = np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]
    return _spread(rows[by_place], column.drop_null().combine_chunks().take(by_place), len(order))


def _can_spread(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.string(), pa.binary()))


def _spread(rows: np.ndarray, values: pa.Array, count: int) -> pa.Array:
    """The values at these ascending rows, among nulls. Arrow's `take` is slow on nulls."""
    if not len(rows):
        return pa.nulls(count, values.type)
    known, (_, own, *text) = np.zeros(count, bool), values.buffers()
    known[rows] = np.asarray(values.is_valid()) if values.null_count else True
    if text:
        offsets = np.frombuffer(own, np.int32, len(values) + 1, 4 * values.offset)
        buffers = (
            np.packbits(known, bitorder="little"),
            offsets.repeat(np.diff(rows, prepend=-1, append=count)),
        )
        return pa.Array.from_buffers(values.type, count, [*map(pa.py_buffer, buffers), *text])
    spread = np.zeros(count, values.type.to_pandas_dtype())
    spread[rows] = np.frombuffer(own, spread.dtype, values.offset + len(values))[values.offset :]
    return nullable(spread, known)


def first_known(*columns: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Each row's first value that is not null. `pc.coalesce` would copy even when only one column has any."""
    stating = [column for column in columns if column.null_count < len(column)] or [columns[0]]
    return pc.coalesce(*stating) if len(stating) > 1 else stating[0]
