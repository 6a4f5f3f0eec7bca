"""Flows in any order go in, and come out sorted. What does not fit in memory waits in a temporary file."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from flowguard.protocols.nulls import rearranged
from flowguard.readers.batches import common_schema, concat, conform, without_empty_columns
from flowguard.runtime.mapped import mapped_table
from flowguard.runtime.memory import is_memory_short, nulls_without_memory, release_memory
from flowguard.runtime.parallel import in_threads
from flowguard.runtime.spill import Spilled, SpillFile

MEMORY_LIMIT = 304 << 20  # bytes held; past this they are spilled, as soon as the process is large
PIECE_ROWS = 1 << 15  # spilled together, and so the least that can be read back
LARGEST_BLOCK = 256 << 20  # bytes; a larger one, such as a flood, stays on disk
PIECES_AT_ONCE = 4  # of such a block, that are sorted together
MAX_OVERLAP = 3  # pieces, spilled together, that may span one key; past this they are sorted first


@dataclass(frozen=True)
class SortKey:
    """A key to sort flows by. They are handed out in whole spans of it, such as hours."""

    keys: Callable[[pa.Table], np.ndarray]
    span: int
    settled: Callable[[pa.Table], np.ndarray] | None = None  # the rows by key, with ties in a fixed order


@dataclass(frozen=True)
class _Piece:
    """Flows with nearby keys, in any order."""

    least: int  # key
    most: int
    size: int  # bytes, once read
    schema: pa.Schema
    kept: pa.Table | Spilled


class FlowStore:
    """Unless the order settles ties, flows with equal keys keep the order in which they were added."""

    def __init__(self, order: SortKey) -> None:
        self.order = order
        self.counts: Counter[int] = Counter()  # of flows, by span
        self._schema = pa.schema([])
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._file = SpillFile()
        self._pieces: list[_Piece] = []

    def add(self, flows: pa.Table) -> None:
        spans, counts = np.unique(self.order.keys(flows) // self.order.span, return_counts=True)
        self.counts.update(dict(zip(spans.tolist(), counts.tolist(), strict=True)))
        self._schema = common_schema([self._schema, flows.schema])
        # Half of an export's columns are empty. They are left out here, and cost no memory when put back.
        flows = without_empty_columns(flows)
        self._held.append(flows)
        self._held_bytes += flows.nbytes
        if self._held_bytes > MEMORY_LIMIT and is_memory_short():
            self._cut_into_pieces(spill=True)

    def drain(self, size: int) -> Iterator[pa.Table]:
        """Every flow once, in order, in blocks of whole spans. Only a lone span can exceed `size` rows."""
        if self._held:
            self._cut_into_pieces(spill=bool(self._pieces))
        for first, last, _ in self._blocks(size):
            yield self._completed(self._taken(first * self.order.span, (last + 1) * self.order.span))
        self._file = SpillFile()  # frees the disk space

    def _blocks(self, size: int) -> list[tuple[int, int, int]]:
        """Each block's first span, last span and rows."""
        blocks: list[tuple[int, int, int]] = []
        for span, rows in sorted(self.counts.items()):
            if blocks and blocks[-1][2] + rows <= size:
                blocks[-1] = (blocks[-1][0], span, blocks[-1][2] + rows)
            else:
                blocks.append((span, span, rows))
        return blocks

    def _taken(self, low: int, high: int) -> pa.Table:
        block = self._block(low, high)
        self._pieces = [piece for piece in self._pieces if piece.most >= high]
        return block

    def _block(self, low: int, high: int) -> pa.Table:
        """The flows whose keys are at least `low`, and below `high`."""
        pieces = self._overlapping(low, high)
        if sum(piece.size for piece in pieces) <= LARGEST_BLOCK:
            return self._read(low, high)
        starts = sorted({piece.least for piece in pieces if piece.least >= low})
        cuts = [low, *starts[PIECES_AT_ONCE::PIECES_AT_ONCE], high]
        schema = common_schema(piece.schema for piece in pieces)
        return mapped_table((conform(self._read(*stretch), schema) for stretch in pairwise(cuts)), schema)

    def _overlapping(self, low: int, high: int) -> list[_Piece]:
        return [piece for piece in self._pieces if piece.most >= low and piece.least < high]

    def _read(self, low: int, high: int) -> pa.Table:
        kept = (piece.kept for piece in self._overlapping(low, high))
        pieces = (self._file.read(one) if isinstance(one, Spilled) else one for one in kept)
        return self._sorted([self._thinned(piece, low, high) for piece in pieces], (low, high))

    def _cut_into_pieces(self, spill: bool) -> None:
        """Flows mostly come nearly in order, and are then sorted only once: when they are read back."""
        if _overlap(*self._key_ranges(concat(self._held))) > MAX_OVERLAP:
            self._held = [self._sorted(self._held)]
        flows = concat(self._held)
        self._held, self._held_bytes = [], 0
        for number, (least, most) in enumerate(zip(*self._key_ranges(flows), strict=True)):
            piece = flows.slice(number * PIECE_ROWS, PIECE_ROWS)
            kept = self._file.write(piece) if spill else piece
            self._pieces.append(_Piece(least, most, piece.nbytes, piece.schema, kept))
        del flows, piece, kept
        release_memory()

    def _key_ranges(self, flows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest key of each piece that these flows would make."""
        keys, firsts = self.order.keys(flows), np.arange(0, len(flows), PIECE_ROWS)
        return np.minimum.reduceat(keys, firsts), np.maximum.reduceat(keys, firsts)

    def _completed(self, flows: pa.Table) -> pa.Table:
        """With the columns that `add` left out."""
        return conform(flows, self._schema, nulls_without_memory)

    def _thinned(self, flows: pa.Table, low: int, high: int) -> pa.Table:
        """Without the flows outside these keys, if they are enough to repay a copy."""
        keys = self.order.keys(flows)
        inside = (keys >= low) & (keys < high)
        return flows if inside.mean() > 0.5 else flows.filter(inside)

    def _sorted(self, parts: list[pa.Table], between: tuple[int, int] | None = None) -> pa.Table:
        """Empties the list, and frees each column once it is copied, so the flows are never held twice."""
        flows, settled = concat(parts), self.order.settled
        parts.clear()
        order = settled(flows) if settled else np.argsort(self.order.keys(flows), kind="stable")
        if between:
            order = order[slice(*np.searchsorted(self.order.keys(flows)[order], between))]
        if np.all(np.diff(order) == 1):
            return flows.slice(order[0] if len(order) else 0, len(order))
        names, columns, places = flows.column_names, flows.columns, np.full(len(flows), -1)
        del flows
        places[order] = np.arange(len(order))
        take = partial(rearranged, order=pa.array(order), places=places)
        return pa.table(list(in_threads(take, (columns.pop(0) for _ in names))), names)


def _overlap(least: np.ndarray, most: np.ndarray) -> int:
    """The greatest number of these ranges that hold one key."""
    begun, ended = np.arange(1, len(least) + 1), np.searchsorted(np.sort(most), np.sort(least))
    return int((begun - ended).max())
