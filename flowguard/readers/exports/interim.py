"""Some tools report a flow's totals so far, again and again. Only the latest report may be counted."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import numbers
from flowguard.readers.exports import values
from flowguard.readers.exports.dialects import KEY_ROLES
from flowguard.readers.exports.stretches import is_first, most

IS_INTERIM = "is_interim"  # a column of the records, until they are merged
SESSION = "session"  # likewise, and a role: it tells one flow's reports where their starts do not agree
_SAME_FLOW = (*KEY_ROLES, "start")


def without_superseded(records: pa.Table) -> pa.Table:
    """An open flow keeps its largest report. Counts that ever fall are increments, and are all kept."""
    if IS_INTERIM not in records.column_names or not pc.any(records[IS_INTERIM]).as_py():
        return records
    reports = _in_order(records)
    rows, packets = reports["place"].to_numpy(), reports["packets"].to_numpy()
    interim = values.mask(reports[IS_INTERIM])
    continues = np.logical_and.reduce([same_as_next(reports[name]) for name in _SAME_FLOW])
    flow = np.cumsum(np.append(0, ~continues))
    falls = continues & (np.diff(packets) < 0) & values.mask(reports["duration"][1:].is_valid())
    increments = np.isin(flow, flow[1:][falls])

    merit = 2 * packets + ~interim  # of equal reports, the final one stands
    is_largest = merit == most(flow, merit)
    stands = is_largest & is_first(2 * flow + is_largest)
    kept = np.ones(len(records), bool)
    kept[rows[interim & ~increments & ~stands]] = False
    return records.filter(kept)


def _in_order(records: pa.Table) -> pa.Table:
    """Flow by flow, and by duration. Interim reports without one come last, and their order means nothing."""
    interim = records[IS_INTERIM].fill_null(False)
    own = {
        IS_INTERIM: interim,
        "duration": pc.if_else(interim, records["duration"], records["duration"].fill_null(np.inf)),
        "packets": numbers(records, "src_packets", 0) + numbers(records, "dst_packets", 0),
        "place": np.arange(len(records)),
    }
    if SESSION in records.column_names:
        own["start"] = pc.coalesce(records[SESSION], records["start"].cast(pa.int64()).cast(pa.string()))
    reports = pa.table({name: records[name] for name in _SAME_FLOW} | own)
    keys = [(name, "ascending") for name in (*_SAME_FLOW, "duration")]
    return reports.sort_by([*keys, (IS_INTERIM, "descending"), ("packets", "descending")]).combine_chunks()


def same_as_next(column: pa.ChunkedArray) -> np.ndarray:
    here, following = column[:-1], column[1:]
    return values.mask(pc.equal(here, following)) | values.mask(pc.and_(here.is_null(), following.is_null()))
