"""The first flows of each incident, kept within one budget for all incidents."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.incidents.keys import ranks

BUDGET = 400_000  # flows, for all incidents together
LIMIT = 2000  # for one incident


@dataclass(frozen=True)
class FirstFlows:
    flows: pa.Table  # in order of incident
    incident: np.ndarray  # each flow's
    complete: np.ndarray  # by incident: whether it has no other flows

    def rows(self, incident: int) -> slice:
        return slice(*np.searchsorted(self.incident, [incident, incident + 1]).tolist())

    def leading(self, count: int) -> tuple[np.ndarray, pa.Table]:
        """Up to `count` flows of each incident, with their incidents."""
        rows = np.flatnonzero(ranks(self.incident) < count)
        return self.incident[rows], self.flows.take(rows)


class FirstFlowsKeeper:
    def __init__(self, incidents: int) -> None:
        self.seen = np.zeros(incidents, np.int64)  # flows of each incident, kept or not
        self._limit = min(LIMIT, BUDGET // max(incidents, 1))
        self._parts: list[pa.Table] = []

    def add(self, incident: np.ndarray, flows: pa.Table) -> None:
        rows = np.flatnonzero(self.seen[incident] < self._limit)
        rows = rows[self.seen[incident[rows]] + ranks(incident[rows]) < self._limit]
        self._parts.append(flows.take(rows).append_column("incident", pa.array(incident[rows])))
        self.seen += np.bincount(incident, minlength=len(self.seen))

    def finish(self) -> FirstFlows:
        flows = pa.concat_tables(self._parts).sort_by("incident").combine_chunks()
        return FirstFlows(
            flows.drop_columns("incident"), flows["incident"].to_numpy(), self.seen <= self._limit
        )
