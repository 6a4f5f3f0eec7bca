"""Statistics over a sliding span of time, for flows sorted by group and then by start.

A flow's span is the rows first[i] <= j < last[i]. Sums are kept in integers, so that a result
depends on the span alone and not on the rows before it.
"""

import numpy as np
import pyarrow as pa

from flowguard.runtime.compiling import kernel

FIXED_POINT = 1024


def dense_ids(keys: np.ndarray | pa.Array) -> np.ndarray:
    """Number the distinct keys from zero: int32."""
    return np.array(pa.array(keys).dictionary_encode(null_encoding="encode").indices)


def joint_ids(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return dense_ids(first.astype(np.int64) << 32 | second)


def previous(values: np.ndarray) -> np.ndarray:
    return np.concatenate((values[:1], values[:-1]))


def likeness(values: np.ndarray) -> np.ndarray:
    """The smaller of each value and the one before it, over the larger."""
    before = previous(values)
    return (np.minimum(values, before) + 1) / (np.maximum(values, before) + 1)


@kernel
def by_group(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows, stably sorted by their group."""
    starts = np.zeros(2 * len(groups) + 1, np.int32)  # a table has at most two hosts per flow
    for row in rows:
        starts[groups[row] + 1] += 1
    for group in range(len(starts) - 1):
        starts[group + 1] += starts[group]
    order = np.empty(len(rows), np.int32)
    for row in rows:
        order[starts[groups[row]]] = row
        starts[groups[row]] += 1
    return order


@kernel
def spans(groups: np.ndarray, starts: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """For each flow, the flows of its group that start within `reach` of it."""
    first, last = np.empty(len(groups), np.int32), np.empty(len(groups), np.int32)
    low = high = 0
    for row in range(len(groups)):
        while groups[low] != groups[row] or starts[low] < starts[row] - reach:
            low += 1
        while high < len(groups) and groups[high] == groups[row] and starts[high] <= starts[row] + reach:
            high += 1
        first[row], last[row] = low, high
    return first, last


@kernel
def distinct(ids: np.ndarray, first: np.ndarray, last: np.ndarray, limit: int) -> np.ndarray:
    """How many different ids, all below `limit`, each span holds."""
    held = np.zeros(limit, np.int32)
    counts = np.empty(len(ids), np.float32)
    low = high = count = 0
    for row in range(len(ids)):
        while high < last[row]:
            count += held[ids[high]] == 0
            held[ids[high]] += 1
            high += 1
        while low < first[row]:
            held[ids[low]] -= 1
            count -= held[ids[low]] == 0
            low += 1
        counts[row] = count
    return counts


@kernel
def mean(values: np.ndarray, first: np.ndarray, last: np.ndarray, lag: int) -> np.ndarray:
    """The mean of each span's known values, less the first `lag`, which look at rows before it."""
    totals, known = np.zeros(len(values) + 1, np.int64), np.zeros(len(values) + 1, np.int32)
    for row in range(len(values)):
        present = not np.isnan(values[row])
        totals[row + 1] = totals[row] + (np.int64(values[row] * FIXED_POINT) if present else 0)
        known[row + 1] = known[row] + present
    means = np.empty(len(values), np.float32)
    for row in range(len(values)):
        low, high = min(first[row] + lag, last[row]), last[row]
        count = known[high] - known[low]
        means[row] = (totals[high] - totals[low]) / (count * FIXED_POINT) if count else np.nan
    return means


@kernel
def write_columns(columns: np.ndarray, rows: np.ndarray, table: np.ndarray, offset: int) -> None:
    """Write columns [k, n] into those rows of the table, from column `offset`. Row -1 is left out."""
    for at in range(len(rows)):
        if rows[at] >= 0:
            for column in range(len(columns)):
                table[rows[at], offset + column] = columns[column, at]
