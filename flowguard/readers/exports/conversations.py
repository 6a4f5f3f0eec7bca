"""Gather the records of each conversation, however many there are and in whatever order they come."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.output import writing
from flowguard.readers.batches import concat

IN_MEMORY = 1 << 19  # records; more than this wait in a temporary file
GROUP = 1 << 17  # records that are joined at once, where conversations allow
BUCKET = "bucket"
_BUCKETS = 256
_DEPTH = 4  # a record's hash has this many bytes, and each level of splitting uses one
_MIX = np.uint64(0x9E3779B97F4A7C15)

Piece = tuple[pa.Schema, int, int, int]  # and its offset, length and rows


def with_buckets(records: pa.Table) -> pa.Table:
    """Add a hash that is the same for both directions of a conversation."""
    total = np.zeros(len(records), np.uint64)
    for side in ("src", "dst"):
        words = addresses.halves(records[f"{side}_ip"])
        end = (words[:, 0] * _MIX + words[:, 1]) * _MIX + numbers(records, f"{side}_port", 0).view(np.uint64)
        total += (end ^ end >> np.uint64(29)) * _MIX
    return records.append_column(BUCKET, pa.array((total >> np.uint64(32)).astype(np.uint32)))


def whole_conversations(tables: Iterable[pa.Table], depth: int = 0) -> Iterator[pa.Table]:
    """The same records, regrouped so that no conversation is split. Each keeps its records' order.

    Only a single conversation of more than IN_MEMORY records is split, in the order its records came.
    """
    runs = _runs(tables, IN_MEMORY)
    first = next(runs, None)
    if first is None:
        return
    if len(first) < IN_MEMORY or depth == _DEPTH:
        yield first
        yield from runs
        return
    with writing("a temporary file of flow records"), tempfile.TemporaryFile(prefix="flowguard-") as file:
        buckets: list[list[Piece]] = [[] for _ in range(_BUCKETS)]
        _spill(first, depth, file, buckets)
        del first
        for run in runs:
            _spill(run, depth, file, buckets)
        small = []
        for pieces in buckets:
            if sum(rows for *_, rows in pieces) >= IN_MEMORY:
                yield from whole_conversations(_load(pieces, file), depth + 1)
            elif pieces:
                small.append(pieces)
        yield from _runs((concat(list(_load(pieces, file))) for pieces in small), GROUP)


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


def _spill(run: pa.Table, depth: int, file: IO[bytes], buckets: list[list[Piece]]) -> None:
    bucket = (run[BUCKET].to_numpy() >> 8 * (_DEPTH - 1 - depth)).astype(np.uint8)
    (batch,) = run.take(np.argsort(bucket, kind="stable")).combine_chunks().to_batches()
    start = 0
    for pieces, rows in zip(buckets, np.bincount(bucket, minlength=_BUCKETS).tolist(), strict=True):
        if rows:
            pieces.append((run.schema, file.tell(), file.write(batch.slice(start, rows).serialize()), rows))
            start += rows


def _load(pieces: list[Piece], file: IO[bytes]) -> Iterator[pa.Table]:
    for schema, offset, length, _ in pieces:
        file.seek(offset)
        yield pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(file.read(length)), schema)])
