"""Decoded records, kept for each input until the export reader takes them as a Parquet table."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowguard import addresses
from flowguard.readers.binary.statements import Statements
from flowguard.readers.exports.tools.ipfix import NAMES
from flowguard.runtime.files import writing
from flowguard.runtime.spill import Spilled, SpillFile

# By the keys of NAMES, with `input` and `stream`. Addresses are halves; a missing number is NaN.
Columns = dict[str, np.ndarray]

NO_TEMPLATE, CUT, DAMAGED = "data set without a template", "export datagram cut short", "damaged export data"
_ADDRESSES = ("src_ip", "dst_ip", "exporter", "nat_ip")
_GROUP_ROWS = 1 << 16


@dataclass
class Decoded:
    """What one input gave."""

    parts: list[Spilled] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # of the columns that any part has
    formats: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)
    trouble: str | None = None  # why it could not be read to its end


class Tables:
    def __init__(self) -> None:
        self.inputs: defaultdict[int, Decoded] = defaultdict(Decoded)
        self.rates = Statements()  # of sampling, by stream. One stated late holds for all its records.
        self._file = SpillFile()

    def count(self, reason: str, inputs: np.ndarray) -> None:
        """One more is skipped for each of `inputs`."""
        for index, count in zip(*np.unique(inputs, return_counts=True), strict=True):
            self.inputs[int(index)].skipped[reason] += int(count)

    def notice(self, text: str, inputs: np.ndarray) -> None:
        for index in np.unique(inputs).tolist():
            if text not in self.inputs[index].notices:
                self.inputs[index].notices.append(text)

    def add(self, columns: Columns, kept: np.ndarray | bool = True) -> None:
        inputs = np.where(kept, columns["input"], -1)
        arrays = {name: _array(name, column) for name, column in columns.items() if name != "input"}
        for index in np.unique(inputs[inputs >= 0]).tolist():
            own = inputs == index
            self.add_table(index, pa.table(arrays) if own.all() else pa.table(arrays).filter(own))

    def add_table(self, index: int, table: pa.Table) -> None:
        self.inputs[index].parts.append(self._file.write(table))
        self.inputs[index].names.update(table.column_names)

    def save(self, index: int, path: Path) -> None:
        decoded = self.inputs[index]
        names = [name for name in NAMES if name in decoded.names or not name.startswith("nat_")]
        schema = pa.schema(
            (NAMES[name], pa.string() if name in _ADDRESSES else pa.float64()) for name in names
        )
        with (
            writing("a temporary table of flow records"),
            pq.ParquetWriter(
                path, schema, use_dictionary=False, compression="lz4", write_statistics=False
            ) as file,
        ):
            group, rows = [], 0
            for part in decoded.parts:
                group.append(self._spelled(self._file.read(part), names, schema))
                rows += part.rows
                if rows >= _GROUP_ROWS or part is decoded.parts[-1]:
                    file.write_table(pa.concat_tables(group))
                    group, rows = [], 0

    def _spelled(self, table: pa.Table, names: list[str], schema: pa.Schema) -> pa.Table:
        columns = dict(zip(table.column_names, table.columns, strict=True))
        if "stream" in columns:
            stated = self.rates.last(table["stream"].to_numpy())
            columns["sampling_rate"] = pa.array(np.fmax(table["sampling_rate"].to_numpy(), stated))
        for name in columns.keys() & _ADDRESSES:
            if columns[name].type != pa.string():
                columns[name] = addresses.to_text(columns[name])
        kinds = zip(names, schema.types, strict=True)
        return pa.table(
            [columns.get(name, pa.nulls(len(table), kind)) for name, kind in kinds], schema=schema
        )


def _array(name: str, column: np.ndarray) -> pa.Array:
    if name in _ADDRESSES:
        return addresses.from_halves(column)
    return pa.array(column if name == "stream" else column.astype(np.float64), from_pandas=True)
