"""Columns with nulls: making them, and filling their nulls from other columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Part(NamedTuple):
    """Values for some of a column's rows."""

    rows: np.ndarray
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
    return values.take(nullable(rows, rows >= 0))


def from_parts(parts: Sequence[Part], count: int) -> pa.Array:
    """A column of `count` rows. Each takes the first value that a part gives it, other than null."""
    if len(parts) == 1 and _is_number(parts[0].values.type):
        return _spread(*parts[0], count)
    places, end = np.full(count, -1, np.int32), sum(len(part.rows) for part in parts)
    for rows, values in reversed(parts):
        end -= len(rows)
        known = np.flatnonzero(np.asarray(values.is_valid()))
        places[rows[known]] = end + known
    return at_rows(pa.concat_arrays([part.values for part in parts]), places)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _spread(rows: np.ndarray, values: pa.Array, count: int) -> pa.Array:
    """Arrow's `take` is slow where about half the rows are null."""
    numbers = np.frombuffer(values.buffers()[1], values.type.to_pandas_dtype(), values.offset + len(values))
    spread, known = np.zeros(count, numbers.dtype), np.zeros(count, bool)
    spread[rows], known[rows] = numbers[values.offset :], np.asarray(values.is_valid())
    return nullable(spread, known)


def first_known(*columns: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Each row's first value that is not null. `pc.coalesce` would copy even when only one column has any."""
    stating = [column for column in columns if column.null_count < len(column)] or [columns[0]]
    return pc.coalesce(*stating) if len(stating) > 1 else stating[0]
