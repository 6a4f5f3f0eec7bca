"""Put two exports that hold a direction each on one clock, where their records prove the skew.

Many exporters give both directions their flow's times. Two such records last equally long, so what lies
between their starts is no round trip; and if it is the same for most flows, it is the clocks'.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from flowguard.readers.batches import with_columns
from flowguard.readers.exports.placing import FROM_HIGH, FROM_LOW, NO_TIME, Placed
from flowguard.readers.exports.stretches import least, most, numbered
from flowguard.readers.exports.twins import LEAST_SIGNS, SKEW
from flowguard.runtime.hashing import combine


def on_one_clock(records: pa.Table, placed: Placed) -> tuple[pa.Table, Placed]:
    """The earlier clock is kept."""
    inputs = records["input"].to_numpy()
    if (inputs == inputs[0]).all() or not (ahead := _ahead(placed, inputs)).any():
        return records, placed
    shift = ahead[inputs] * (placed.start != NO_TIME)
    placed = replace(placed, start=placed.start - shift, end=placed.end - shift)
    start = pa.array(placed.start, records["start"].type, mask=np.asarray(records["start"].is_null()))
    return with_columns(records, {"start": start}), placed


def _ahead(placed: Placed, inputs: np.ndarray) -> np.ndarray:
    """By input, in microseconds."""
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
    return ahead
