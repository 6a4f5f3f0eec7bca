"""Slices: as many flows as are scored at once, with the flows around them that their verdicts depend on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.features.behaviour import MARGIN
from flowguard.features.windows import time_order
from flowguard.flows import MICROSECONDS, numbers
from flowguard.pipeline.store import FlowStore, SortKey
from flowguard.readers.batches import concat

# A slice aims at SLICE_HOURS of the busiest hour's flows, within these limits, but never splits an hour.
# Small slices keep the cores busy and memory low; long ones spend less on margins.
LEAST_ROWS, MOST_ROWS, SLICE_HOURS = 1 << 17, 250_000, 4
UNTIMED_SPAN = 1 << 16  # rows


def _starts(flows: pa.Table) -> np.ndarray:
    return numbers(flows, "start", 0)


def _places(flows: pa.Table) -> np.ndarray:
    """Sorts by input, then by an export's row. A capture's flows have no row, and keep the order given."""
    rows = numbers(flows, "row", 0) if "row" in flows.column_names else 0
    return numbers(flows, "input", 0) << 40 | rows


BY_TIME = SortKey(_starts, 3600 * MICROSECONDS, time_order)  # incidents are built from whole hours
BY_ROW = SortKey(_places, UNTIMED_SPAN)


@dataclass(frozen=True)
class Slice:
    flows: pa.Table  # the margin before, the flows to judge, and the margin after
    first: int
    count: int

    @property
    def size(self) -> int:
        """Bytes in memory. Empty columns take none."""
        return sum(column.nbytes for column in self.flows.columns if column.null_count < len(column))

    @property
    def without_margins(self) -> pa.Table:
        return self.flows.slice(self.first, self.count)


def time_slices(
    store: FlowStore, prepare: Callable[[pa.Table], pa.Table] = lambda flows: flows
) -> Iterator[Slice]:
    """Whole hours, with MARGIN on each side. `prepare` sees a flow once, though three slices may hold it."""
    margin = MARGIN * MICROSECONDS
    assert margin <= BY_TIME.span  # so that the blocks on either side hold all of it
    size = min(max(SLICE_HOURS * max(store.counts.values()), LEAST_ROWS), MOST_ROWS)
    blocks = map(prepare, store.drain(size))
    flows = next(blocks)
    before = flows.slice(0, 0)
    for following in blocks:
        starts, later = _starts(flows), _starts(following)
        after = following.slice(0, np.searchsorted(later, starts[-1] + margin, "right"))
        yield _slice(before, flows, after)
        before, flows = flows.slice(np.searchsorted(starts, later[0] - margin)), following
    yield _slice(before, flows, flows.slice(0, 0))


def within(flows: pa.Table, since: int, until: int) -> Slice:
    """Of flows in time order: those that start from `since` and before `until`, with their margins."""
    margin = MARGIN * MICROSECONDS
    times = [since - margin, since, until, until + margin]
    begin, first, last, end = np.searchsorted(_starts(flows), times).tolist()
    return Slice(flows.slice(begin, end - begin), first - begin, last - first)


def row_slices(store: FlowStore, overlap: int) -> Iterator[Slice]:
    """Rows in their files' order, each slice after the `overlap` rows before it."""
    before = None
    for flows in store.drain(LEAST_ROWS):
        piece = _slice(flows.slice(0, 0) if before is None else before, flows, flows.slice(0, 0))
        yield piece
        before = piece.flows.take(np.arange(max(len(piece.flows) - overlap, 0), len(piece.flows)))


def _slice(before: pa.Table, flows: pa.Table, after: pa.Table) -> Slice:
    parts = [part for part in (before, flows, after) if len(part)]
    return Slice(concat(parts), len(before), len(flows))
