"""The hours that the state holds: the flows of the latest, and the digests of those before them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flowguard.flows import SCHEMA
from flowguard.incidents.digests import Digest, merged
from flowguard.pipeline.state.matching import IS_SETTLED, NOTES, is_captured, is_true
from flowguard.pipeline.state.tables import Tables
from flowguard.readers.batches import conform, with_columns, without_empty_columns
from flowguard.readers.carry import IS_OPEN, Carry

# Live hours are judged again when flows are added near them. There are as many as hold LIVE_FLOWS, within
# these limits, since each late flow costs the judging of the hours around it.
LEAST_LIVE, MOST_LIVE, LIVE_FLOWS = 6, 48, 250_000
PAST_DAYS, PAST_BYTES = 14, 256 << 20  # of digests
PART_BYTES = 8 << 20  # a day's digests are merged up to this size, as many small ones are slow to read

HELD = pa.schema([*SCHEMA, (IS_OPEN, pa.bool_()), *NOTES])


@dataclass
class Hour:
    flows: int
    changed: int  # the run that last added to it
    open_captured: bool = False  # whether it has open flows of that kind
    open_exported: bool = False
    has_digest: bool = False  # of its flows that are not settled


@dataclass
class Part:
    """The digest of some settled hours of one day."""

    name: str
    first_hour: int
    changed: int
    size: int

    @property
    def day(self) -> int:
        return self.first_hour // 24


@dataclass
class Index:
    hours: dict[int, Hour] = field(default_factory=dict)  # by hours since 1970
    past: list[Part] = field(default_factory=list)
    forgotten_before: int = 0  # an hour. Incidents that began earlier may have lost their beginnings.
    runs: int = 0  # that judged flows


def around(hours: Iterable[int]) -> set[int]:
    """With their neighbours, as a verdict depends on the flows within an hour of it."""
    return {hour + step for hour in hours for step in (-1, 0, 1)}


class Hours:
    def __init__(self, tables: Tables, index: Index) -> None:
        self._tables, self.index = tables, index
        self._changed: set[int] = set()
        self.live: set[int] = set()

    def plan(self, arriving: Mapping[int, int], carry: Carry) -> set[int]:
        """Given this run's count of flows by hour: the hours to judge."""
        self.index.runs += 1
        held = self.index.hours
        self._changed = set(arriving) | {
            hour
            for hour, one in held.items()
            if (one.open_captured and carry.resumed_captures) or (one.open_exported and carry.resumed_exports)
        }
        counts = {
            hour: max(arriving.get(hour, 0), held[hour].flows if hour in held else 0)
            for hour in {*held, *arriving}
        }
        for order in _orders({hour: self._last_change(hour) for hour in counts}):
            fitting = np.searchsorted(np.cumsum([counts[hour] for hour in order]), LIVE_FLOWS)
            self.live.update(order[: np.clip(fitting, LEAST_LIVE, MOST_LIVE)])
        neighbours = {hour for hour in around(self._changed) if hour in held and held[hour].has_digest}
        return self._changed | neighbours

    def flows(self, hour: int) -> pa.Table:
        return conform(self._tables.read(f"hour/{hour}/flows"), HELD)

    def digests(self, without: set[int]) -> list[tuple[int, str]]:
        """The first hour and the name of each, in order, but for those of some live hours."""
        live = [hour for hour, one in self.index.hours.items() if one.has_digest and hour not in without]
        past = [(part.first_hour, part.name) for part in self.index.past]
        return sorted([*past, *((hour, f"hour/{hour}/digest") for hour in live)], key=lambda one: one[0])

    def digest(self, name: str) -> Digest:
        return self._tables.read_all(name)

    def replace(self, hour: int, flows: pa.Table, digest: Digest) -> None:
        changed = self._last_change(hour)
        self.remove(hour)
        if digest and hour not in self.live:
            self._add_to_past(hour, digest)
        elif digest:
            self._tables.write_all(f"hour/{hour}/digest", digest)
        self._keep_flows(hour, flows, changed, bool(digest) and hour in self.live)

    def remove(self, hour: int) -> None:
        self._tables.database.delete(f"hour/{hour}/")
        self.index.hours.pop(hour, None)

    def retire(self) -> None:
        """Settle the hours that are no longer live, and forget the oldest days."""
        context = around(self.live)
        for hour, one in sorted(self.index.hours.items()):
            if hour not in self.live and (one.has_digest or hour not in context):
                self.replace(hour, self.flows(hour), self.digest(f"hour/{hour}/digest"))
        changes = {part.day: part.changed for part in sorted(self.index.past, key=lambda part: part.changed)}
        days = {day for order in _orders(changes) for day in order[:PAST_DAYS]}
        room = PAST_BYTES
        for part in sorted(self.index.past, key=lambda part: -part.first_hour):
            room -= part.size * (part.day in days)
            if part.day not in days or room < 0:
                self._tables.database.delete(f"{part.name}/")
                self.index.past.remove(part)
                self.index.forgotten_before = max(self.index.forgotten_before, 24 * (part.day + 1))

    def _last_change(self, hour: int) -> int:
        return self.index.runs if hour in self._changed else self.index.hours[hour].changed

    def _keep_flows(self, hour: int, flows: pa.Table, changed: int, has_digest: bool) -> None:
        if hour not in self.live:
            flows = with_columns(flows, {IS_SETTLED: pa.repeat(True, len(flows))})
        if hour not in around(self.live):  # the open ones will be given again, and must be known then
            flows = flows.filter(is_true(flows, IS_OPEN))
        if len(flows):
            is_open, captured = is_true(flows, IS_OPEN), is_captured(flows)
            kinds = bool((is_open & captured).any()), bool((is_open & ~captured).any())
            self.index.hours[hour] = Hour(len(flows), changed, *kinds, has_digest)
            self._tables.write(f"hour/{hour}/flows", without_empty_columns(flows.select(HELD.names)))

    def _add_to_past(self, hour: int, digest: Digest) -> None:
        past, run = self.index.past, self.index.runs
        part = next((one for one in reversed(past) if one.day == hour // 24 and one.size < PART_BYTES), None)
        if part:
            digest = merged(self.digest(part.name), digest)
        else:
            past.append(part := Part(f"past/{run}-{hour}", hour, run, 0))
        self._tables.write_all(part.name, digest)
        part.first_hour, part.changed = min(part.first_hour, hour), run
        part.size = self._tables.database.size(f"{part.name}/")


def _orders(changes: Mapping[int, int]) -> list[list[int]]:
    """Hours or days, given the run that last changed each: the latest first, and the last changed first.

    The foremost of both are kept. So neither a backlog nor a wrong clock displaces the present.
    """
    return [sorted(changes, reverse=True), sorted(changes, key=lambda one: (changes[one], one), reverse=True)]
