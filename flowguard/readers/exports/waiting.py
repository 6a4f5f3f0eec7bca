"""Finished flows from an export, which wait on disk until it is known which of them are duplicates."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flowguard.flows import numbers
from flowguard.runtime.spill import Spilled, SpillFile


class WaitingFlows:
    def __init__(self) -> None:
        self._file = SpillFile()
        self._tables: list[tuple[int, Spilled]] = []
        self._last_rows: dict[int, int] = defaultdict(int)
        self._struck: dict[int, np.ndarray] = {}  # by input, then by row

    def add(self, index: int, flows: pa.Table) -> None:
        self._tables.append((index, self._file.write(flows)))
        self._last_rows[index] = flows["row"][-1].as_py()

    def strike(self, index: int, rows: np.ndarray) -> None:
        """Leave out these rows of an input, once all of its flows have been added."""
        if index not in self._struck:
            self._struck[index] = np.zeros(self._last_rows[index] + 1, bool)
        self._struck[index][rows] = True

    def __iter__(self) -> Iterator[pa.Table]:
        for index, place in self._tables:
            flows = self._file.read(place)
            if index in self._struck:
                flows = flows.filter(~self._struck[index][numbers(flows, "row", 0)])
            yield flows
