"""Bring each conversation's records together, however many there are and in whatever order they come."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import SIDES, numbers
from flowguard.readers.batches import concat
from flowguard.runtime.hashing import combine
from flowguard.runtime.parallel import in_threads
from flowguard.runtime.spill import Spilled, SpillFile

IN_MEMORY = 1 << 19  # records; more than this wait in a temporary file
RUN = 1 << 16  # the fewest records that are worked on at once; many more would not fit the processor's cache
_BUCKET_BITS = 6  # of a conversation's hash, which choose its bucket
_MAX_DEPTH = 6  # times that an overfull bucket is split again
_DEPTH_OF_PORTS = 2  # the first splits, which go by the ports alone

Hashes = Callable[[pa.Table, int], np.ndarray]  # of each record's conversation, at a depth of splitting


def conversation_hashes(records: pa.Table, depth: int = 0) -> np.ndarray:
    """A sum over the two ends, so it is the same in both directions.

    The addresses count only where the ports alone leave too many records together. So a reply that names
    a NAT's address stays with its request.
    """
    total = np.zeros(len(records), np.uint64)
    for side in SIDES:
        address = addresses.halves(records[f"{side}_ip"]).T if depth >= _DEPTH_OF_PORTS else ()
        total += combine(numbers(records, f"{side}_port", 0), *address)
    return total


def whole_conversations(
    tables: Iterable[pa.Table], hashes: Hashes = conversation_hashes, depth: int = 0
) -> Iterator[pa.Table]:
    """The same records, regrouped so that no conversation is split. Each keeps its records' order.

    Only a single conversation of more than IN_MEMORY records is split, in the order its records came.
    """
    tables = iter(tables)
    first = next(_combined(tables, IN_MEMORY), None)
    if first is None:
        return
    if len(first) < IN_MEMORY or depth == _MAX_DEPTH:
        yield first
        yield from _combined(tables, IN_MEMORY)
        return
    tables = chain(iter([first.slice(start, RUN) for start in range(0, len(first), RUN)]), tables)
    del first
    file = SpillFile(compression=None)  # the pieces are too small to compress quickly
    buckets: dict[int, list[Spilled]] = defaultdict(list)
    for spilled in in_threads(partial(_spill_by_bucket, file, hashes, depth), _combined(tables, RUN)):
        for bucket, piece in spilled.items():
            buckets[bucket].append(piece)
    small = []
    for _, pieces in sorted(buckets.items()):
        if sum(piece.rows for piece in pieces) >= IN_MEMORY:
            yield from whole_conversations(map(file.read, pieces), hashes, depth + 1)
        else:
            small.append(pieces)
    yield from _combined((concat([file.read(piece) for piece in pieces]) for pieces in small), RUN)


def _combined(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The tables put end to end, so that each but the last has at least so many rows."""
    waiting, count = [], 0
    for table in tables:
        waiting.append(table)
        count += len(table)
        if count >= rows:
            yield concat(waiting)
            waiting, count = [], 0
    if count:
        yield concat(waiting)


def _spill_by_bucket(file: SpillFile, hashes: Hashes, depth: int, records: pa.Table) -> dict[int, Spilled]:
    """Each depth takes the next bits of the hash, so that it divides a bucket of the depth before."""
    unused = hashes(records, depth) << _BUCKET_BITS * depth
    buckets = (unused >> 64 - _BUCKET_BITS).astype(np.uint8)
    records = records.combine_chunks().take(np.argsort(buckets, kind="stable"))
    counts = np.bincount(buckets)
    starts = np.cumsum(counts) - counts
    return {at: file.write(records.slice(starts[at], counts[at])) for at in np.flatnonzero(counts).tolist()}
