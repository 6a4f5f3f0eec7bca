"""How a protocol's columns come from other tools' logs, and how several records of one flow combine."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.announcements import Announced, Announcements

Arrays = Mapping[str, pa.Array]


@dataclass(frozen=True)
class Service:
    """The words with which other tools name a value of `app_protocol`."""

    name: str
    words: str  # separated by spaces
    transport: int | None = None
    port: int | None = None  # if given, the words mean this only there, whatever they mean elsewhere


@dataclass(frozen=True)
class SideLog:
    """A log, or a kind of event, whose rows describe flows.

    A row joins the flow that is open on its addresses and ports, or failing those the flow whose id it gives.
    A list comes as one text, with commas. Text columns that `derive` gives are then spelled as from packets.
    """

    tool: str  # "zeek" or "eve"
    name: str  # Zeek's NAME.log, or EVE's event type
    fields: Mapping[str, str]  # a column, or an input of `derive` -> the log's field; dots are JSON's levels
    derive: Callable[[Arrays], Arrays] | None = dict  # from those to columns, and inputs of the merge rule
    numbers: tuple[str, ...] = ()  # the inputs of `derive` that are not text
    times: tuple[str, ...] = ()  # those that are times, and come as seconds since 1970
    needs: str | None = None  # if given, a row without this one of `fields` is left out
    ports: tuple[int, ...] = ()  # likewise a row with none of these ports
    transport: int | None = None  # for a log that does not state it; the flow with a row's id overrules it
    addressed: bool = True  # whether the log always has addresses and ports
    # From `fields`, and the rows' `start`, addresses and ports. A log that only announces has no `derive`.
    announce: Callable[[Arrays], Iterable[Announced]] | None = None
    signatures: tuple[str, ...] = ()  # of a file of its own, as a dialect's. No other log has the first name.

    def role(self, key: str) -> str:
        """A name for one of `fields` that no other log shares."""
        return f"{self.fields[key]} in {self.name}"


@dataclass(frozen=True)
class FlowRecords:
    """What a merge rule works on: many flows' records, flow by flow, and by time within each."""

    table: pa.Table
    order: np.ndarray  # the table's rows in that order
    firsts: np.ndarray  # where in `order` each flow begins
    announcements: Announcements = field(default_factory=Announcements)  # all that the logs have made

    def __contains__(self, name: str) -> bool:
        return name in self.table.column_names

    def column(self, name: str) -> pa.Array:
        return self.table[name].combine_chunks().take(self.order)

    def flow_of(self, places: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, places, side="right") - 1

    def total(self, per_record: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_record, self.firsts, dtype=np.int64)

    def first_stated(self, name: str) -> pa.ChunkedArray:
        """Each flow's first value that is not null: the rule for a column that has no other."""
        return self.first_where(name, self.table[name].is_valid().to_numpy()[self.order])

    def first_where(self, name: str, marked: np.ndarray) -> pa.ChunkedArray:
        """The value in each flow's first marked record, or null. `marked` follows `order`."""
        count = len(self.order)
        first = np.minimum.reduceat(np.where(marked, np.arange(count), count), self.firsts)
        return self.table[name].take(pa.array(self.order[np.minimum(first, count - 1)], mask=first == count))


def first_items(lists: pa.Array) -> pa.Array:
    return pc.list_element(pc.split_pattern(lists, ",", max_splits=1), 0)


def logged_times(rows: Arrays) -> np.ndarray:
    return np.asarray(rows["start"].cast(pa.int64()))
