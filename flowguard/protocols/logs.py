"""How a protocol's columns come from other tools' logs, and how several records of one flow combine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

Arrays = Mapping[str, pa.Array]


@dataclass(frozen=True)
class SideLog:
    """A log, or a kind of event, whose rows describe flows. Each joins the flow that is open on its ports."""

    tool: str  # "zeek" or "eve"
    name: str  # Zeek's NAME.log, or EVE's event type
    fields: Mapping[str, str]  # a column, or an input of `derive` -> the log's field; dots are JSON's levels
    derive: Callable[[Arrays], Arrays] = dict  # from those to columns, and inputs of the merge rule
    numbers: tuple[str, ...] = ()  # the inputs of `derive` that are not text
    needs: str | None = None  # if given, a row without this one of `fields` is left out
    ports: tuple[int, ...] = ()  # likewise a row with none of these ports
    transport: int | None = None  # for a log that does not state it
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
        column, count = self.table[name], len(self.order)
        places = np.where(column.is_valid().to_numpy()[self.order], np.arange(count), count)
        first = np.minimum.reduceat(places, self.firsts)
        return column.take(pa.array(self.order[np.minimum(first, count - 1)], mask=first == count))
