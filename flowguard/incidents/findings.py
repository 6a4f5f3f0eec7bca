"""What a scan found: its incidents, its flows and its counts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.incidents.allow import Rule
from flowguard.incidents.cases.case import Case
from flowguard.incidents.first_flows import FirstFlows
from flowguard.incidents.incidents import Incident
from flowguard.incidents.kept_flows import KeptFlows
from flowguard.incidents.keys import flow_keys
from flowguard.incidents.leads import Lead
from flowguard.incidents.members import Members, list_members
from flowguard.incidents.times import FlowHistogram


@dataclass(frozen=True)
class Findings:
    incidents: list[Incident]  # most severe first
    cases: list[Case]  # most severe first. Every incident is in exactly one.
    leads: list[Lead]  # best first
    flows_by_input: Counter[int]
    alerts_by_input: Counter[int]
    allowed: list[tuple[Rule, int]]  # each rule, with the flagged flows that it silenced
    histogram: FlowHistogram
    kept: KeptFlows
    first_flows: FirstFlows | None  # None without incidents
    applications: pa.Table | None  # those named after scoring: `key`, `application`
    unchanged: list[Incident] = field(default_factory=list)  # as an earlier run reported them

    @property
    def flows(self) -> int:
        return self.flows_by_input.total()

    @property
    def alerts(self) -> int:
        return self.alerts_by_input.total()

    def members(self) -> dict[str, Members]:
        """Every host, port and name of each incident, by its id. It takes a pass over the flagged flows."""
        return list_members(self.incidents, self.kept.flagged())

    def reported(self) -> Iterator[pa.Table]:
        """The flagged flows, or all if all were kept, in order, with `verdict`, `score` and `incident`."""
        return (self.with_incidents(*batch) for batch in self.kept.reported())

    def with_incidents(self, incident: np.ndarray, flows: pa.Table) -> pa.Table:
        """Kept flows or first flows, with their incidents' ids and the applications named after scoring."""
        if self.applications is not None:
            named = pc.index_in(pa.array(flow_keys(flows)), self.applications["key"])
            names = pc.coalesce(flows["application"], self.applications["application"].take(named))
            flows = flows.set_column(flows.column_names.index("application"), "application", names)
        return flows.append_column("incident", self._ids.take(pa.array(incident, mask=incident < 0)))

    @cached_property
    def _ids(self) -> pa.Array:
        by_number = sorted([*self.incidents, *self.unchanged], key=lambda one: one.number)
        return pa.array([one.id for one in by_number], pa.string())
