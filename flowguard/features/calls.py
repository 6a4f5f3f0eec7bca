"""A day of context for slow callers: a client's earlier calls to the same little-known server.

A call is a connection that follows a pause, with any others that open right after it. Only earlier calls
count, so slices that come in time order need to remember no more than a small table of them.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import Network, halves
from flowguard.features import sliding
from flowguard.features.techniques import Techniques
from flowguard.features.values import FlowValues
from flowguard.flows import MICROSECONDS, numbers
from flowguard.runtime.hashing import combine, text_keys
from flowguard.runtime.numbering import dense_ids
from flowguard.scales import COUNT, MISSING, SHARE, Feature

DAY, PAUSE = 86_400 * MICROSECONDS, 120 * MICROSECONDS
# A slice's own table gives the calls from this long before it: more than a window, and less than the margin.
OVERLAP = 1800 * MICROSECONDS
MOST_CALLS = 2_000_000  # remembered; past this the oldest go
CODES_COLUMN = "call_codes"

CALL_FEATURES = (
    Feature("calls_count_day", COUNT, "{:,.0f} calls to this server within a day"),
    Feature("calls_gap_day", COUNT, "a call to this server every {:,.0f} s"),
    Feature("calls_steadiness_day", SHARE, "pauses between calls that are {:.0%} alike"),
    Feature("calls_likeness_day", SHARE, "calls that are {:.0%} alike in size"),
    Feature("calls_clients_day", COUNT, ""),
)
CALL = np.dtype([("start", "i8"), ("channel", "u8"), ("server", "u8"), ("client", "u8"), ("sent", "f4")])


class DayOfCalls:
    """Remembers the calls of one timeline's slices. `calls` may start with those of an earlier run."""

    def __init__(self) -> None:
        self.calls = np.empty(0, CALL)  # in time order

    def codes(self, flows: pa.Table, first: int, count: int, home: Sequence[Network]) -> pa.Array:
        """CODES_COLUMN for a slice's flows. `count` of them are judged, from row `first`."""
        starts = numbers(flows, "start", 0)
        since, until = starts[first] - OVERLAP, starts[first + count - 1]
        earlier = self.calls[: np.searchsorted(self.calls["start"], since)]
        begin, end = np.searchsorted(starts, since - PAUSE), first + count  # no other flow bears on a call
        codes = np.full((len(flows), len(CALL_FEATURES)), MISSING, np.uint8)
        codes[begin:end], found = _described(Techniques(FlowValues(flows[begin:end]), home), earlier, since)
        calls = np.concatenate([earlier, found])
        self.calls = calls[np.searchsorted(calls["start"], until - DAY - OVERLAP) :][-MOST_CALLS:]
        return pa.FixedSizeListArray.from_arrays(codes.ravel(), codes.shape[1])


def call_codes(techniques: Techniques) -> np.ndarray:
    """uint8 [flows, CALL_FEATURES]. A table that is no slice is its own whole day."""
    flows = techniques.values.flows
    if CODES_COLUMN in flows.column_names:
        return np.asarray(flows[CODES_COLUMN].combine_chunks().flatten()).reshape(len(flows), -1)
    return _described(techniques, np.empty(0, CALL), np.iinfo(np.int64).min)[0]


def _described(techniques: Techniques, earlier: np.ndarray, since: int) -> tuple[np.ndarray, np.ndarray]:
    """Every flow's codes, and the table's calls from `since` on, in time order."""
    values = techniques.values
    is_fresh = values.opening.codes("connection_age") == MISSING  # and no later piece of a long connection
    is_blocked = np.isnan(values.bytes["src"]) & (values.packets["dst"] == 0)  # a log gave it no size
    is_known = np.all([values.flows[name].is_valid() for name in ("start", "src_ip", "dst_ip")], axis=0)
    rows = np.flatnonzero(techniques.unfamiliar & is_fresh & (values.empty == 0) & ~is_blocked & is_known)
    connections = _connections(values, rows)
    # Size settles ties in time, so the order that they came in does not.
    order = np.lexsort((connections["sent"], connections["start"]))
    order = order[sliding.by_group(dense_ids(connections["channel"][order]))]
    rows, connections = rows[order], connections.take(order)
    starts = connections["start"]
    opens = (np.diff(connections["channel"], prepend=np.uint64(0)) != 0) | (
        np.diff(starts, prepend=0) >= PAUSE
    )
    opener = np.maximum.accumulate(np.where(opens, np.arange(len(rows)), 0))
    is_new = opens & (starts >= since)
    found = connections.compress(is_new)
    in_time = np.argsort(found["start"], kind="stable")
    found, measured = found.take(in_time), np.empty((len(found), len(CALL_FEATURES)), np.uint8)
    if len(found):
        measured[in_time] = _measured(np.concatenate([earlier, found]), len(earlier))
    codes = np.full((len(values.flows), len(CALL_FEATURES)), MISSING, np.uint8)
    belongs = is_new[opener] & (starts - starts[opener] < PAUSE)
    codes[rows[belongs]] = measured[(np.cumsum(is_new) - 1)[belongs]]
    return codes, found


def _connections(values: FlowValues, rows: np.ndarray) -> np.ndarray:
    """A server goes by its name where it has one, since its address may change."""
    flows = values.flows.select(["start", "src_ip", "dst_ip", "hostname"]).take(rows)
    found = np.empty(len(rows), CALL)
    found["start"], found["sent"] = numbers(flows, "start", 0), values.bytes["src"][rows]
    found["client"] = combine(*halves(flows["src_ip"]).T)
    names = text_keys(flows["hostname"].cast(pa.binary()))
    found["server"] = np.where(pc.is_valid(flows["hostname"]), names, combine(*halves(flows["dst_ip"]).T))
    found["channel"] = combine(found["client"], found["server"], values.dst_port[rows], values.protocol[rows])
    return found


def _day_before(calls: np.ndarray, key: str, known: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order by that key. In it, the span of each new call: those of its key in the day up to it."""
    groups = dense_ids(calls[key])
    order = sliding.by_group(groups)
    spans = partial(sliding.spans, groups[order], calls["start"][order], np.flatnonzero(order >= known))
    return order, spans(DAY)[0], spans(0)[1]


def _measured(calls: np.ndarray, known: int) -> np.ndarray:
    """For calls in time order: the codes of the new ones, which follow the `known` ones."""
    measures = np.empty((len(CALL_FEATURES), len(calls) - known), np.float32)
    order, first, last = _day_before(calls, "channel", known)
    starts, sent = calls["start"][order], calls["sent"][order]
    gaps = (np.abs(starts - sliding.previous(starts)) / MICROSECONDS).astype(np.float32)
    measures[:4, order[order >= known] - known] = (
        last - first,
        np.expm1(sliding.mean(np.log1p(gaps), first, last, 1)),
        sliding.mean(sliding.likeness(gaps), first, last, 2),
        sliding.mean(sliding.likeness(sent), first, last, 1),
    )
    order, first, last = _day_before(calls, "server", known)
    clients = dense_ids(calls["client"][order])
    measures[4, order[order >= known] - known] = sliding.distinct(clients, first, last, len(calls))
    return np.stack([one.scale.encode(own) for one, own in zip(CALL_FEATURES, measures, strict=True)], axis=1)
