"""Add up the records of each flow: one-way records are paired, and a long flow's pieces are joined."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import FIELD_PREFIX, MICROSECONDS, SCHEMA, flow_table, numbers
from flowguard.readers.batches import conform
from flowguard.readers.exports import values
from flowguard.readers.exports.counts import Columns
from flowguard.readers.exports.quirks import QUESTION
from flowguard.readers.exports.sessions import Sessions, find_sessions
from flowguard.readers.orientation import orient

_FROM_FIRST_RECORD = ("input", "row", "start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol")
_ADDED_UP = ("duration", "src_packets", "src_bytes", "dst_packets", "dst_bytes", "src_flags", "dst_flags")


def join(records: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Oriented flows in the order of their first records, and the input of each note that found no flow."""
    needed = [SCHEMA.field(name) for name in _ADDED_UP if name not in records.column_names]
    records = conform(records, pa.schema([*records.schema, *needed])).combine_chunks()
    is_note = np.zeros(len(records), bool)
    if QUESTION in records.column_names:
        is_note = values.mask(records[QUESTION].is_valid())
    sessions = find_sessions(records, is_note)
    orphans = records["input"].to_numpy()[sessions.orphans]
    if not len(sessions.order):
        return SCHEMA.empty_table(), orphans

    counted = ~is_note[sessions.order]
    first = sessions.order[sessions.firsts]
    sums = {"duration": _duration(records, sessions, counted)} | _flags(records, sessions, counted)
    for what in ("packets", "bytes"):
        sums |= _totals(records, sessions, counted, what)
    if is_note.any():
        sums |= _dns(records, sessions)
    for name in {"hostname", "application"} & set(records.column_names):
        sums[name] = _first_stated(records[name], sessions)
    alone = np.add.reduceat(counted, sessions.firsts, dtype=np.int64) == 1
    for name in records.column_names:
        if "_size_" in name or "_gap_" in name:  # the statistics of pieces say too little about the whole
            sums[name] = pc.if_else(alone, records[name].take(first), None)

    as_read = np.argsort(first)
    carried = [
        name for name in records.column_names if name in _FROM_FIRST_RECORD or name.startswith(FIELD_PREFIX)
    ]
    heads, totals = records.select(carried).take(first[as_read]), pa.table(sums).take(as_read)
    columns = {name: table[name] for table in (totals, heads) for name in table.column_names}
    one_way = numbers(records, "dst_packets", 0)[first] == 0
    return orient(flow_table(columns), paired=(one_way & ~alone)[as_read]), orphans


def _sides(
    records: pa.Table, sessions: Sessions, counted: np.ndarray, what: str
) -> tuple[np.ndarray, np.ndarray]:
    """A pair of columns in the order of `sessions`: -1 where missing, and 0 for a note."""
    src, dst = (numbers(records, f"{side}_{what}", -1)[sessions.order] * counted for side in ("src", "dst"))
    return src, dst


def _totals(records: pa.Table, sessions: Sessions, counted: np.ndarray, what: str) -> Columns:
    src, dst = _sides(records, sessions, counted, what)
    totals = {}
    for side, own, other in (("src", src, dst), ("dst", dst, src)):
        parts = np.where(sessions.backwards, other, own)
        missing = np.logical_or.reduceat(parts < 0, sessions.firsts) if parts.min() < 0 else None
        totals[f"{side}_{what}"] = pa.array(np.add.reduceat(parts, sessions.firsts), mask=missing)
    return totals


def _flags(records: pa.Table, sessions: Sessions, counted: np.ndarray) -> Columns:
    if records["src_flags"].null_count == len(records):
        return {}
    src, dst = (part.astype(np.int16) for part in _sides(records, sessions, counted, "flags"))

    def union(parts: np.ndarray) -> np.ndarray:
        return np.bitwise_or.reduceat(parts, sessions.firsts)  # -1 if any is

    forward, back = (
        union(np.where(sessions.backwards, dst, src)),
        union(np.where(sessions.backwards, src, dst)),
    )
    apart = (forward >= 0) & (back >= 0)
    if not apart.all():
        forward = np.where(apart, forward, union(src | np.maximum(dst, 0)))
    return {
        "src_flags": pa.array(forward.astype(np.uint8), mask=forward < 0),
        "dst_flags": pa.array(back.astype(np.uint8), mask=~apart),
    }


def _duration(records: pa.Table, sessions: Sessions, counted: np.ndarray) -> pa.Array:
    sizes = np.diff(sessions.firsts, append=len(sessions.order))
    delay = sessions.start - np.repeat(sessions.start[sessions.firsts], sizes)
    # On a clock of whole seconds, a reply one tick later has almost always just crossed the tick.
    delay[(delay == MICROSECONDS) & sessions.backwards & (sessions.start % MICROSECONDS == 0)] = 0
    ends = np.where(counted, delay + sessions.end - sessions.start, 0)
    stated = records["duration"].is_valid().to_numpy()[sessions.order] & counted
    one_instant = np.maximum.reduceat(delay * counted, sessions.firsts) == 0
    missing = ~np.logical_or.reduceat(stated, sessions.firsts) & one_instant
    return pa.array(np.maximum.reduceat(ends, sessions.firsts) / MICROSECONDS, mask=missing)


def _first_stated(column: pa.ChunkedArray, sessions: Sessions) -> pa.ChunkedArray:
    count = len(sessions.order)
    places = np.where(column.is_valid().to_numpy()[sessions.order], np.arange(count), count)
    first = np.minimum.reduceat(places, sessions.firsts)
    return column.take(pa.array(sessions.order[np.minimum(first, count - 1)], mask=first == count))


def _dns(records: pa.Table, sessions: Sessions) -> Columns:
    prefix = records[QUESTION].fill_null("").combine_chunks().take(sessions.order)
    asks = values.mask(pc.not_equal(prefix, ""))
    questions = np.flatnonzero(asks)
    flow = np.searchsorted(sessions.firsts, questions, side="right")
    name = prefix.dictionary_encode().indices.to_numpy()[questions]
    fresh = np.zeros(len(asks), bool)
    fresh[questions] = (np.diff(flow, prepend=-1) != 0) | (np.diff(name, prepend=-1) != 0)
    failed = numbers(records, "dns_failures", 0)[sessions.order]
    no_question = ~np.logical_or.reduceat(asks, sessions.firsts)
    return {
        column: pa.array(np.add.reduceat(parts, sessions.firsts, dtype=np.int64), mask=no_question)
        for column, parts in (("dns_queries", asks), ("dns_names", fresh), ("dns_failures", failed))
    }
