"""Flows that have just been read, matched with those that the state holds, so that each is told once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import numbers
from flowguard.incidents.keys import beginnings, group, ranks
from flowguard.incidents.times import flow_times
from flowguard.readers.batches import with_columns
from flowguard.readers.carry import IS_OPEN, Carry
from flowguard.readers.nfstream.conversations import flow_conversations
from flowguard.runtime.hashing import combine

# What the state notes of a flow. All are null for one that is new.
TOLD = "told"  # as the collector counts it
IS_SETTLED = "is_settled"  # it is context only, and is not judged again
NAMED = {name: f"named.{name}" for name in ("application", "hostname")}  # after scoring
NOTES = pa.schema(
    [(TOLD, pa.int8()), (IS_SETTLED, pa.bool_()), *((name, pa.string()) for name in NAMED.values())]
)

_SIZES = ("src_packets", "src_bytes", "dst_packets", "dst_bytes")


def is_true(flows: pa.Table, name: str) -> np.ndarray:
    return np.asarray(flows[name].fill_null(False))


def is_captured(flows: pa.Table) -> np.ndarray:
    return np.asarray(flows["row"].is_null())


def matched(flows: pa.Table, carry: Carry, input_numbers: np.ndarray) -> pa.Table:
    """Each flow once. One that was given again takes the place, and the notes, of the state's."""
    is_held = np.asarray(flows[TOLD].is_valid())
    if not is_held.any():
        return flows
    has_resumed = np.where(is_captured(flows), carry.resumed_captures, carry.resumed_exports)
    beginning = combine(*beginnings(flows))
    file, row = input_numbers[flows["input"].to_numpy()], numbers(flows, "row", 0)
    first_record = combine(beginning, file, row)
    has_woken = np.isin(first_record, first_record[~is_held]) & ~is_true(flows, IS_SETTLED)
    outdated = is_held & ((is_true(flows, IS_OPEN) & has_resumed) | has_woken)
    heirs, former = _heirs(flows, beginning, np.flatnonzero(~is_held), np.flatnonzero(outdated))
    source = np.arange(len(flows))
    source[heirs] = former
    flows = with_columns(flows, {name: flows[name].take(source) for name in NOTES.names})

    kept, new = ~outdated, np.flatnonzero(flows[TOLD].is_null())
    kept[_repeats(flows, beginning, new, np.flatnonzero(is_held & ~outdated), file)] = False
    return flows.filter(kept)


def _heirs(
    flows: pa.Table, beginning: np.ndarray, arrived: np.ndarray, outdated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The flows that go on from outdated ones, and those."""
    heirs, former = _pairs(beginning, arrived, outdated)
    # A record that came late, such as the request to a reply, can have moved a flow's start.
    others = np.setdiff1d(arrived, heirs), np.setdiff1d(outdated, former)
    if not len(others[1]):
        return heirs, former
    moved, before = _pairs(flow_conversations(flows), *others)
    start, end = flow_times(flows)
    overlap = (start[moved] <= end[before]) & (start[before] <= end[moved])
    return np.append(heirs, moved[overlap]), np.append(former, before[overlap])


def _repeats(
    flows: pa.Table, beginning: np.ndarray, new: np.ndarray, held: np.ndarray, file: np.ndarray
) -> np.ndarray:
    """The new flows that were read before from another file, as when exports overlap."""
    content = combine(beginning, *(numbers(flows, name, -1) for name in _SIZES))
    copies, originals = _pairs(content, new, held)
    row = numbers(flows, "row", 0)
    return np.asarray(copies[(file[copies] != file[originals]) | (row[copies] == row[originals])])


def _pairs(keys: np.ndarray, rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and others that have the same key, one to one and in order."""
    ours, theirs = (combine(keys[own], ranks(group(keys[own]))) for own in (rows, others))
    found = pc.index_in(ours, pa.array(theirs))
    return rows[np.asarray(found.is_valid())], others[found.drop_null().to_numpy()]
