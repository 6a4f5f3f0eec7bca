"""Tables in the state. Their `input` columns hold bookmarks' numbers there, and a run's indexes outside."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.pipeline.state.database import Database
from flowguard.readers.batches import with_columns


class Tables:
    def __init__(self, database: Database, read_now: list[int], read_before: list[int]) -> None:
        """The numbers of this run's inputs, by index; and the known ones, which get the indexes after them.

        One more index, the last, stands for any input that has been forgotten.
        """
        self.database = database
        self.numbers = np.array([*read_now, *read_before, -1], np.int32)  # by index
        self._known = pa.array(read_before, pa.int32())
        self.first_earlier = len(read_now)

    def read(self, name: str) -> pa.Table:
        table = self.database.table(name)
        if "input" not in table.column_names:
            return table
        places = pc.index_in(table["input"], self._known).fill_null(len(self._known))
        return with_columns(table, {"input": places.to_numpy() + np.int32(self.first_earlier)})

    def write(self, name: str, table: pa.Table) -> None:
        if "input" in table.column_names:
            table = with_columns(table, {"input": self.numbers[table["input"].to_numpy()]})
        self.database.write_table(name, table)

    def read_all(self, folder: str) -> dict[str, pa.Table]:
        return {
            name.removeprefix(f"{folder}/"): self.read(name) for name in self.database.names(f"{folder}/")
        }

    def write_all(self, folder: str, tables: dict[str, pa.Table]) -> None:
        self.database.delete(f"{folder}/")
        for name, table in tables.items():
            self.write(f"{folder}/{name}", table)
