"""Working on a flow's records, and adding them up into one value, which is null if none states any."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column
from flowguard.protocols.logs import FlowRecords
from flowguard.protocols.patterns import bits_where, matches


def stated(values: pa.Array) -> np.ndarray:
    return np.asarray(values.is_valid())


def holds(condition: pa.Array) -> np.ndarray:
    return np.asarray(condition.fill_null(False))


def is_like(texts: pa.Array, pattern: str) -> np.ndarray:
    """Windows' names are the same in any letter case."""
    return matches(texts, f"(?i){pattern}")


def bit_set(conditions: Mapping[Any, np.ndarray]) -> np.ndarray:
    return np.bitwise_or.reduce([bits_where(rows, bit) for bit, rows in conditions.items()])


def fitting(texts: pa.Array, column: Column) -> pa.Array:
    """Null for a text that is empty or past the column's limit. An escaped byte counts once."""
    size = pc.binary_length(texts).fill_null(0).to_numpy()
    size = size - 3 * pc.count_substring(texts, "\\x").fill_null(0).to_numpy()
    return pc.if_else((size > 0) & (size <= column.limit), texts, None)


def flows_of(records: FlowRecords) -> np.ndarray:
    return records.flow_of(np.arange(len(records.order)))


def whole_numbers(values: pa.Array) -> np.ndarray:
    return np.asarray(values.cast(pa.int64()).fill_null(0))


def all_bits(records: FlowRecords, column: Column, values: pa.Array | None = None) -> pa.Array:
    """`values` are in the records' order, and stand in for the records' own column."""
    return _reduced(np.bitwise_or, records, column, values)


def total(records: FlowRecords, column: Column, values: pa.Array | None = None) -> pa.Array:
    return _reduced(np.add, records, column, values)


def most_telling(records: FlowRecords, column: Column, rank: np.ndarray) -> pa.Array:
    """Each flow's first value among its records of the highest rank."""
    values = records.column(column.name)
    order = np.lexsort((-rank.astype(np.int64), ~stated(values), flows_of(records)))
    return values.take(order[records.firsts])


def _reduced(how: np.ufunc, records: FlowRecords, column: Column, values: pa.Array | None) -> pa.Array:
    values = records.column(column.name) if values is None else values
    reduced = how.reduceat(whole_numbers(values), records.firsts)
    if pa.types.is_integer(column.type):
        reduced = np.minimum(reduced, np.iinfo(column.type.to_pandas_dtype()).max)
    return pa.array(reduced, mask=records.total(stated(values)) == 0).cast(column.type)
