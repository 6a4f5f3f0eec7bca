"""Some logs note when a flow begins, and then what it sent in each period, stamped with the period's end."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import ACTIVE_TIMEOUT, MICROSECONDS, numbers
from flowguard.readers.exports.dialects import KEY_ROLES
from flowguard.readers.exports.interim import same_as_next
from flowguard.readers.exports.vantage import EXPORTER

STAGE = "stage"  # a column of the records, until they are merged
BEGINS, CONTINUES, ENDS = range(3)


def with_periods_begun(records: pa.Table) -> pa.Table:
    """Each period starts at the record before it. A beginning stays only if no period follows it."""
    if STAGE not in records.column_names:
        return records
    rows = np.flatnonzero(pc.and_(records[STAGE].is_valid(), records["start"].is_valid()))
    if not len(rows):
        return records
    keys = [name for name in (*KEY_ROLES, EXPORTER) if name in records.column_names]
    staged = records.select([*keys, "start", STAGE]).take(rows)
    order = pc.sort_indices(staged, [(name, "ascending") for name in staged.column_names])
    staged, rows = staged.take(order), rows[order]
    same_flow = np.append(False, np.logical_and.reduce([same_as_next(staged[name]) for name in keys]))
    time, stage = numbers(staged, "start", 0), numbers(staged, STAGE, 0)

    # Copies of a record are treated alike, so that they can still be told as duplicates.
    is_new = ~same_flow | (time != np.roll(time, 1)) | (stage != np.roll(stage, 1))
    original = np.cumsum(is_new) - 1
    time, stage, same_flow = time[is_new], stage[is_new], same_flow[is_new]
    period = time - np.roll(time, 1)
    follows = same_flow & (stage != BEGINS) & (np.roll(stage, 1) != ENDS)
    follows &= period <= ACTIVE_TIMEOUT * MICROSECONDS
    is_spent = (stage == BEGINS) & np.roll(follows, -1)

    periods, kept = np.full(len(records), -1), np.ones(len(records), bool)
    periods[rows], kept[rows] = np.where(follows, period, -1)[original], ~is_spent[original]
    columns = dict(zip(records.column_names, records.columns, strict=True))
    columns["start"] = pc.subtract(records["start"], pa.array(np.maximum(periods, 0), pa.duration("us")))
    durations = pa.array(periods / MICROSECONDS, records["duration"].type, mask=periods < 0)
    columns["duration"] = pc.coalesce(durations, records["duration"])
    return pa.table(columns).filter(kept)
