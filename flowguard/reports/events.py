"""Flows and incidents as one kind of event, so that each SIEM format is written once for both."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import BENIGN, CLASSES, SEVERITIES, TECHNIQUES, AttackClass, Technique, attack_class
from flowguard.incidents.incidents import Incident
from flowguard.incidents.profiles import Tally
from flowguard.incidents.times import flow_times
from flowguard.protocols.ip import PORT_PROTOCOLS, PROTOCOL_NAMES
from flowguard.reports.formats import Format
from flowguard.reports.identities import Identities
from flowguard.reports.json_lines import RawJson, json_or_null
from flowguard.reports.lines import Piece, Values, as_bytes, map_distinct
from flowguard.reports.records import FLOW_RECORD
from flowguard.reports.result import Result

EVENT_SEVERITIES = (CLASSES[BENIGN].severity, *SEVERITIES)
TIME = FLOW_RECORD.field("start").type


@dataclass(frozen=True)
class Events:
    """Flow records, or incidents in the shape of flow records with their own records beside them."""

    records: pa.Table
    severity: Values  # places in EVENT_SEVERITIES; a flow has its incident's
    technique: Values  # ATT&CK ids
    incidents: list[dict[str, Any]] | None = None

    def __getitem__(self, name: str) -> Values:
        return self.records[name]

    @property
    def kind(self) -> str:
        return "flow" if self.incidents is None else "incident"

    @cached_property
    def start(self) -> Values:
        """Every format needs a time. An input without any gets the epoch, the same at every scan."""
        return self["start"].fill_null(pa.scalar(0, TIME))

    @cached_property
    def microseconds(self) -> Values:
        start, end = flow_times(self.records)
        return pa.array(end - start, mask=np.asarray(self["duration"].is_null()))

    @cached_property
    def end(self) -> Values:
        return pc.add(self["start"].cast(pa.int64()), self.microseconds).cast(TIME)

    @property
    def application(self) -> Values:
        """For a format with one field for both: the application, or else the protocol."""
        named, protocol = self["application"], self["app_protocol"]
        return named if protocol.null_count == len(protocol) else pc.coalesce(named, protocol)

    def port(self, side: str) -> Values:
        """Null for ICMP, whose ports hold its type and code."""
        return self.only_for(PORT_PROTOCOLS, self[f"{side}_port"])

    def only_for(self, protocols: tuple[int, ...], values: Values) -> Values:
        return pc.if_else(pc.is_in(self["protocol"], pa.array(protocols)), values, None)

    def transport(self, spell: Callable[[str], str] = str) -> Values:
        return map_distinct(self["protocol"], lambda number: spell(PROTOCOL_NAMES.get(number, str(number))))

    def by_class(self, function: Callable[[AttackClass], Any]) -> Values:
        return map_distinct(self["verdict"], lambda verdict: function(attack_class(verdict)))

    def by_technique(self, function: Callable[[Technique], str | None]) -> Values:
        """Null where there is no technique."""
        texts = pa.array(map(function, TECHNIQUES.values()), pa.string())
        return texts.take(pc.index_in(self.technique, pa.array(list(TECHNIQUES))))

    def by_technique_json(self, function: Callable[[Technique], Any]) -> RawJson:
        return RawJson(self.by_technique(lambda technique: json_or_null(function(technique))))

    def by_severity(self, *values: Any) -> Values:
        """One of the values, given from informational to critical."""
        return pa.array(values).take(self.severity)

    def per_incident(self, function: Callable[[dict[str, Any]], Any]) -> Values:
        """A value from each incident's record; null for flows."""
        if self.incidents is None:
            return pa.nulls(len(self.records))
        return pa.array([function(record) for record in self.incidents])

    def incident_field(self, name: str) -> Values:
        return self.per_incident(lambda record: record[name])

    def per_incident_json(self, function: Callable[[dict[str, Any]], Any]) -> RawJson:
        return RawJson(self.per_incident(lambda record: json_or_null(function(record))))

    @property
    def reasons(self) -> Values:
        return self.per_incident(lambda record: "; ".join(record["reasons"]))

    @property
    def title(self) -> Values:
        return self.by_class(lambda kind: kind.title)

    @property
    def message(self) -> Values:
        return self.incident_field("summary") if self.incidents else self.title


def milliseconds(times: Values) -> Values:
    return pc.divide(times.cast(pa.int64()), 1000)


def siem_format(line: Callable[[Events], list[Piece]]) -> Format:
    """A format that writes one `line` for each flow or incident."""

    def write_flows(result: Result, stream: BinaryIO) -> None:
        ids, severities = pa.array([one.id for one in result.incidents], pa.string()), _severities(result)
        verdicts = sorted({verdict for one in result.incidents for verdict in one.verdicts})
        techniques = _ids([one.technique_of(verdict) for one in result.incidents for verdict in verdicts])

        identities = Identities(result)

        def flow_line(records: pa.Table) -> list[Piece]:
            incident = pc.index_in(records["incident"], ids)
            verdict = pc.index_in(records["verdict"], pa.array(verdicts, pa.string()))
            technique = techniques.take(pc.add(pc.multiply(incident, len(verdicts)), verdict))
            events = Events(identities.added_to(records), severities.take(incident).fill_null(0), technique)
            return [*line(events), "\n"]

        stream.writelines(result.flow_lines(flow_line))

    def write_incidents(result: Result, stream: BinaryIO) -> None:
        if result.incidents:
            stream.write(as_bytes([*line(_incident_events(result)), "\n"]))

    return Format(write_flows, write_incidents)


def _ids(techniques: list[Technique | None]) -> pa.Array:
    return pa.array([technique and technique.id for technique in techniques], pa.string())


def _severities(result: Result) -> pa.Array:
    return pa.array([EVENT_SEVERITIES.index(one.severity) for one in result.incidents], pa.int8())


def _incident_events(result: Result) -> Events:
    firsts = {flow["incident"]: flow for flow in result.first_records(1).to_pylist()}
    records = result.incident_records()
    event_ids = {record["id"]: record["event_id"] for record in records}
    rows = [_as_flow(one, event_ids[one.id], firsts[one.id]) for one in result.incidents]
    techniques = _ids([one.technique for one in result.incidents])
    flows = Identities(result).added_to(pa.Table.from_pylist(rows, FLOW_RECORD))
    return Events(flows, _severities(result), techniques, records)


def _as_flow(incident: Incident, event_id: str, first: dict[str, Any]) -> dict[str, Any]:
    """It has an address, port, name or detail if its flows agree on it, and its first's Community ID."""
    profile = incident.profile
    service = _only(profile.services)
    names = {host.ip: host.name for host in incident.hosts}
    return {
        **(first if incident.flows == 1 else {}),
        **profile.details,
        **profile.counters,
        "input": first["input"],
        "start": incident.start,
        "duration": profile.seconds,
        "src_ip": _only(profile.sources),
        "dst_ip": _only(profile.targets),
        **({} if service is None else {"dst_port": service & 0xFFFF}),
        "protocol": _only(profile.protocols),
        "verdict": incident.verdict,
        "score": incident.score,
        "community_id": first["community_id"],
        "application": next(iter(incident.applications), None),
        "hostname": _only(profile.hostnames),
        "src_name": names.get(_only(profile.sources)),
        "dst_name": names.get(_only(profile.targets)),
        "incident": incident.id,
        "event_id": event_id,
    }


def _only(tally: Tally) -> Any:
    return tally.first if tally.distinct == 1 else None
