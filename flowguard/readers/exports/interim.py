"""Some tools report a flow's totals so far, again and again. Only the latest report may be counted."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import numbers
from flowguard.readers.exports import values
from flowguard.readers.exports.dialects import KEY_ROLES

IS_INTERIM = "is_interim"  # a column of the records, until they are merged
_SAME_FLOW = (*KEY_ROLES, "start")


def without_superseded(records: pa.Table) -> pa.Table:
    """An open flow keeps its last report. Counts that ever fall are increments, and are all kept."""
    if IS_INTERIM not in records.column_names:
        return records
    packets = numbers(records, "src_packets", 0) + numbers(records, "dst_packets", 0)
    reports = records.select([*_SAME_FLOW, "duration", IS_INTERIM]).append_column(
        "packets", pa.array(packets)
    )
    keys = [(name, "ascending") for name in (*_SAME_FLOW, "duration")]
    order = pc.sort_indices(
        reports, [*keys, (IS_INTERIM, "descending"), ("packets", "descending")]
    ).to_numpy()
    reports = reports.take(order).combine_chunks()
    continues = np.logical_and.reduce([_same_as_next(reports[name]) for name in _SAME_FLOW])
    flow = np.cumsum(np.append(0, ~continues))[:-1]
    increments = np.isin(flow, flow[continues & (np.diff(packets[order]) < 0)])
    superseded = continues & ~increments & values.mask(reports[IS_INTERIM][:-1])
    kept = np.ones(len(records), bool)
    kept[order[:-1][superseded]] = False
    return records.filter(kept)


def _same_as_next(column: pa.ChunkedArray) -> np.ndarray:
    here, following = column[:-1], column[1:]
    return values.mask(pc.equal(here, following)) | values.mask(pc.and_(here.is_null(), following.is_null()))
