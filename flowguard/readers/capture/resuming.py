"""A meter that goes on where the last run's stopped, so that a rotated capture cuts no flow in two.

Payloads may hold secrets, so they are never carried. An open flow's opening is read as far as it has come,
and the next run's bytes can only fill the columns that are still null.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.announcements import NOTE, Announcements
from flowguard.protocols.ip import SYN
from flowguard.protocols.texts import Texts
from flowguard.readers.batches import concat, with_columns
from flowguard.readers.capture.meter import Finished, Meter, batches_of
from flowguard.readers.capture.metering import FLOW, SIDE, STATE
from flowguard.readers.capture.packets import Block
from flowguard.readers.capture.summary import FLOW_NUMBER, summarise
from flowguard.readers.carry import IS_OPEN, Carry, records_as_table, table_as_records


class ResumingMeter(Meter):
    def __init__(self, announcements: Announcements, carry: Carry) -> None:
        super().__init__(announcements)
        self._carry = carry
        self._read_earlier = carry.tables.get(
            "meter.openings", pa.table({FLOW_NUMBER: np.empty(0, np.int64)})
        )
        self._had_spoken = np.empty(0, np.int64)  # the numbers of the flows whose first bytes are gone
        if "meter.flows" in carry.tables:
            self._restore(carry.tables)
        self._first_number = int(self._state["begun"][0])

    def add(self, block: Block) -> Iterator[Finished]:
        """Whoever looks at the packets expects this run's flows to be numbered from zero."""
        yield from super().add(block)
        block.packets["flow"] -= self._first_number

    def finish(self) -> Iterator[Finished]:
        yield from self._sweep()
        count = int(self._state["count"][0])
        flows, sides = self._flows[:count].copy(), self._sides[:count].copy()
        openings = [self._read_earlier.select([FLOW_NUMBER])[:0]]
        for slots in batches_of(np.flatnonzero(~flows["paused"])):
            columns = self._reader(slots)()
            openings.append(columns.append_column(FLOW_NUMBER, [flows["number"][slots]]))
            still_open = _marked(summarise(flows[slots], sides[slots], self._texts, columns, False), True)
            yield still_open.combine_chunks
        self._carry.resumed_captures = True
        self._carry.tables |= {
            "meter.flows": records_as_table(flows),
            "meter.sides": records_as_table(sides.ravel()),
            "meter.state": records_as_table(self._state),
            "meter.notes": records_as_table(self._outbox.notes),
            "meter.texts": pa.table({"byte": self._texts.buffer[: self._texts.used[0]]}),
            "meter.openings": concat(openings),
        }

    def _restore(self, tables: dict[str, pa.Table]) -> None:
        flows = table_as_records(tables["meter.flows"], FLOW)
        self._resize(len(flows))
        self._flows[:], self._sides[:] = flows, table_as_records(tables["meter.sides"], SIDE).reshape(-1, 2)
        self._state = table_as_records(tables["meter.state"], STATE)
        if len(notes := tables["meter.notes"]) == len(self._outbox.notes):
            self._outbox.notes[:] = table_as_records(notes, NOTE)
        texts = tables["meter.texts"]["byte"].to_numpy().copy()
        self._texts = Texts(texts, np.array([len(texts)], np.int64))
        self._had_spoken = flows["number"][flows["turns"] > 0]
        self._make_room(len(flows))

    def _finished(self, slots: np.ndarray, flows: np.ndarray, sides: np.ndarray) -> Finished:
        read_openings, texts = self._reader(slots), self._texts
        return lambda: _marked(summarise(flows, sides, texts, read_openings(), False), False)

    def _reader(self, slots: np.ndarray) -> Finished:
        _, flows, sides = self._copied(slots)
        # So that no parser takes what follows for a connection's first bytes.
        sides["flags"][np.isin(flows["number"], self._had_spoken)] &= ~np.uint16(SYN)
        read_later = self._openings.reader(slots, flows, sides)
        return lambda: _after(self._read_earlier, read_later(), flows)


def forget_flows_of(inputs: list[int], carry: Carry) -> None:
    """Their open flows were not given, and must not be by the next run either."""
    if inputs and "meter.flows" in carry.tables:
        kept = ~np.isin(carry.tables["meter.flows"]["input"].to_numpy(), inputs)
        for name, rows in (("meter.flows", kept), ("meter.sides", np.repeat(kept, 2))):
            carry.tables[name] = carry.tables[name].filter(rows)


def _after(earlier: pa.Table, later: pa.Table, flows: np.ndarray) -> pa.Table:
    """The columns of these flows' openings. What an earlier run read comes first."""
    rows = pc.index_in(flows["number"], earlier[FLOW_NUMBER].combine_chunks())
    if rows.null_count == len(rows):
        return later
    earlier = earlier.drop_columns(FLOW_NUMBER).take(rows)
    both = set(earlier.column_names) & set(later.column_names)
    columns = {
        name: pc.coalesce(earlier[name], later[name]) if name in both else earlier[name]
        for name in earlier.column_names
    }
    return with_columns(later, columns)


def _marked(flows: pa.Table, is_open: bool) -> pa.Table:
    return flows.append_column(IS_OPEN, pa.repeat(is_open, len(flows)))
