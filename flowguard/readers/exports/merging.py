"""Add up the records of each flow: one-way records are paired, and a long flow's pieces are joined."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import FIELD_PREFIX, MICROSECONDS, SCHEMA, flow_table, numbers
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.logs import FlowRecords
from flowguard.protocols.registry import COLUMNS, PROTOCOLS
from flowguard.readers.batches import conform
from flowguard.readers.exports.ages import connection_ages
from flowguard.readers.exports.block import Columns, Pair
from flowguard.readers.exports.grouping import FlowGroups, group_records
from flowguard.readers.exports.placing import Placed
from flowguard.readers.exports.stretches import stable_order
from flowguard.readers.orientation import orient

_FROM_FIRST_RECORD = ("input", "row", "start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol")
_ADDED_UP = ("duration", "src_packets", "src_bytes", "dst_packets", "dst_bytes", "src_flags", "dst_flags")


def with_all_counts(records: pa.Table) -> pa.Table:
    """With every column that is added up, null where no input has it."""
    needed = [SCHEMA.field(name) for name in _ADDED_UP if name not in records.column_names]
    return conform(records, pa.schema([*records.schema, *needed])).combine_chunks()


def merge_records(
    records: pa.Table, placed: Placed, announcements: Announcements
) -> tuple[pa.Table, np.ndarray]:
    """Oriented flows in the order of their first records, and each record's flow, or -1 if none took it."""
    groups = group_records(records, placed)
    flow_of = np.full(len(records), -1)
    if not len(groups.order):
        return SCHEMA.empty_table(), flow_of

    counted = ~placed.is_side[groups.order]
    first = groups.order[groups.firsts]
    sums = {"duration": _duration(records, groups, counted)} | _flags(records, groups, counted)
    for what in ("packets", "bytes"):
        sums |= _totals(records, groups, counted, what)
    sums |= _protocol_columns(FlowRecords(records, groups.order, groups.firsts, announcements))
    follows = np.diff(groups.conversation, prepend=-1) == 0
    flags = {name: sums[name] for name in ("src_flags", "dst_flags") if name in sums}
    outline = pa.table({name: records[name].take(first) for name in ("start", "protocol")} | flags)
    sums["connection_age"] = connection_ages(outline, follows)
    alone = groups.reduced(np.add, counted) == 1
    for name in records.column_names:
        if "_size_" in name or "_gap_" in name:  # the statistics of pieces say too little about the whole
            sums[name] = pc.if_else(alone, records[name].take(first), None)

    as_read = stable_order(first)
    places = np.empty_like(as_read)
    places[as_read] = np.arange(len(as_read))
    flow_of[groups.order] = places[groups.flow]
    carried = [
        name for name in records.column_names if name in _FROM_FIRST_RECORD or name.startswith(FIELD_PREFIX)
    ]
    heads, totals = records.select(carried).take(first[as_read]), pa.table(sums).take(as_read)
    columns = {name: table[name] for table in (totals, heads) for name in table.column_names}
    one_way = numbers(records, "dst_packets", 0)[first] == 0
    return orient(flow_table(columns), paired=(one_way & ~alone)[as_read]), flow_of


def _sides(records: pa.Table, groups: FlowGroups, counted: np.ndarray, what: str) -> Pair:
    """A pair of columns in the order of `groups`: -1 where missing, and 0 for a side record."""
    src, dst = (numbers(records, f"{side}_{what}", -1)[groups.order] * counted for side in ("src", "dst"))
    return src, dst


def _totals(records: pa.Table, groups: FlowGroups, counted: np.ndarray, what: str) -> Columns:
    src, dst = _sides(records, groups, counted, what)
    totals = {}
    for side, own, other in (("src", src, dst), ("dst", dst, src)):
        parts = np.where(groups.backwards, other, own)
        total, missing = groups.reduced(np.add, np.maximum(parts, 0)), None
        if parts.min() < 0:
            # A firewall may drop a session's late packet, and log no size. The session's own bytes stand.
            is_lone = (numbers(records, "src_packets", 0)[groups.order] == 1) & (dst == 0)
            matters = ~is_lone | (total == 0)[groups.flow]
            missing = np.logical_or.reduceat((parts < 0) & matters, groups.firsts)
        totals[f"{side}_{what}"] = pa.array(total, mask=missing)
    return totals


def _flags(records: pa.Table, groups: FlowGroups, counted: np.ndarray) -> Columns:
    if records["src_flags"].null_count == len(records):
        return {}
    src, dst = (part.astype(np.int16) for part in _sides(records, groups, counted, "flags"))

    def union(parts: np.ndarray) -> np.ndarray:
        return np.bitwise_or.reduceat(parts, groups.firsts)  # -1, for missing, if any part is

    forward = union(np.where(groups.backwards, dst, src))
    back = union(np.where(groups.backwards, src, dst))
    apart = (forward >= 0) & (back >= 0)
    if not apart.all():
        forward = np.where(apart, forward, union(src | np.maximum(dst, 0)))
    return {
        "src_flags": pa.array(forward.astype(np.uint8), mask=forward < 0),
        "dst_flags": pa.array(back.astype(np.uint8), mask=~apart),
    }


def _duration(records: pa.Table, groups: FlowGroups, counted: np.ndarray) -> pa.Array:
    delay = groups.start - groups.start[groups.firsts][groups.flow]
    # On a clock of whole seconds, a reply one tick later has almost always just crossed the tick.
    late = np.flatnonzero((delay == MICROSECONDS) & groups.backwards)
    delay[late[groups.start[late] % MICROSECONDS == 0]] = 0
    ends = np.where(counted, delay + groups.end - groups.start, 0)
    stated = records["duration"].is_valid().to_numpy()[groups.order] & counted
    missing = groups.reduced(np.add, stated | (counted & (delay > 0))) == 0
    return pa.array(groups.reduced(np.maximum, ends) / MICROSECONDS, mask=missing)


def _protocol_columns(records: FlowRecords) -> Columns:
    names, present = ["application", *(column.name for column in COLUMNS)], set(records.table.column_names)
    merged = {name: records.first_stated(name) for name in names if name in present}
    by_rule: Columns = {}
    for protocol in PROTOCOLS:
        for name, values in protocol.merge(records).items() if protocol.merge else ():
            # Protocols may share a column, which each fills for its own flows.
            by_rule[name] = pc.coalesce(values, by_rule[name]) if name in by_rule else values
    return merged | by_rule
