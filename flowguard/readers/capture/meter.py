"""The built-in meter: holds the open flows, and gives the finished ones as flow tables."""

import secrets
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from flowguard.protocols.announcements import Announcements, Outbox
from flowguard.protocols.texts import SIZE_BITS, SIZE_MASK, Texts
from flowguard.readers.capture.metering import (
    ENTRY,
    FLOW,
    IDLE,
    LONGEST_PAUSE,
    SIDE,
    STATE,
    TEXT_COLUMNS,
    TEXT_PER_PACKET,
    index_flows,
    may_go_on,
    meter_packets,
)
from flowguard.readers.capture.openings import OpeningStore
from flowguard.readers.capture.packets import Block
from flowguard.readers.capture.reassembly import MAX_FLOWS
from flowguard.readers.capture.summary import summarise
from flowguard.runtime.parallel import thread_pool
from flowguard.runtime.splicing import copy_ranges

BATCH_FLOWS = MAX_FLOWS
# Room that a sweep leaves, at the least. About as many flows end by the next, and should fit in one batch.
SPARE_FLOWS = BATCH_FLOWS * 7 // 8
FLOOD_FLOWS = 1 << 20  # that end at once
MAX_PAUSED = 1 << 16  # connections that are remembered past the idle time-out; the latest stay
_OUTBOX_ENTRIES = 1 << 18
_TEXT_PER_FLOW = 64

# A batch of finished flows. Calling it does the slow part, which reads their openings, on any thread.
Finished = Callable[[], pa.Table]


class Meter:
    """Whether a flow is over is decided when its key next appears, so sweeping only frees memory."""

    def __init__(self, announcements: Announcements, numbered: bool = False) -> None:
        self._announcements = announcements
        self._numbered = numbered
        self._state = np.zeros(1, STATE)
        self._state["seed"] = secrets.randbits(64)
        self._flows, self._sides = np.empty(SPARE_FLOWS, FLOW), np.empty((SPARE_FLOWS, 2), SIDE)
        self._texts = Texts.empty(0)
        self._outbox = Outbox.empty(_OUTBOX_ENTRIES)
        self._openings = OpeningStore()
        self._make_room(0)

    def add(self, block: Block) -> Iterator[Finished]:
        """Meter a block, filling in each packet's `flow` and `rank`, and give any flows swept out."""
        packets = block.packets
        while True:
            stores = (self._index, self._texts, self._outbox, self._openings.segments, self._state)
            packets = packets[meter_packets(block.data, packets, self._flows, self._sides, *stores) :]
            if not len(packets):
                return
            yield from self._sweep()

    def finish(self) -> Iterator[Finished]:
        self._deliver_announcements()
        # Whatever takes a flood's flows needs the memory, so each batch gets its own, which goes with it.
        del self._index
        batches = []
        for slots in reversed(batches_of(np.flatnonzero(~self._flows["paused"][: self._state["count"][0]]))):
            batches.append(self._copied(slots))
            self._resize(slots[0])
        while batches:
            yield self._finished(*batches.pop())

    def _sweep(self) -> Iterator[Finished]:
        state = self._state[0]
        flows, sides = self._flows[: state["count"]], self._sides[: state["count"]]
        ended, silence = flows["replaced"].copy(), state["clock"] - flows["end"]
        # A replaced flow waits too, for what other flows announce soon after its start.
        over = (silence >= IDLE) | (ended & (state["clock"] - flows["start"] >= IDLE))
        ended[: state["first_open"]] = over[: state["first_open"]] = True
        yield from self._with_announcements(batches_of(np.flatnonzero(over & ~flows["paused"])))
        silent = np.flatnonzero(over & ~ended & (silence < LONGEST_PAUSE))
        paused = np.zeros_like(over)
        paused[silent[may_go_on(flows["protocol"][silent], *sides["flags"][silent].T)][-MAX_PAUSED:]] = True
        flows["paused"] = paused
        kept = np.flatnonzero(~over | paused)
        del silence
        self._openings.keep_only(flows, sides, kept, ~over[kept])
        if len(kept) < len(flows):
            _move_to_front(self._flows, kept)
            _move_to_front(self._sides, kept)
        del flows, sides  # views, which resizing would leave dangling
        self._make_room(len(kept))

    def _with_announcements(self, batches: list[np.ndarray]) -> Iterator[Finished]:
        """The batches, once the announcements are delivered. Another thread does that meanwhile."""
        finished = (self._finished(*self._copied(slots)) for slots in batches)
        with thread_pool(1) as pool:
            delivery = pool.submit(self._deliver_announcements)
            first = list(islice(finished, 1))
            delivery.result()
        while first:
            yield first.pop()
        yield from finished

    def _copied(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slots, with copies of their flows and sides."""
        return slots, self._flows.take(slots), self._sides.take(slots, axis=0)

    def _finished(self, slots: np.ndarray, flows: np.ndarray, sides: np.ndarray) -> Finished:
        read_openings, texts = self._openings.reader(slots, flows, sides), self._texts
        return lambda: summarise(flows, sides, texts, read_openings(), self._numbered)

    def _deliver_announcements(self) -> None:
        entries = self._outbox.entries[: self._outbox.used[0]]
        for kind in np.unique(entries["kind"]).tolist():
            own = entries.compress(entries["kind"] == kind)
            texts = self._texts.column(own["text"], pa.string())
            self._announcements.add(kind, own["key"], own["since"], own["until"], texts)
        self._outbox.used[0] = 0

    def _make_room(self, count: int) -> None:
        """Leave room in proportion to the flows held, so that sweeping costs a constant time per flow."""
        capacity = count + max(SPARE_FLOWS, count // 2)
        if not capacity <= len(self._flows) <= 4 * capacity:
            self._resize(capacity)
        held = self._flows[:count]
        self._texts = _compacted(self._texts, held, _TEXT_PER_FLOW * capacity + TEXT_PER_PACKET)
        self._index = np.zeros(1 << (2 * len(self._flows) - 1).bit_length(), ENTRY)
        index_flows(held, self._index, self._state)
        self._state[["count", "first_open"]] = (count, 0)

    def _resize(self, capacity: int) -> None:
        """In place, since a copy would double a flood's memory. No view of these outlives a call."""
        for records in (self._flows, self._sides):
            records.flags.writeable = False  # or NumPy would clear the new rows, which takes their memory now
            records.resize((capacity, *records.shape[1:]), refcheck=False)
            records.flags.writeable = True


def _compacted(texts: Texts, flows: np.ndarray, room: int) -> Texts:
    """A buffer of these flows' texts alone, to which their references then point."""
    pieces, used = [], 0
    for name in TEXT_COLUMNS:
        rows = np.flatnonzero(flows[name])
        references = flows[name][rows]
        kept, offsets = copy_ranges(texts.buffer, references >> SIZE_BITS, references & SIZE_MASK)
        flows[name][rows] = used + offsets[:-1] << SIZE_BITS | references & SIZE_MASK
        pieces.append(kept)
        used += len(kept)
    buffer = np.empty(2 * used + room, np.uint8)
    np.concatenate(pieces, out=buffer[:used])
    return Texts(buffer, np.array([used], np.int64))


def batches_of(rows: np.ndarray) -> list[np.ndarray]:
    """A flood's are smaller, since a dozen are under way while the meter still holds all its flows."""
    size = BATCH_FLOWS if len(rows) < FLOOD_FLOWS else BATCH_FLOWS // 3
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _move_to_front(records: np.ndarray, rows: np.ndarray) -> None:
    """The rows ascend."""
    raw = records.view(np.uint8).reshape(len(records), -1)  # numpy would copy records field by field
    moved = 0
    for batch in batches_of(rows):
        raw[moved : moved + len(batch)] = raw.take(batch, axis=0)
        moved += len(batch)
