"""The built-in meter: holds the open flows, and gives the finished ones as flow tables."""

import secrets
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flowguard.protocols.texts import SIZE_BITS, SIZE_MASK, Texts
from flowguard.readers.capture.metering import (
    ENTRY,
    FLOW,
    IDLE,
    SIDE,
    STATE,
    TEXT_COLUMNS,
    TEXT_PER_PACKET,
    index_flows,
    meter_packets,
)
from flowguard.readers.capture.packets import Block
from flowguard.readers.capture.splicing import copy_ranges
from flowguard.readers.capture.summary import summarise

SPARE_FLOWS = 1 << 15  # room that a sweep leaves, at the least
BATCH_FLOWS = 1 << 15
_TEXT_PER_FLOW = 64


class Meter:
    """Whether a flow is over is decided when its key next appears, so sweeping only frees memory."""

    def __init__(self, numbered: bool = False) -> None:
        self._numbered = numbered
        self._state = np.zeros(1, STATE)
        self._state["seed"] = secrets.randbits(64)
        self._flows, self._sides = np.zeros(SPARE_FLOWS, FLOW), np.zeros((SPARE_FLOWS, 2), SIDE)
        self._texts = Texts(np.zeros(0, np.uint8), np.zeros(1, np.int64))
        self._make_room(0)

    def add(self, block: Block) -> Iterator[pa.Table]:
        """Meter a block, filling in each packet's `flow` and `rank`, and give any flows swept out."""
        packets = block.packets
        while True:
            held = (self._flows, self._sides, self._index, self._texts, self._state)
            packets = packets[meter_packets(block.data, packets, *held) :]
            if not len(packets):
                return
            yield from self._sweep()

    def finish(self) -> Iterator[pa.Table]:
        count = int(self._state["count"][0])
        for start in range(0, count, BATCH_FLOWS):
            rows = slice(start, min(start + BATCH_FLOWS, count))
            yield summarise(self._flows[rows], self._sides[rows], self._texts.buffer, self._numbered)

    def _sweep(self) -> Iterator[pa.Table]:
        state = self._state[0]
        count = state["count"]
        over = self._flows["replaced"][:count] | (self._flows["end"][:count] <= state["clock"] - IDLE)
        over[: state["first_open"]] = True
        for rows in _batches(np.flatnonzero(over)):
            yield summarise(
                self._flows.take(rows), self._sides.take(rows, axis=0), self._texts.buffer, self._numbered
            )
        kept = np.flatnonzero(~over)
        if len(kept) < count:
            _move_to_front(self._flows, kept)
            _move_to_front(self._sides, kept)
        self._make_room(len(kept))

    def _make_room(self, count: int) -> None:
        """Leave room in proportion to the flows held, so that sweeping costs a constant time per flow."""
        capacity = count + max(SPARE_FLOWS, count // 2)
        if not capacity <= len(self._flows) <= 4 * capacity:
            # In place, since a copy would double a flood's memory. No view of these outlives a call.
            self._flows.resize(capacity, refcheck=False)
            self._sides.resize((capacity, 2), refcheck=False)
        held = self._flows[:count]
        self._texts = _compacted(self._texts, held, _TEXT_PER_FLOW * capacity + TEXT_PER_PACKET)
        self._index = np.zeros(1 << (2 * len(self._flows) - 1).bit_length(), ENTRY)
        index_flows(held, self._index)
        self._state[["count", "first_open"]] = (count, 0)


def _compacted(texts: Texts, flows: np.ndarray, room: int) -> Texts:
    """A buffer of these flows' texts alone, to which their references then point."""
    references = np.concatenate([flows[name] for name in TEXT_COLUMNS])
    sizes = references & SIZE_MASK
    kept, offsets = copy_ranges(texts.buffer, references >> SIZE_BITS, sizes)
    references = np.where(sizes > 0, offsets[:-1] << SIZE_BITS | sizes, 0)
    for name, own in zip(TEXT_COLUMNS, np.split(references, len(TEXT_COLUMNS)), strict=True):
        flows[name] = own
    buffer = np.empty(2 * len(kept) + room, np.uint8)
    buffer[: len(kept)] = kept
    return Texts(buffer, offsets[-1:].copy())


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BATCH_FLOWS] for start in range(0, len(rows), BATCH_FLOWS)]


def _move_to_front(records: np.ndarray, rows: np.ndarray) -> None:
    """Keep these rows, which ascend, and clear the rest."""
    raw = records.view(np.uint8).reshape(len(records), -1)  # numpy would copy records field by field
    moved = 0
    for batch in _batches(rows):
        raw[moved : moved + len(batch)] = raw.take(batch, axis=0)
        moved += len(batch)
    raw[moved:] = 0
