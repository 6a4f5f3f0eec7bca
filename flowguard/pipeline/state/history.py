"""A timeline's new flows, judged and collected together with what earlier runs left of it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.features.calls import CALL, DAY, MOST_CALLS, OVERLAP
from flowguard.flows import numbers
from flowguard.incidents.attribution import ModelInputs
from flowguard.incidents.collector import Collector
from flowguard.incidents.hourly import HOUR
from flowguard.incidents.kept_flows import ALERTED, COUNTED, UNTOLD
from flowguard.pipeline.period import Period
from flowguard.pipeline.slices import Slice, time_slices, within
from flowguard.pipeline.state.hours import HELD, Hours, Index, around
from flowguard.pipeline.state.matching import IS_SETTLED, NAMED, TOLD, is_true, matched
from flowguard.pipeline.state.tables import Tables
from flowguard.readers.batches import conform, with_columns
from flowguard.readers.carry import Carry, records_as_table, table_as_records

if TYPE_CHECKING:  # it loads PyTorch
    from flowguard.pipeline.routing import RoutedFlows

CALL_HOURS = 26  # before an hour, from which its flows' earlier calls may come


class History:
    def __init__(self, tables: Tables, index: Index, carry: Carry, period: Period) -> None:
        self._tables, self._carry, self._period = tables, carry, period
        self._hours = Hours(tables, index)
        self.routed: RoutedFlows | None = None  # the timeline, once it has flows
        self.timeline = -1  # its number in the collector
        self._unjudged: set[int] = set()
        self._unread: list[tuple[int, str]] = []  # digests that the collector has yet to get
        self._inputs: ModelInputs | None = None
        self._calls = np.empty(0, CALL)

    def slices(self, routed: "RoutedFlows") -> Iterator[Slice]:
        """The hours that have new flows, and the live ones beside them."""
        self.routed, held = routed, self._hours.index.hours
        if self._hours.index.runs:
            self._calls = table_as_records(self._tables.read("calls"), CALL)
        wanted = self._hours.plan(routed.store.counts, self._carry)
        self._unjudged, self._unread = set(wanted), self._hours.digests(without=wanted)
        for hour in sorted(around(wanted) & held.keys()):
            routed.store.add(self._hours.flows(hour))
        for piece in time_slices(routed.store):
            hours = np.unique(numbers(piece.without_margins, "start", 0) // HOUR).tolist()
            flows = matched(conform(piece.flows, HELD), self._carry, self._tables.numbers)
            for first, last in _stretches([hour for hour in hours if hour in wanted]):
                if (own := within(flows, first * HOUR, (last + 1) * HOUR)).count:
                    yield self._with_calls(routed, own)

    def collect(
        self, collector: Collector, flows: pa.Table, scored: pa.Table, inputs: ModelInputs, timeline: int
    ) -> None:
        """Hour by hour, as each has a digest of its own. `scored` is `flows`, named and with verdicts."""
        assert self.routed
        self.timeline, self._inputs = timeline, inputs
        flows, scored = _with_names(flows, scored, self._tables.first_earlier)
        hours = numbers(flows, "start", 0) // HOUR
        told = numbers(flows, TOLD, UNTOLD).astype(np.int8)
        # --since may have moved on, which takes nothing out of an incident that was told.
        judged = ~is_true(flows, IS_SETTLED) & (self._period.holds(flows) | (told > UNTOLD))
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(hours)) + 1).tolist(), len(flows)]):
            hour, rows = int(hours[start]), start + np.flatnonzero(judged[start:end])
            self._restore(collector, until=hour)
            own = scored.slice(start, end - start).filter(judged[start:end])
            seen = replace(inputs, windows=inputs.windows[rows])
            digest, flagged = collector.add(own, seen, timeline, self.routed.home, told[rows])
            told[rows] = np.maximum(told[rows], np.where(flagged, ALERTED, COUNTED))
            noted = with_columns(
                flows.slice(start, end - start), {TOLD: told[start:end], IS_SETTLED: ~judged[start:end]}
            )
            self._hours.replace(hour, noted, digest)
            self._unjudged.discard(hour)

    def finish(self, collector: Collector) -> None:
        """Give the collector the rest of the past, and leave the state as the next run needs it."""
        if self.routed is None:
            return
        self._restore(collector, until=None)
        for hour in self._unjudged:  # its only flows were open, and have become part of others
            self._hours.remove(hour)
        self._hours.retire()
        needed = {hour - back for hour in self._hours.live for back in range(-1, CALL_HOURS)}
        calls = self._calls[np.isin(self._calls["start"] // HOUR, list(needed))]
        self._tables.write("calls", records_as_table(calls))

    def _restore(self, collector: Collector, until: int | None) -> None:
        while (
            self.routed and self._inputs and self._unread and (until is None or self._unread[0][0] <= until)
        ):
            collector.restore(
                self._hours.digest(self._unread.pop(0)[1]), self._inputs, self.timeline, self.routed.home
            )

    def _with_calls(self, routed: "RoutedFlows", piece: Slice) -> Slice:
        """A day forgets the calls that are later than its slice, or much earlier. Other hours need them."""
        routed.day.calls = self._calls
        piece = routed.with_calls(piece)
        # Its own replace the old ones, as a late flow can show that what seemed a call was part of another.
        until, starts = numbers(piece.without_margins, "start", 0)[-1], self._calls["start"]
        before, after = self._calls[starts < until - DAY - OVERLAP], self._calls[starts > until]
        self._calls = np.concatenate([before, routed.day.calls, after])[-MOST_CALLS:]
        return piece


def _stretches(hours: list[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each run of consecutive hours."""
    for _, together in groupby(enumerate(hours), lambda one: one[1] - one[0]):
        own = [hour for _, hour in together]
        yield own[0], own[-1]


def _with_names(flows: pa.Table, scored: pa.Table, first_earlier: int) -> tuple[pa.Table, pa.Table]:
    """The packets that named an earlier run's flows are gone, so the names are noted beside the flows."""
    is_earlier = flows["input"].to_numpy() >= first_earlier
    names = {
        name: pc.coalesce(pc.if_else(is_earlier, flows[note], None), scored[name])
        for name, note in NAMED.items()
    }
    is_late = {name: pc.not_equal(values, flows[name]).fill_null(True) for name, values in names.items()}
    notes = {NAMED[name]: pc.if_else(is_late[name], values, None) for name, values in names.items()}
    return with_columns(flows, notes), with_columns(scored, names)
