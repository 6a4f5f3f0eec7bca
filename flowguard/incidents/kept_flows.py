"""The flows of a scan, kept for the passes that follow grouping."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flowguard.flows import SCHEMA
from flowguard.protocols.registry import COLUMNS
from flowguard.runtime.spill import BATCH_ROWS, Spool

KEY_COLUMNS = ("input", "start", "duration", "src_ip", "src_port", "dst_ip", "dst_port", "protocol")
STATISTICS = ("src_size_", "dst_size_", "src_gap_", "dst_gap_")
UNREPORTED = {column.name for column in COLUMNS if not column.reported}
# What only fed the model is dropped.
KEPT_COLUMNS = [name for name in SCHEMA.names if name not in UNREPORTED and not name.startswith(STATISTICS)]

# What earlier runs have done with a flow. One is news if this run takes it further.
UNTOLD, COUNTED, ALERTED = range(3)


class KeptFlows:
    """The flows to report, and the hosts, ports and times of a capture's others, which filters must avoid."""

    def __init__(self, keep_all: bool) -> None:
        self.keep_all = keep_all
        self.incident_of = np.empty(0, np.intp)  # by hourly group; set once those are linked
        self._reported = Spool()
        self._unreported = Spool()

    def add(self, flows: pa.Table, hourly: np.ndarray, is_news: np.ndarray) -> None:
        """`hourly` is each flow's hourly group, or -1 for a benign flow. Only news is reported."""
        flagged = hourly >= 0
        flows = flows.append_column("hourly", pa.array(hourly, pa.int32())).append_column(
            "is_news", [is_news]
        )
        for at in range(0, len(flows), BATCH_ROWS):  # a flood's texts are never copied all at once
            batch, own = flows.slice(at, BATCH_ROWS), flagged[at : at + BATCH_ROWS]
            self._reported.append(batch if self.keep_all or own.all() else batch.filter(own))
        if not self.keep_all:
            captured = np.asarray(flows["row"].is_null())
            self._unreported.append(flows.select(KEY_COLUMNS).filter(captured & ~flagged))

    def reported(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Batches of flows in order, each flow with its incident's number or -1."""
        for flows in self._reported:
            if (is_news := flows["is_news"].to_numpy()).any():
                yield self._numbered(flows if is_news.all() else flows.filter(is_news))

    def flagged(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        for incident, flows in map(self._numbered, self._reported):
            if (kept := incident >= 0).any():
                yield (incident, flows) if kept.all() else (incident[kept], flows.filter(kept))

    def captured(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Every flow that was metered from packets, flagged or not."""
        for incident, flows in map(self._numbered, self._reported):
            if (kept := np.asarray(flows["row"].is_null())).any():
                yield incident[kept], flows.select(KEY_COLUMNS).filter(kept)
        for flows in self._unreported:
            yield np.full(len(flows), -1), flows

    def _numbered(self, flows: pa.Table) -> tuple[np.ndarray, pa.Table]:
        numbers = np.append(self.incident_of, -1)
        return numbers[flows["hourly"].to_numpy()], flows.drop_columns(["hourly", "is_news"])
