"""Statistics over a sliding span of time, for flows sorted by group and then by start.

A flow's span is the rows first[i] <= j < last[i]. Sums are kept in integers, so that a result
depends on the span alone and not on the rows before it.
"""

import numpy as np

from flowguard.runtime.compiling import kernel
from flowguard.runtime.words import prefetch

FIXED_POINT = 1024
_AHEAD = 24  # rows


def previous(values: np.ndarray) -> np.ndarray:
    return np.concatenate((values[:1], values[:-1]))


def likeness(values: np.ndarray) -> np.ndarray:
    """The smaller of each value and the one before it, over the larger."""
    before = previous(values)
    return (np.minimum(values, before) + 1) / (np.maximum(values, before) + 1)


@kernel
def by_group(groups: np.ndarray) -> np.ndarray:
    """The order that stably sorts these dense ids."""
    highest = 0
    for group in groups:  # to load a kernel that calls `groups.max()`, numba would import SciPy
        highest = max(highest, group)
    starts = np.zeros(highest + 2, np.int32)
    for group in groups:
        starts[group + 1] += 1
    for group in range(len(starts) - 1):
        starts[group + 1] += starts[group]
    order = np.empty(len(groups), np.intp)
    for row, group in enumerate(groups):
        order[starts[group]] = row
        starts[group] += 1
    return order


@kernel
def spans(
    groups: np.ndarray, starts: np.ndarray, asked: np.ndarray, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `asked` flows, which ascend: the flows of its group that start within `reach` of it."""
    first, last = np.empty(len(asked), np.uint32), np.empty(len(asked), np.uint32)
    low = high = 0
    for at, row in enumerate(asked):
        group, start, high = groups[row], starts[row], max(high, row)
        while groups[low] != group or starts[low] < start - reach:
            low += 1
        while high < len(groups) and groups[high] == group and starts[high] <= start + reach:
            high += 1
        first[at], last[at] = low, high
    return first, last


@kernel
def distinct(ids: np.ndarray, first: np.ndarray, last: np.ndarray, limit: int) -> np.ndarray:
    """How many different ids, all below `limit`, each span holds."""
    held = np.zeros(limit, np.int32)
    counts = np.empty(len(first), np.float32)
    low = high = count = 0
    for row in range(len(first)):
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
    totals, known = np.empty(len(values) + 1, np.int64), np.empty(len(values) + 1, np.int32)
    totals[0] = known[0] = total = count = 0
    for row, value in enumerate(values):
        present = not np.isnan(value)
        total += int((value if present else 0) * FIXED_POINT)
        count += present
        totals[row + 1], known[row + 1] = total, count
    means = np.empty(len(first), np.float32)
    for row in range(len(first)):
        low, high = np.uint32(min(first[row] + lag, last[row])), last[row]
        count = known[high] - known[low]
        means[row] = (totals[high] - totals[low]) / (count * FIXED_POINT) if count else np.nan
    return means


@kernel
def write_columns(columns: np.ndarray, rows: np.ndarray, table: np.ndarray, offset: int) -> None:
    """Write columns [k, n] into those rows of the table, from column `offset`."""
    cells = table.reshape(table.size)
    for at, row in enumerate(rows):
        prefetch(cells, rows[min(at + _AHEAD, len(rows) - 1)] * table.shape[1] + offset)
        own = table[row, offset : offset + len(columns)]
        for column in range(len(own)):
            own[column] = columns[column, at]
