"""What a scan found: its incidents, its flows and its counts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.incidents.activity import Activity
from flowguard.incidents.allow import Rule
from flowguard.incidents.incidents import Incident
from flowguard.incidents.keys import flow_keys
from flowguard.incidents.ledger import Ledger
from flowguard.incidents.profiles import Samples


@dataclass(frozen=True)
class Findings:
    incidents: list[Incident]  # most severe first
    flows_by_input: Counter[int]
    alerts_by_input: Counter[int]
    allowed: list[tuple[Rule, int]]  # each rule, with the flagged flows that it silenced
    activity: Activity
    ledger: Ledger
    samples: Samples | None  # each incident's first flows
    late_names: pa.Table | None  # applications named after scoring: `key`, `application`

    @property
    def flows(self) -> int:
        return self.flows_by_input.total()

    @property
    def alerts(self) -> int:
        return self.alerts_by_input.total()

    def reported(self) -> Iterator[pa.Table]:
        """The flagged flows, or all if all were kept, in order, with `verdict`, `score` and `incident`."""
        return (self.label(*batch) for batch in self.ledger.reported())

    def flagged(self) -> Iterator[pa.Table]:
        return (self.label(*batch) for batch in self.ledger.flagged())

    def label(self, incident: np.ndarray, flows: pa.Table) -> pa.Table:
        """Flows from the ledger or the samples, with their incidents' ids and any late names."""
        if self.late_names is not None:
            named = pc.index_in(pa.array(flow_keys(flows)), self.late_names["key"])
            names = pc.coalesce(flows["application"], self.late_names["application"].take(named))
            flows = flows.set_column(flows.column_names.index("application"), "application", names)
        return flows.append_column("incident", self._ids.take(pa.array(incident, mask=incident < 0)))

    @cached_property
    def _ids(self) -> pa.Array:
        return pa.array([one.id for one in sorted(self.incidents, key=lambda one: one.number)], pa.string())
