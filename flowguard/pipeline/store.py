"""Flows in any order go in, and come out sorted. What does not fit in memory waits in Parquet files."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from flowguard.readers.batches import common_schema, concat
from flowguard.runtime.files import writing
from flowguard.runtime.memory import release_memory

MEMORY_LIMIT = 192 << 20  # bytes held before they are sorted and spilled
GROUP_ROWS = 1 << 15  # in a Parquet row group, the least that can be read back


@dataclass(frozen=True)
class Order:
    """A key to sort flows by. They are handed out in whole spans of it, such as hours."""

    keys: Callable[[pa.Table], np.ndarray]
    span: int


class _Run:
    """Sorted flows on disk. The file has no name, so it goes away however the process ends."""

    def __init__(self, flows: pa.Table, keys: np.ndarray) -> None:
        import pyarrow.parquet as pq

        self.firsts = keys[::GROUP_ROWS].copy()
        self.lasts = np.append(keys[GROUP_ROWS - 1 : -1 : GROUP_ROWS], keys[-1])
        with writing(f"a temporary file in {tempfile.gettempdir()} (TMPDIR chooses the folder)"):
            self.file: IO[bytes] = tempfile.TemporaryFile(prefix="flowguard-")  # noqa: SIM115
            pq.write_table(
                flows, self.file, GROUP_ROWS, compression="lz4", use_dictionary=False, write_statistics=False
            )
            self.file.flush()
        self.parquet = pq.ParquetFile(self.file, pre_buffer=False)

    def around(self, low: int, high: int) -> pa.Table:
        """The row groups that hold keys from `low` up to `high`."""
        groups = np.flatnonzero((self.lasts >= low) & (self.firsts < high))
        return self.parquet.read_row_groups(groups.tolist(), use_threads=False)


class FlowStore:
    """Flows with equal keys keep the order in which they were added."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.counts: Counter[int] = Counter()  # of flows, by span
        self._schema = pa.schema([])
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._runs: list[_Run] = []

    def add(self, flows: pa.Table) -> None:
        spans, counts = np.unique(self.order.keys(flows) // self.order.span, return_counts=True)
        self.counts.update(dict(zip(spans.tolist(), counts.tolist(), strict=True)))
        self._schema = common_schema([self._schema, flows.schema])
        # Half of an export's columns are empty. They are left out here, and cost no memory when put back.
        flows = flows.select([name for name in flows.column_names if flows[name].null_count < len(flows)])
        self._held.append(flows)
        self._held_bytes += flows.nbytes
        if self._held_bytes > MEMORY_LIMIT:
            self._spill()

    def drain(self, size: int) -> Iterator[pa.Table]:
        """Every flow once, in order, in blocks of whole spans. Only a lone span can exceed `size` rows."""
        if not self._runs:
            flows, offset = self._sorted(self._held)[0], 0
            for _, _, rows in self._blocks(size):
                yield self._completed(flows.slice(offset, rows))
                offset += rows
            return
        if self._held:
            self._spill()
        for first, last, _ in self._blocks(size):
            low, high = first * self.order.span, (last + 1) * self.order.span
            parts = [self._between(run.around(low, high), low, high) for run in self._runs]
            yield self._completed(self._sorted(parts)[0])
        for run in self._runs:
            run.file.close()

    def _blocks(self, size: int) -> list[tuple[int, int, int]]:
        """Each block's first span, last span and rows."""
        blocks: list[tuple[int, int, int]] = []
        for span, rows in sorted(self.counts.items()):
            if blocks and blocks[-1][2] + rows <= size:
                blocks[-1] = (blocks[-1][0], span, blocks[-1][2] + rows)
            else:
                blocks.append((span, span, rows))
        return blocks

    def _spill(self) -> None:
        self._runs.append(_Run(*self._sorted(self._held)))
        self._held_bytes = 0
        release_memory()

    def _completed(self, flows: pa.Table) -> pa.Table:
        present = set(flows.column_names)
        columns = [
            flows[own.name].cast(own.type) if own.name in present else _nulls(len(flows), own.type)
            for own in self._schema
        ]
        return pa.table(columns, self._schema.names)

    def _between(self, flows: pa.Table, low: int, high: int) -> pa.Table:
        first, last = np.searchsorted(self.order.keys(flows), (low, high))
        return flows.slice(first, last - first)

    def _sorted(self, parts: list[pa.Table]) -> tuple[pa.Table, np.ndarray]:
        """Empties the list, and frees each column once it is copied, so the flows are never held twice."""
        flows = concat(parts)
        parts.clear()
        keys = self.order.keys(flows)
        if np.all(keys[:-1] <= keys[1:]):
            return flows, keys
        order = np.argsort(keys, kind="stable")
        columns = dict(zip(flows.column_names, flows.columns, strict=True))
        del flows
        return pa.table({name: columns.pop(name).take(order) for name in list(columns)}), keys[order]


def _nulls(count: int, kind: pa.DataType) -> pa.Array:
    """As `pa.nulls`, but on fresh pages of zeros, which take no memory while nothing is written to them."""
    if pa.types.is_null(kind) or kind.num_fields or pa.types.is_dictionary(kind):
        return pa.nulls(count, kind)
    zeros = pa.py_buffer(np.zeros(16 * (count + 1), np.uint8))  # enough for the widest column, an address
    return pa.Array.from_buffers(kind, count, [zeros] * kind.num_buffers, count)
