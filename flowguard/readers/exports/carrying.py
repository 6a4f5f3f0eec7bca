"""The records that wait for the next run: those of open flows, and side records whose flow is yet to come."""

import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import ACTIVE_TIMEOUT, MICROSECONDS, SCHEMA, numbers
from flowguard.protocols.announcements import DAY, connection_starts
from flowguard.protocols.ip import ACK, FIN, RST, SYN
from flowguard.readers.batches import common_schema, concat, conform, with_columns
from flowguard.readers.capture.metering import may_go_on
from flowguard.readers.carry import IS_OPEN, Carry, usual_latest
from flowguard.readers.exports.dialects import KEY_ROLES
from flowguard.readers.exports.joining import Joined, record_keys
from flowguard.readers.exports.periods import BEGINS, STAGE
from flowguard.readers.nfstream.conversations import flow_conversations
from flowguard.runtime.hashing import combine

# How long after its end a flow's records may still come. Exporters hold them for up to half of that.
WAIT = 2 * ACTIVE_TIMEOUT * MICROSECONDS
MOST_ORPHANS, MOST_DORMANT, MOST_PAUSED = 1 << 17, 1 << 17, 1 << 16  # the latest stay
ORPHAN_LIFE = 7 * DAY  # Zeek logs a connection when it ends, which can be days after its side records
# It logs an unanswered SYN at once, though, and the connection that a retry opened belongs to the same flow.
# So such an attempt lies dormant: its flow is given again only if a record is added to it.
DORMANT_LIFE = DAY

_TOOL, _DETAIL, _IS_DORMANT = "tool", "tool_detail", "is_dormant"  # columns, while the records are carried
_PAUSED = pa.schema([("conversation", pa.int64()), ("start", pa.int64()), ("opened", pa.int64())])

Tool = tuple[int, str]  # how many columns a dialect has, and its name


class CarriedRecords:
    """They are joined again with the next run's, so a flow comes out as if all had been read together."""

    def __init__(self, carry: Carry, tools: dict[int, Tool]) -> None:
        self._carry, self._now = carry, 0
        self._latest = time.time_ns() // 1000 + DAY  # a flow that claims to be later is never waited for
        self._earlier = carry.tables.get("records")
        self._paused = carry.tables.get("paused", _PAUSED.empty_table())
        self._open: list[pa.Table] = []
        self._orphans: list[pa.Table] = []
        self._dormant: list[pa.Table] = []
        self._closed: list[pa.Table] = []
        self._were_dormant = np.empty(0, np.int64)  # records' keys
        self.tools = dict(tools)  # by input, the earlier runs' too
        if self._earlier is not None:
            distinct = self._earlier.group_by(["input", _DETAIL, _TOOL]).aggregate([]).to_pylist()
            self.tools |= {one["input"]: (one[_DETAIL], one[_TOOL]) for one in distinct}
            self._were_dormant = record_keys(self._earlier)[self._earlier[_IS_DORMANT].to_numpy()]

    def earlier(self) -> Iterator[pa.Table]:
        if self._earlier is not None:
            yield self._earlier.drop_columns([_TOOL, _DETAIL, _IS_DORMANT])

    def noted(self, records: pa.Table) -> pa.Table:
        """New records, which tell how far time has got."""
        if "start" in records.column_names:
            self._now = max(self._now, min(usual_latest(numbers(records, "start", 0)), self._latest))
        return records

    def with_ages(self, flows: pa.Table) -> pa.Table:
        """A connection whose earlier pieces are no longer carried keeps its age."""
        if not len(self._paused) or not len(flows):
            return flows
        conversation, began = flow_conversations(flows), connection_starts(flows)
        place = pc.index_in(conversation, self._paused["conversation"].combine_chunks())
        before = self._paused.take(place)
        rows = np.flatnonzero(place.is_valid())
        rows = rows[np.argsort(began[rows], kind="stable")]
        firsts = rows[np.unique(conversation[rows], return_index=True)[1]]
        unopened = np.asarray(flows["connection_age"].is_null()) & (numbers(before, "start", 0) < began)
        connection = combine(conversation, began)
        goes_on = np.isin(connection, connection[firsts[unopened[firsts]]])
        ages = (numbers(flows, "start", 0) - numbers(before, "opened", 0)) / MICROSECONDS
        return with_columns(flows, {"connection_age": pc.if_else(goes_on, ages, flows["connection_age"])})

    def take_from(self, records: pa.Table, joined: Joined) -> pa.Table:
        """Keep what must wait of these records. Gives their flows, with the open ones marked."""
        flows, start = joined.flows, numbers(joined.flows, "start", -1)
        end = start + np.nan_to_num(flows["duration"].to_numpy()) * MICROSECONDS
        is_open = (start >= 0) & (end >= self._now - WAIT) & (end <= self._latest)

        keys = record_keys(records)
        member = pc.index_in(keys, pa.array(joined.keys)).fill_null(-1).to_numpy()
        flow = np.append(joined.flow_of, -1)[member]
        is_awake = np.isin(np.arange(len(flows)), flow[~np.isin(keys, self._were_dormant)])
        is_open &= is_awake
        flags = numbers(flows, "src_flags", 0) | numbers(flows, "dst_flags", 0)
        is_dormant = ~is_open & (flags & (SYN | ACK | FIN | RST) == SYN) & (end <= self._latest)
        self._dormant.append(records.filter(np.append(is_dormant, False)[flow]))
        waits = np.append(is_open, False)[flow]
        if STAGE in records.column_names:  # a note that a flow has begun is not merged, but dates the flow
            is_recent = numbers(records, "start", 0) >= self._now - 2 * WAIT
            waits |= (member < 0) & (numbers(records, STAGE, -1) == BEGINS) & is_recent
        self._open.append(records.filter(waits))
        self._orphans.append(records.filter((member >= 0) & (flow < 0)))
        self._closed.append(self._last_pieces(flows, ~is_open & (start >= 0)))
        flows = flows.append_column(IS_OPEN, [is_open])
        return flows if is_awake.all() else flows.filter(is_awake)

    def finish(self, unaddressed: list[pa.Table]) -> None:
        """`unaddressed` are further orphans."""
        tables, self._carry.resumed_exports = self._carry.tables, True
        orphans = self._latest_of(self._orphans + unaddressed, MOST_ORPHANS, ORPHAN_LIFE)
        dormant = self._latest_of(self._dormant, MOST_DORMANT, DORMANT_LIFE)
        waiting = [
            records.append_column(_IS_DORMANT, pa.repeat(is_dormant, len(records)))
            for is_dormant, own in ((False, self._open + orphans), (True, dormant))
            for records in filter(len, own)
        ]
        tables.pop("records", None)
        if waiting:
            tables["records"] = self._with_tools(concat(waiting))

        pieces = pa.concat_tables([self._paused, *self._closed]).sort_by([("start", "descending")])
        lasts = pieces.take(np.sort(np.unique(pieces["conversation"], return_index=True)[1]))
        tables["paused"] = lasts.drop_null()[:MOST_PAUSED]

    def _latest_of(self, records: list[pa.Table], most: int, life: int) -> list[pa.Table]:
        if not any(map(len, records)):
            return []
        ordered = concat(list(filter(len, records))).sort_by("start")[-most:]
        return [ordered.filter(numbers(ordered, "start", 0) >= self._now - life)]

    def _last_pieces(self, flows: pa.Table, closed: np.ndarray) -> pa.Table:
        """The closed flows whose connections may go on; and with `opened` null, those that end one."""
        protocol, src, dst = (numbers(flows, name, -1) for name in ("protocol", "src_flags", "dst_flags"))
        goes_on = (src >= 0) & may_go_on(protocol, src, np.where(dst < 0, src, dst))
        conversation = flow_conversations(flows)
        known = np.concatenate([self._paused["conversation"].to_numpy(), conversation[goes_on]])
        columns = [
            conversation,
            numbers(flows, "start", 0),
            pa.array(connection_starts(flows), mask=~goes_on),
        ]
        return pa.table(columns, schema=_PAUSED).filter(closed & np.isin(conversation, known))

    def _with_tools(self, records: pa.Table) -> pa.Table:
        keys = pa.schema(map(SCHEMA.field, KEY_ROLES))  # which records that go by an id alone lack
        records = conform(records, common_schema([records.schema, keys]))
        place = pc.index_in(records["input"], pa.array(list(self.tools), pa.int32()))
        for name, values in zip((_DETAIL, _TOOL), zip(*self.tools.values(), strict=True), strict=True):
            records = records.append_column(name, pa.array(values).take(place))
        return records
