"""The openings of the meter's flows: held in bounded memory, then read by each protocol's parser."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.ip import FIN, RST, TCP
from flowguard.readers.capture.parsing import read_openings
from flowguard.readers.capture.reassembly import MAX_FLOWS, reassemble
from flowguard.readers.capture.segments import MAX_SEGMENTS, SEGMENT, Segments
from flowguard.runtime.compiling import checked_kernel
from flowguard.runtime.parallel import in_threads
from flowguard.runtime.spill import Spilled, SpillFile
from flowguard.runtime.words import copy_bytes

# When open flows fill half of either, those that are least likely to say more are read early.
HELD_BYTES, HELD_SEGMENTS = 128 << 20, 1 << 21
_EARLY_FLOWS = MAX_FLOWS // 3  # in a batch of those, since several are under way when memory is short


@dataclass
class _ReadEarly:
    """Columns that wait on disk until their flows are over, as a flood's texts would not fit in memory."""

    numbers: np.ndarray  # of the flows, ascending
    file: SpillFile
    place: Spilled
    waiting: int  # flows that are not yet over

    def columns(self, wanted: np.ndarray) -> pa.Table:
        return self.file.read(self.place).filter(wanted)


_Wanted = list[tuple[_ReadEarly, np.ndarray]]  # with a mask of its rows


class OpeningStore:
    """A slot is a flow's place in the meter's `flows` and `sides`."""

    def __init__(self) -> None:
        records, data = np.empty(HELD_SEGMENTS, SEGMENT), np.empty(HELD_BYTES, np.uint8)
        self.segments = Segments(records, data, np.zeros(2, np.int64))
        self._early: list[_ReadEarly] = []
        self._free_spaces: list[np.ndarray] = []  # for reassembly: fresh pages would cost more than the copy

    def reader(self, slots: np.ndarray, flows: np.ndarray, sides: np.ndarray) -> Callable[[], pa.Table]:
        """Given ascending slots and copies of their records: a function to read them once, on any thread."""
        records = self._records
        rows = _rows_by_slot(slots, slots[-1] + 2).take(records["slot"], mode="clip")
        space = self._free_spaces.pop() if self._free_spaces else np.empty_like(self.segments.data)
        openings = reassemble(records, rows, self.segments.data, flows, sides, space)
        numbers, early = flows["number"].copy(), self._take_early(flows["number"])

        def read() -> pa.Table:
            columns = read_openings(openings)
            self._free_spaces.append(space)
            return _with_early(columns, numbers, early)

        return read

    def keep_only(self, flows: np.ndarray, sides: np.ndarray, slots: np.ndarray, is_open: np.ndarray) -> None:
        """The flows in `slots` are about to move to the front. Only the open ones still need their bytes."""
        rows = _rows_by_slot(slots, len(flows))
        rows[slots[~is_open]] = -1
        crowded = self._crowded_out(flows, sides, slots[is_open])
        # A file is shared while any flow waits in it, and goes when none does.
        file = self._early[-1].file if self._early else SpillFile()
        batches = [crowded[start : start + _EARLY_FLOWS] for start in range(0, len(crowded), _EARLY_FLOWS)]
        readers = (self.reader(batch, flows.take(batch), sides.take(batch, axis=0)) for batch in batches)
        places = list(in_threads(lambda read: file.write(read()), readers))
        for batch, place in zip(batches, places, strict=True):
            self._early.append(_ReadEarly(flows["number"][batch], file, place, len(batch)))
        flows["segments"][crowded], rows[crowded] = MAX_SEGMENTS, -1
        _compact(self.segments, rows)

    @property
    def _records(self) -> np.ndarray:
        return self.segments.records[: self.segments.used[0]]

    def _crowded_out(self, flows: np.ndarray, sides: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The slots that must give way, ascending: closed connections, unanswered ones, the longest silent.

        Unanswered ones come early so that a flood from forged addresses displaces no real connection.
        """
        records = self._records
        shares = np.maximum(records["kept"] / HELD_BYTES, 1 / HELD_SEGMENTS)
        held = np.bincount(records["slot"], shares, len(flows))[slots]
        if held.sum() <= 1 / 2:
            return slots[:0]
        slots, held = slots[held > 0], held[held > 0]
        still_open = (sides["flags"][slots, 0] | sides["flags"][slots, 1]) & (FIN | RST) == 0
        answered = (flows["protocol"][slots] != TCP) | (sides["packets"][slots, 1] > 0)
        order = np.lexsort((flows["end"][slots], answered, still_open))
        return np.sort(slots[order][np.cumsum(held[order][::-1])[::-1] > 1 / 2])

    def _take_early(self, numbers: np.ndarray) -> _Wanted:
        taken = []
        for early in self._early:
            if early.numbers[0] > numbers[-1] or early.numbers[-1] < numbers[0]:
                continue
            if (wanted := np.isin(early.numbers, numbers)).any():
                taken.append((early, wanted))
                early.waiting -= int(wanted.sum())
        self._early = [early for early in self._early if early.waiting]
        return taken


def _rows_by_slot(slots: np.ndarray, count: int) -> np.ndarray:
    rows = np.full(count, -1, np.int32)
    rows[slots] = np.arange(len(slots))
    return rows


def _with_early(columns: pa.Table, numbers: np.ndarray, early: _Wanted) -> pa.Table:
    if not early:
        return columns
    tables = [*(one.columns(wanted) for one, wanted in early), columns]
    owners = np.concatenate([*(one.numbers[wanted] for one, wanted in early), numbers])
    return pa.concat_tables(tables, promote_options="default").take(pc.index_in(numbers, pa.array(owners)))


@checked_kernel
def _compact(segments: Segments, new_slots: np.ndarray) -> None:
    """Move the segments of the flows that have a new slot to the front."""
    count = used = 0
    for record in segments.records[: segments.used[0]]:
        if new_slots[record.slot] >= 0:
            copy_bytes(segments.data[used:], segments.data[record.at : record.at + record.kept])
            record.slot, record.at = new_slots[record.slot], used
            segments.records[count] = record
            count, used = count + 1, used + record.kept
    segments.used[0], segments.used[1] = count, used
