"""Where several views show one conversation, keep the best.

A view is one tool's or one named exporter's records. Views count and cut a flow differently, so their
records are compared by time alone.
"""

import numpy as np
import pyarrow as pa

from flowguard.flows import MICROSECONDS, numbers
from flowguard.readers.exports.placing import FROM_HIGH, FROM_LOW, NO_TIME, Placed
from flowguard.readers.exports.stretches import is_first, least, most, numbered, stretches, total
from flowguard.readers.exports.twins import SKEW
from flowguard.runtime.hashing import combine

LAG = 60 * MICROSECONDS  # a cloud's flow log stamps a record with its window, up to this much later
_NEVER = 1 << 61


def find_beaten(
    records: pa.Table,
    placed: Placed,
    remaining: np.ndarray,
    views: np.ndarray,
    is_capture: np.ndarray,
    detail: np.ndarray,
) -> np.ndarray:
    """Marks those of the `remaining` records that a better view shows too. `detail` settles ties."""
    beaten = np.zeros(len(records), bool)
    rows = np.flatnonzero(remaining & (placed.start != NO_TIME))
    conversation, view = placed.conversation[rows], views[rows]
    rows = rows[least(conversation, view) != most(conversation, view)]
    if not len(rows):
        return beaten

    at, counts = placed.take(rows), records.select(["src_packets", "dst_packets"]).take(rows)
    stretch = stretches(at.conversation, at.start, at.end, LAG)
    part = numbered(combine(stretch, views[rows]))
    sent, received = numbers(counts, "src_packets", 1), numbers(counts, "dst_packets", 0)
    packets = {
        FROM_LOW: total(part, np.where(at.from_high, received, sent) * ~at.is_side),
        FROM_HIGH: total(part, np.where(at.from_high, sent, received) * ~at.is_side),
    }
    low, high = packets.values()
    first = least(part, at.start)
    rank = _ranks(
        part, (views[rows], -first, detail[rows], low + high, (low > 0) & (high > 0), is_capture[rows])
    )

    for side, count in packets.items():
        # Each direction has its own best view, as routing may send the two past different exporters.
        best = rank == most(stretch, np.where(count > 0, rank, -1))
        same_count = count == most(stretch, np.where(best, count, -1))
        shown = _is_covered(at, stretch, best) | same_count
        beaten[rows] |= shown & ~best & (at.sides & side > 0)
    beaten[rows] |= at.is_side & _is_covered(at, stretch, is_capture[rows])
    return beaten


def _ranks(part: np.ndarray, merits: tuple[np.ndarray, ...]) -> np.ndarray:
    """Higher for the better part. The last of the merits weighs most."""
    heads = np.flatnonzero(is_first(part))
    ranks = np.empty(len(heads), np.int64)
    ranks[part[heads[np.lexsort([merit[heads] for merit in merits])]]] = np.arange(len(heads))
    return np.asarray(ranks[part])


def _is_covered(at: Placed, stretch: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Whether a record's middle lies in the time that the chosen records of its stretch span."""
    middle = (at.start + at.end) // 2
    first = least(stretch, np.where(chosen, at.start, _NEVER))
    last = most(stretch, np.where(chosen, at.end, -_NEVER))
    return np.asarray((middle >= first - SKEW) & (middle <= last + SKEW))
