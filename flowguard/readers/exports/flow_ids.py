"""Give a side record the addresses, ports or protocol that it lacks, from the flow whose id it states."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.batches import concat, without_empty_columns
from flowguard.readers.exports import values
from flowguard.readers.exports.dialects import KEY_ROLES
from flowguard.readers.exports.side_logs import FLOW_ID, IS_SIDE_RECORD, side_records
from flowguard.runtime.hashing import text_keys


class Unaddressed:
    """Side records that name their flow by its id alone. They wait in memory until all inputs are read."""

    def __init__(self) -> None:
        self._tables: list[pa.Table] = []
        self._keys = np.empty(0, np.uint64)  # of their ids, in order, once they are sorted
        self._claimed = np.empty(0, bool)

    def taken_from(self, records: pa.Table) -> pa.Table:
        """The other records. One with no id either has only announced something, and is done with."""
        if IS_SIDE_RECORD not in records.column_names or not records["src_ip"].null_count:
            return records
        unaddressed = pc.and_(records[IS_SIDE_RECORD], records["src_ip"].is_null())
        if FLOW_ID in records.column_names:
            own = records.filter(pc.and_(unaddressed, records[FLOW_ID].is_valid()))
            if len(own):
                stated = without_empty_columns(own).column_names
                self._tables.append(own.select([name for name in stated if name not in KEY_ROLES]))
        return records.filter(pc.invert(unaddressed))

    def sort(self) -> None:
        if self._tables:
            keys = np.concatenate([text_keys(table[FLOW_ID]) for table in self._tables])
            order = np.argsort(keys, kind="stable")
            self._keys, self._claimed = keys[order], np.zeros(len(keys), bool)
            self._tables = [concat(self._tables).take(order)]

    def added_to(self, records: pa.Table) -> pa.Table:
        """The records, and those of these that belong to their flows."""
        if not self._tables or FLOW_ID not in records.column_names:
            return records
        rows = np.flatnonzero(
            ~side_records(records) & values.mask(records[FLOW_ID].combine_chunks().is_valid())
        )
        keys, first = np.unique(text_keys(records[FLOW_ID].take(rows)), return_index=True)
        starts, ends = (np.searchsorted(self._keys, keys, side) for side in ("left", "right"))
        counts = ends - starts
        places = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        self._claimed[places] = True
        own, flows = self._tables[0].take(places), np.repeat(rows[first], counts)
        for name in KEY_ROLES:
            own = own.append_column(name, records[name].take(flows))
        return concat([records, own])

    def orphans(self) -> list[pa.Table]:
        """Those that no flow has claimed."""
        return [table.filter(~self._claimed) for table in self._tables]


def with_flows_protocols(records: pa.Table) -> pa.Table:
    """A side record takes the protocol of the flow with its id. The ids are then dropped."""
    if FLOW_ID not in records.column_names:
        return records
    ids, is_side, protocols = records[FLOW_ID], side_records(records), records["protocol"]
    flows = pc.index_in(pc.if_else(is_side, ids, None), ids.filter(~is_side), skip_nulls=True)
    protocols = pc.coalesce(protocols.filter(~is_side).take(flows), protocols)
    return records.drop_columns([FLOW_ID, "protocol"]).append_column("protocol", protocols)
