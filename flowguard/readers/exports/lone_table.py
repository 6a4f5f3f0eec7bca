"""Leave out the copies in a table of finished flows, where there is no other input to compare it with.

A row that is the first with its ends and counts is no copy, so it goes on at once. Only the others wait.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import SIDES, numbers
from flowguard.readers.batches import conform, without_empty_columns
from flowguard.readers.exports.conversations import whole_conversations
from flowguard.readers.exports.joining import lacks_source_port, outlines
from flowguard.readers.exports.placing import starts_and_ends
from flowguard.readers.exports.stretches import is_first, numbered
from flowguard.readers.exports.twins import COUNTS, find_twins_in_table
from flowguard.runtime.hashing import combine
from flowguard.runtime.memory import nulls_without_memory
from flowguard.runtime.parallel import in_threads
from flowguard.runtime.spill import Spool

_SEEN_BITS = 24


def without_copies(tables: Iterable[pa.Table], count_copies: Callable[[int], None]) -> Iterator[pa.Table]:
    """`tables` hold one input's flows, in the order of its rows."""
    seen, waiting, sketches, last_row = _Seen(), Spool(), Spool(), 0
    for flows in tables:
        sketches.append(sketch := _sketch(outlines(flows)))
        rows = numbers(flows, "row", 0)
        waits = np.isin(rows, sketch["row"].to_numpy()[seen.add(sketch["key"].to_numpy())])
        if waits.any():
            waiting.append(_rows_where(flows, waits))
        last_row = rows[-1]
        yield _rows_where(flows, ~waits)
    is_copy = np.zeros(last_row + 1, bool)
    for rows in in_threads(_copies, whole_conversations(sketches, lambda part, _: part["key"].to_numpy())):
        is_copy[rows] = True
    count_copies(int(is_copy.sum()))
    for flows in waiting:
        yield _rows_where(flows, ~is_copy[numbers(flows, "row", 0)])


def _rows_where(flows: pa.Table, chosen: np.ndarray) -> pa.Table:
    """`filter` would spend most of its time on the empty columns."""
    if chosen.all():
        return flows
    return conform(without_empty_columns(flows).filter(chosen), flows.schema, nulls_without_memory)


def _sketch(flows: pa.Table) -> pa.Table:
    """Each flow's row and times, and a key that twins share."""
    rows, (start, end) = numbers(flows, "row", 0), starts_and_ends(flows)
    hosts = (half for side in SIDES for half in addresses.halves(flows[f"{side}_ip"]).T)
    rest = (numbers(flows, name, -1) for name in ("src_port", "dst_port", "protocol", *COUNTS))
    key = combine(*hosts, *rest, rows * lacks_source_port(flows))
    return pa.table({"key": key, "row": rows, "start": start, "end": end})


def _copies(sketch: pa.Table) -> np.ndarray:
    keys, rows, start, end = (column.to_numpy() for column in sketch.columns)
    return np.asarray(rows[find_twins_in_table(numbered(keys), start, end)])


class _Seen:
    """A Bloom filter. Its size is fixed, so a longer table has more rows wait that need not."""

    def __init__(self) -> None:
        self._marks = np.zeros(1 << _SEEN_BITS, bool)

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Marks each key that came before, and a few that did not."""
        slots = np.stack([keys, keys >> _SEEN_BITS]).view(np.int64) & len(self._marks) - 1
        known = self._marks[slots].all(axis=0) | ~is_first(numbered(keys))
        self._marks[slots] = True
        return np.asarray(known)
