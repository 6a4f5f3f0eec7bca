"""The result of a scan. Every format is rendered from this."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from flowguard.classes import SEVERITIES
from flowguard.incidents.cases.case import Case, Infection
from flowguard.incidents.findings import Findings
from flowguard.incidents.hosts import Host, each_once, machines
from flowguard.incidents.incidents import Incident
from flowguard.incidents.leads import Lead
from flowguard.incidents.wording import counted
from flowguard.readers.inputs import InputReport
from flowguard.reports.lines import Piece, as_bytes
from flowguard.reports.records import FLOW_RECORD, flow_records, incident_record
from flowguard.runtime.parallel import in_threads

if TYPE_CHECKING:
    import pandas as pd

LINES_PER_BATCH = 1 << 14


@dataclass(frozen=True)
class Continuation:
    """How a run that has a state follows on from the earlier ones."""

    earlier_paths: list[str]  # the flow table's `input` counts on through these
    unchanged_inputs: int  # that held nothing new, and are not among the result's
    withdrawn: list[str]  # ids of incidents and cases that were joined to others, or are no longer flagged
    recalled: frozenset[str] = frozenset()  # ids of incidents that are there only to complete their cases


@dataclass(frozen=True)
class Result:
    findings: Findings = field(repr=False)
    inputs: list[InputReport]  # in the order of the flow table's `input`
    settings: Mapping[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    continuation: Continuation | None = None

    def __post_init__(self) -> None:
        for index, report in enumerate(self.inputs):
            report.flows = self.findings.flows_by_input[index]
            report.alerts = self.findings.alerts_by_input[index]

    @property
    def incidents(self) -> list[Incident]:
        """Most severe first."""
        return self.findings.incidents

    @property
    def cases(self) -> list[Case]:
        """Most severe first. Every incident is in exactly one, which its `case` names."""
        return self.findings.cases

    @property
    def leads(self) -> list[Lead]:
        """Best first."""
        return self.findings.leads

    @cached_property
    def hosts(self) -> list[Host]:
        """The local hosts in cases and leads. An address that changed hands has several entries."""
        in_incidents = [host for incident in self.incidents for host in incident.hosts]
        in_cases = [host for case in self.cases for host in case.local_hosts]
        return each_once([*in_incidents, *in_cases, *(host for lead in self.leads for host in lead.hosts)])

    @cached_property
    def infected(self) -> list[Infection]:
        """The machines that look infected, each once, earliest first."""
        infections = [one for case in self.cases for one in case.infected]
        infections.sort(key=lambda one: one.since.timestamp() if one.since else 0)
        merged = machines(one.host for one in infections)
        return [Infection(host, infections[first].since) for first, host in merged.items()]

    def with_whole_cases(self) -> "Result":
        """For a view that tells each case in full: with those of its incidents that have not changed."""
        cases, findings = {case.id for case in self.cases}, self.findings
        recalled = [one for one in findings.unchanged if one.case in cases]
        if not recalled or not self.continuation:
            return self
        others = [one for one in findings.unchanged if one.case not in cases]
        return replace(
            self,
            findings=replace(findings, incidents=self.incidents + recalled, unchanged=others),
            continuation=replace(self.continuation, recalled=frozenset(one.id for one in recalled)),
        )

    def inputs_of(self, incident: Incident) -> list[str]:
        """The paths that hold its flows."""
        return list(dict.fromkeys(self.paths[index].as_py() for index in sorted(incident.profile.inputs.top)))

    @property
    def limits(self) -> list[str]:
        """Why attacks may have been missed. An all-clear has neither limits nor incidents."""
        counts = Counter(limit for report in self.inputs for limit in report.limits)
        limits = [
            limit if count == len(self.inputs) else f"{limit} in {counted(count, 'input')}"
            for limit, count in counts.items()
        ]
        if troubled := sum(bool(report.error or report.partial) for report in self.inputs):
            limits.insert(0, f"{counted(troubled, 'input')} unusable or only partly read")
        return limits

    @property
    def headline(self) -> str:
        """Nothing read, or too little, must never look like nothing found."""
        if not self.findings.flows and not self.continuation:
            return "Nothing was examined: no flows were read"
        recalled = self.continuation.recalled if self.continuation else ()
        counts = Counter(incident.severity for incident in self.incidents if incident.id not in recalled)
        by_severity = ", ".join(f"{counts[name]:,} {name}" for name in reversed(SEVERITIES) if counts[name])
        noun = "new or changed incident" if self.continuation else "incident"
        if counts:
            found = f"{counted(counts.total(), noun)}: {by_severity}"
        elif self.cases:
            found = f"{counted(len(self.cases), 'case')} changed, with no new incident"
        else:
            found = f"No {noun}s" if self.findings.flows else "Nothing new was read since the last run"
        return f"{found}, but the result is limited: {'; '.join(self.limits)}" if self.limits else found

    @cached_property
    def paths(self) -> pa.Array:
        # A file name need not be valid UTF-8, but every format is.
        paths = [report.path for report in self.inputs]
        paths += self.continuation.earlier_paths if self.continuation else []
        return pa.array([path.encode(errors="backslashreplace").decode() for path in paths], pa.string())

    def flow_lines(self, line: Callable[[pa.Table], list[Piece]]) -> Iterator[pa.Buffer]:
        """The flow records as text, a batch at a time. The next few are assembled while one is written."""
        batches = (
            flows.slice(offset, LINES_PER_BATCH)
            for flows in self.findings.reported()
            for offset in range(0, len(flows), LINES_PER_BATCH)
        )
        return in_threads(lambda flows: as_bytes(line(flow_records(flows, self.paths))), batches)

    def first_records(self, count: int) -> pa.Table:
        """The records of each incident's first `count` flows."""
        if (first_flows := self.findings.first_flows) is None:
            return FLOW_RECORD.empty_table()
        incident, flows = first_flows.leading(count)
        listed = np.isin(incident, [one.number for one in self.incidents])
        return flow_records(self.findings.with_incidents(incident[listed], flows.filter(listed)), self.paths)

    def incident_records(self) -> list[dict[str, Any]]:
        paths = self.paths.to_pylist()
        return [incident_record(incident, paths) for incident in self.incidents]

    @cached_property
    def flows(self) -> "pd.DataFrame":
        """The flow records: flagged flows, or all if all were asked for."""
        import pandas as pd  # slow to import, and no command comes this way

        batches = [flow_records(flows, self.paths) for flows in self.findings.reported()]
        table = pa.concat_tables([FLOW_RECORD.empty_table(), *batches])
        return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
