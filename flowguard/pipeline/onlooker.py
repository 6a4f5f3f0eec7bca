"""What sees every flow of a scan, and changes none."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from flowguard.pipeline.input_set import InputSet

if TYPE_CHECKING:
    from flowguard.incidents.judged import Judged

Batches = Iterable[tuple[InputSet, pa.Table]]


class Onlooker(Protocol):
    def read(self, batches: Batches) -> Batches:
        """Hands on the flows as they are read. An input set is read whole before any of it is judged."""

    def judged(self, batch: "Judged") -> None:
        """Called for each slice, in order."""
