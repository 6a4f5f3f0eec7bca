"""Gather the records of each conversation, however many there are and in whatever order they come."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.readers.batches import concat
from flowguard.runtime.files import writing
from flowguard.runtime.parallel import in_threads

IN_MEMORY = 1 << 19  # records; more than this wait in a temporary file
RUN = 1 << 16  # the fewest records that are worked on at once; many more would not fit the processor's cache
_BITS, _DEPTH = 6, 5  # of a record's hash that a level of splitting uses, and how many levels there are
_BUCKETS = 1 << _BITS
_MIX = np.uint64(0x9E3779B97F4A7C15)

Piece = tuple[pa.Schema, int, int, int]  # and its offset, length and rows


def whole_conversations(tables: Iterable[pa.Table], depth: int = 0) -> Iterator[pa.Table]:
    """The same records, regrouped so that no conversation is split. Each keeps its records' order.

    Only a single conversation of more than IN_MEMORY records is split, in the order its records came.
    """
    tables = iter(tables)
    first = next(_runs(tables, IN_MEMORY), None)
    if first is None:
        return
    if len(first) < IN_MEMORY or depth == _DEPTH:
        yield first
        yield from _runs(tables, IN_MEMORY)
        return
    tables = chain(iter([first.slice(start, RUN) for start in range(0, len(first), RUN)]), tables)
    del first
    with writing("a temporary file of flow records"), tempfile.TemporaryFile(prefix="flowguard-") as file:
        buckets: list[list[Piece]] = [[] for _ in range(_BUCKETS)]
        for schema, parts in in_threads(partial(_split, depth=depth), _runs(tables, RUN)):
            for bucket, rows, part in parts:
                buckets[bucket].append((schema, file.tell(), file.write(part), rows))
        small = []
        for pieces in buckets:
            if sum(rows for *_, rows in pieces) >= IN_MEMORY:
                yield from whole_conversations(_load(pieces, file), depth + 1)
            elif pieces:
                small.append(pieces)
        yield from _runs((concat(list(_load(pieces, file))) for pieces in small), RUN)


def _runs(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    waiting, count = [], 0
    for table in tables:
        waiting.append(table)
        count += len(table)
        if count >= rows:
            yield concat(waiting)
            waiting, count = [], 0
    if count:
        yield concat(waiting)


def _split(run: pa.Table, depth: int) -> tuple[pa.Schema, list[tuple[int, int, pa.Buffer]]]:
    """For each bucket that has records: its number, how many, and their bytes."""
    bucket = (_hashes(run) >> np.uint64(64 - _BITS * (depth + 1))).astype(np.uint8) % _BUCKETS
    (batch,) = run.combine_chunks().take(np.argsort(bucket, kind="stable")).to_batches()
    counts = np.bincount(bucket)
    spans = enumerate(zip((np.cumsum(counts) - counts).tolist(), counts.tolist(), strict=True))
    return run.schema, [
        (number, rows, batch.slice(at, rows).serialize()) for number, (at, rows) in spans if rows
    ]


def _hashes(records: pa.Table) -> np.ndarray:
    """The same for both directions of a conversation."""
    total = np.zeros(len(records), np.uint64)
    for side in ("src", "dst"):
        words = addresses.halves(records[f"{side}_ip"])
        end = (words[:, 0] * _MIX + words[:, 1]) * _MIX + numbers(records, f"{side}_port", 0).view(np.uint64)
        total += (end ^ end >> np.uint64(29)) * _MIX
    return total


def _load(pieces: list[Piece], file: IO[bytes]) -> Iterator[pa.Table]:
    for schema, offset, length, _ in pieces:
        file.seek(offset)
        yield pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(file.read(length)), schema)])
