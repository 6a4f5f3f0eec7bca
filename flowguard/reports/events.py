"""Flows and incidents as one kind of event, so that each SIEM format is written once for both."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import AttackClass, attack_class
from flowguard.incidents.incidents import Incident
from flowguard.incidents.profiles import Tally
from flowguard.incidents.strands import spans
from flowguard.protocols.ip import PORT_PROTOCOLS, PROTOCOL_NAMES
from flowguard.reports.lines import Encoded, compact_json, mapped
from flowguard.reports.records import FLOW_RECORD, flow_records, incident_record
from flowguard.reports.result import Result
from flowguard.reports.text import Column

SEVERITY_ORDER = ("informational", "low", "medium", "high", "critical")
TIME = FLOW_RECORD.field("start").type


@dataclass(frozen=True)
class Events:
    """Flow records, or incidents in the shape of flow records with their own records beside them."""

    records: pa.Table
    severity: Column  # a flow has its incident's
    incidents: list[dict[str, Any]] | None = None

    def __getitem__(self, name: str) -> Column:
        return self.records[name]

    @property
    def kind(self) -> str:
        return "flow" if self.incidents is None else "incident"

    @cached_property
    def start(self) -> Column:
        """Every format needs a time. An input without any gets the epoch, the same at every scan."""
        return self["start"].fill_null(pa.scalar(0, TIME))

    @cached_property
    def microseconds(self) -> Column:
        start, end = spans(self.records)
        return pa.array(end - start, mask=np.asarray(self["duration"].is_null()))

    @cached_property
    def end(self) -> Column:
        return pc.add(self["start"].cast(pa.int64()), self.microseconds).cast(TIME)

    def port(self, side: str) -> Column:
        """Null for ICMP, whose ports hold its type and code."""
        return self.only_for(PORT_PROTOCOLS, self[f"{side}_port"])

    def only_for(self, protocols: tuple[int, ...], values: Column) -> Column:
        return pc.if_else(pc.is_in(self["protocol"], pa.array(protocols)), values, None)

    def transport(self, spell: Callable[[str], str] = str) -> Column:
        return mapped(self["protocol"], lambda number: spell(PROTOCOL_NAMES.get(number, str(number))))

    def by_class(self, function: Callable[[AttackClass], Any], kind: pa.DataType | None = None) -> Column:
        return mapped(self["verdict"], lambda verdict: function(attack_class(verdict)), kind)

    def by_severity(self, *values: Any) -> Column:
        """One of the values, given from informational to critical."""
        return pa.array(values).take(self.severity)

    def detail(self, function: Callable[[dict[str, Any]], Any], kind: pa.DataType | None = None) -> Column:
        """A value from each incident's record; null for flows."""
        if self.incidents is None:
            return pa.nulls(len(self.records), kind or pa.string())
        return pa.array([function(record) for record in self.incidents], kind or pa.string())

    def detail_json(self, function: Callable[[dict[str, Any]], Any]) -> Encoded:
        return Encoded(
            self.detail(lambda record: compact_json(value) if (value := function(record)) else None)
        )

    @property
    def message(self) -> Column:
        if self.incidents is None:
            return self.by_class(lambda kind: kind.title)
        return self.detail(lambda record: record["summary"])


def milliseconds(times: Column) -> Column:
    return pc.divide(times.cast(pa.int64()), 1000)


class EventMaker:
    def __init__(self, result: Result) -> None:
        self._result = result
        self._ids = pa.array([incident.id for incident in result.incidents], pa.string())
        self._severities = pa.array(
            [SEVERITY_ORDER.index(one.severity) for one in result.incidents], pa.int8()
        )

    def of_flows(self, flows: pa.Table) -> Events:
        severity = self._severities.take(pc.index_in(flows["incident"], self._ids)).fill_null(0)
        return Events(flow_records(flows, self._result.paths), severity)

    def of_incidents(self) -> Events:
        """Each has an address, port or name if its flows agree on one, and its first flow's Community ID."""
        result, paths = self._result, self._result.paths.to_pylist()
        samples = result.findings.samples
        assert samples is not None
        numbers = np.array([incident.number for incident in result.incidents])
        first = result.findings.label(numbers, samples.flows.take(samples.offsets[numbers]))
        records = [incident_record(incident, paths) for incident in result.incidents]
        rows = [
            _as_flow(incident, record, flow)
            for incident, record, flow in zip(
                result.incidents, records, flow_records(first, result.paths).to_pylist(), strict=True
            )
        ]
        return Events(pa.Table.from_pylist(rows, FLOW_RECORD), self._severities, records)


def _as_flow(incident: Incident, record: dict[str, Any], first: dict[str, Any]) -> dict[str, Any]:
    profile = incident.profile
    service = _only(profile.services)
    return {
        **(first if incident.flows == 1 else {}),
        **profile.counters,
        "input": first["input"],
        "start": incident.start,
        "duration": (incident.end - incident.start).total_seconds()
        if incident.start and incident.end
        else None,
        "src_ip": _only(profile.sources),
        "dst_ip": _only(profile.targets),
        **({} if service is None else {"dst_port": service & 0xFFFF}),
        "protocol": _only(profile.protocols),
        "verdict": incident.verdict,
        "score": incident.score,
        "community_id": first["community_id"],
        "application": next(iter(incident.applications), None),
        "hostname": _only(profile.hostnames),
        "incident": incident.id,
        "event_id": record["event_id"],
    }


def _only(tally: Tally) -> Any:
    return tally.first if tally.distinct == 1 else None
