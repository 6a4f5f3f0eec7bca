"""The flows of a scan, kept for the passes that follow grouping."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flowguard.flows import SCHEMA
from flowguard.protocols.registry import COLUMNS
from flowguard.runtime.spill import Spool

KEY_COLUMNS = ("input", "start", "duration", "src_ip", "src_port", "dst_ip", "dst_port", "protocol")
STATISTICS = ("src_size_", "dst_size_", "src_gap_", "dst_gap_")
UNREPORTED = {column.name for column in COLUMNS if not column.reported}
# What only fed the model is dropped.
KEPT_COLUMNS = [name for name in SCHEMA.names if name not in UNREPORTED and not name.startswith(STATISTICS)]


class Ledger:
    """Holds the flows to report, and the keys of a capture's other flows, which filters must avoid."""

    def __init__(self, keep_all: bool) -> None:
        self.keep_all = keep_all
        self.incident_of = np.empty(0, np.intp)  # by strand; set once the strands are linked
        self._reported = Spool()
        self._bystanders = Spool()

    def add(self, flows: pa.Table, strand: np.ndarray) -> None:
        """`strand` is -1 for a benign flow."""
        flagged = strand >= 0
        flows = flows.append_column("strand", pa.array(strand, pa.int32()))
        self._reported.append(flows if self.keep_all else flows.filter(flagged))
        if not self.keep_all:
            self._bystanders.append(
                flows.select(KEY_COLUMNS).filter(~flagged & np.asarray(flows["row"].is_null()))
            )

    def reported(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Batches of flows in order, each flow with its incident's number or -1."""
        numbers = np.append(self.incident_of, -1)
        for flows in self._reported:
            yield numbers[flows["strand"].to_numpy()], flows.drop_columns("strand")

    def flagged(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        for incident, flows in self.reported():
            if (kept := incident >= 0).any():
                yield (incident, flows) if kept.all() else (incident[kept], flows.filter(kept))

    def captured(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Every flow that was metered from packets, flagged or not."""
        for incident, flows in self.reported():
            if (kept := np.asarray(flows["row"].is_null())).any():
                yield incident[kept], flows.select(KEY_COLUMNS).filter(kept)
        for flows in self._bystanders:
            yield np.full(len(flows), -1), flows
