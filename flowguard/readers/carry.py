"""What the readers hand from one run to the next, so that a timeline can be read a piece at a time."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flowguard.protocols.announcements import DAY, Announcements

# A column of the flows: later records may add to the flow, so the next run gives it again.
IS_OPEN = "is_open"


@dataclass
class Carry:
    """Each reader takes its own tables, and replaces them when it has finished. None holds a payload."""

    tables: dict[str, pa.Table] = field(default_factory=dict)  # an `input` column counts this run's inputs
    inputs: int = 0  # how many indexes are in use: this run's, and then the earlier runs'
    continues: bool = False  # an earlier run read flows, so it is no fault if this one finds none
    # Whether that reader ran, and so gave all of its open flows again.
    resumed_captures: bool = False
    resumed_exports: bool = False

    def announcements(self) -> Announcements:
        announcements = Announcements()
        if (table := self.tables.get("announcements")) is not None:
            for kind in table["kind"].unique().to_pylist():
                own = table.filter(table["kind"].to_numpy() == kind)
                keys, since, until = (own[name].to_numpy() for name in ("key", "since", "until"))
                announcements.add(kind, keys, since, until, own["text"].combine_chunks())
        return announcements

    def keep_announcements(self, announcements: Announcements, now: int) -> None:
        """Those that ran out over a day before `now` could only describe a flow that is later still."""
        if announcements:
            table = announcements.as_table()
            self.tables["announcements"] = table.filter(table["until"].to_numpy() >= now - DAY)


def usual_latest(times: np.ndarray) -> int:
    """How far some times have got, whatever a few wrong clocks say."""
    return int(np.quantile(times, 0.99, method="lower"))


def records_as_table(records: np.ndarray) -> pa.Table:
    """A structured array, with a column for each field."""
    columns = {}
    for name in records.dtype.names or ():
        values = np.ascontiguousarray(records[name])
        width = int(np.prod(values.shape[1:]))
        is_single = values.ndim == 1
        columns[name] = values if is_single else pa.FixedSizeListArray.from_arrays(values.ravel(), width)
    return pa.table(columns)


def table_as_records(table: pa.Table, layout: np.dtype) -> np.ndarray:
    """Fields go by name, so one that an earlier version did not save is zero."""
    records = np.zeros(len(table), layout)
    for name in set(layout.names or ()) & set(table.column_names):
        values = table[name].combine_chunks()
        flat = np.asarray(values.flatten() if pa.types.is_fixed_size_list(values.type) else values)
        if flat.size == records[name].size:
            records[name] = flat.reshape(records[name].shape)
    return records
