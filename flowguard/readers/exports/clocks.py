"""Put two exports that hold a direction each on one clock, where their records prove the skew.

Many exporters give both directions their flow's times. Two such records last equally long, so what lies
between their starts is no round trip; and if it is the same for most flows, it is the clocks'.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from flowguard.readers.batches import concat, with_columns
from flowguard.readers.exports.conversations import conversation_hashes
from flowguard.readers.exports.placing import FROM_HIGH, FROM_LOW, NO_TIME, Placed
from flowguard.readers.exports.stretches import least, most, numbered
from flowguard.readers.exports.twins import LEAST_SIGNS, SKEW
from flowguard.runtime.hashing import combine

MOST_WITNESSES = 1 << 17  # records

Skews = dict[int, int]  # by input: how many microseconds its clock is ahead


class Witnesses:
    """The lasting records of all the inputs, so that each input's skew is settled once.

    Past MOST_WITNESSES it keeps whole conversations, chosen by hash, so their order is of no account.
    """

    def __init__(self) -> None:
        self.tables: list[pa.Table] = []
        self._count, self._most_hash = 0, (1 << 64) - 1

    def noted(self, records: pa.Table) -> pa.Table:
        if "duration" in records.column_names:  # a side log has none
            self._keep(records, records["duration"].fill_null(0).to_numpy() > 0)
        while self._count > MOST_WITNESSES:
            kept, self.tables, self._count = concat(self.tables), [], 0
            self._most_hash >>= 1
            self._keep(kept, True)
        return records

    def _keep(self, records: pa.Table, wanted: np.ndarray | bool) -> None:
        if len(kept := records.filter(wanted & (conversation_hashes(records) < self._most_hash))):
            self.tables.append(kept)
            self._count += len(kept)


def on_one_clock(records: pa.Table, placed: Placed, skews: Skews) -> tuple[pa.Table, Placed]:
    if not skews:
        return records, placed
    inputs = records["input"].to_numpy()
    shift = np.array([skews.get(index, 0) for index in range(inputs.max() + 1)])[inputs]
    shift *= placed.start != NO_TIME
    placed = replace(placed, start=placed.start - shift, end=placed.end - shift)
    start = pa.array(placed.start, records["start"].type, mask=np.asarray(records["start"].is_null()))
    return with_columns(records, {"start": start}), placed


def find_skews(records: pa.Table, placed: Placed) -> Skews:
    """From the witnesses. The earlier clock is taken to be right."""
    inputs = records["input"].to_numpy()
    conversation, length = placed.conversation, placed.end - placed.start
    lasting = ((placed.sides == FROM_LOW) | (placed.sides == FROM_HIGH)) & (length > 0)
    rows = np.flatnonzero(lasting & (least(conversation, inputs) != most(conversation, inputs)))
    rows = rows[np.lexsort((placed.start[rows], length[rows], conversation[rows]))]
    first, second = rows[:-1], rows[1:]
    delay = placed.start[second] - placed.start[first]
    paired = (conversation[first] == conversation[second]) & (length[first] == length[second])
    paired &= (placed.sides[first] != placed.sides[second]) & (inputs[first] != inputs[second])
    paired &= (delay > 0) & (delay <= SKEW)
    early, late, delay = inputs[first[paired]], inputs[second[paired]], delay[paired]

    skew = numbered(combine(early, late, delay))
    # A conversation that went only one way says nothing, for or against.
    two_way = (most(conversation, placed.sides & FROM_LOW) > 0) & (
        most(conversation, placed.sides) >= FROM_HIGH
    )
    agreeing, sizes = np.bincount(skew)[skew], np.bincount(inputs, two_way & (length > 0))
    proven = (agreeing >= LEAST_SIGNS) & (2 * agreeing > np.minimum(sizes[early], sizes[late]))
    ahead = np.zeros(len(sizes), np.int64)
    np.maximum.at(ahead, late[proven], delay[proven])
    return {index: int(ahead[index]) for index in np.flatnonzero(ahead).tolist()}
