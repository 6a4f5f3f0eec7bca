"""flowguard's own records: of a flow, an incident, a case and a lead. records.schema.json describes them."""

import binascii
import hashlib
from dataclasses import asdict
from datetime import datetime
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import SCHEMA, numbers
from flowguard.incidents.cases.case import Case
from flowguard.incidents.hosts import Host
from flowguard.incidents.incidents import Incident, total
from flowguard.incidents.keys import flow_identity
from flowguard.incidents.leads import Lead
from flowguard.incidents.profiles import COUNTERS
from flowguard.incidents.times import LONGEST
from flowguard.protocols.registry import COLUMNS
from flowguard.reports.community_id import community_ids
from flowguard.reports.lines import fixed_width_text
from flowguard.runtime.hashing import combine, text_keys

SCHEMA_VERSION = 1
SCORE_DIGITS = 4

# In their released order. Any other column that a protocol reports follows them, and needs no schema entry.
FIRST_FIELDS = {
    "input": pa.string(),
    "start": SCHEMA.field("start").type,
    "duration": pa.float64(),
    "src_ip": pa.string(),
    "src_port": pa.int64(),
    "dst_ip": pa.string(),
    **dict.fromkeys(("dst_port", "protocol", *COUNTERS), pa.int64()),
    "verdict": pa.string(),
    "score": pa.float64(),
    **dict.fromkeys(("community_id", "application", "hostname", "incident"), pa.string()),
    "row": pa.int64(),
    "event_id": pa.string(),
    "allowed_by": pa.int64(),
}
PROTOCOL_FIELDS = {
    column.name: pa.int64() if pa.types.is_integer(column.type) else column.type
    for column in COLUMNS
    if column.reported
}
FLOW_RECORD = pa.schema(FIRST_FIELDS | PROTOCOL_FIELDS)


def flow_records(flows: pa.Table, paths: pa.Array) -> pa.Table:
    """Scored flows with their incidents, as records."""
    made = {
        "input": paths.take(flows["input"]),
        "duration": _rounded(pc.min_element_wise(flows["duration"], LONGEST, skip_nulls=False), 6),
        "src_ip": addresses.to_text(flows["src_ip"]),
        "dst_ip": addresses.to_text(flows["dst_ip"]),
        "score": _rounded(flows["score"], SCORE_DIGITS),
        "community_id": community_ids(flows),
        "event_id": _event_ids(flows, paths),
    }
    columns = [made[name] if name in made else flows[name] for name in FLOW_RECORD.names]
    return pa.table(columns, FLOW_RECORD.names).cast(FLOW_RECORD)


def _rounded(values: pa.ChunkedArray, digits: int) -> pa.Array:
    return pa.array(np.round(values.to_numpy().astype(np.float64), digits), from_pandas=True)


def _event_ids(flows: pa.Table, paths: pa.Array) -> pa.Array:
    """128 bits that say which flow this is, whatever its verdict and wherever its file lies.

    A flow without a time is only a row of some file, so that file's name and the row's bytes count too.
    """
    identity = flow_identity(flows)
    halves = [combine(*identity, seed=seed) for seed in (1, 2)]
    if flows["start"].null_count:
        names = text_keys(pa.array([PurePath(path).name for path in paths.to_pylist()]))
        untimed, name = np.asarray(flows["start"].is_null()), names[flows["input"].to_numpy()]
        size = numbers(flows, "src_bytes", -1)
        halves = [np.where(untimed, combine(half, name, size), half) for half in halves]
    return fixed_width_text(binascii.hexlify(np.stack(halves, axis=1).astype(">u8").tobytes()), 32)


def incident_record(incident: Incident, paths: list[str]) -> dict[str, Any]:
    profile = incident.profile
    inputs = list(dict.fromkeys(paths[index] for index in sorted(profile.inputs.top)))
    origin = "" if incident.start else PurePath(inputs[0]).name
    return {
        "id": incident.id,
        "verdict": incident.verdict,
        "severity": incident.severity,
        "score": incident.score,
        "start": timestamp(incident.start),
        "end": timestamp(incident.end),
        "flows": incident.flows,
        "packets": total(profile, "packets"),
        "bytes": total(profile, "bytes"),
        "summary": incident.summary,
        "reasons": incident.reasons,
        "attribution": [asdict(reason) for reason in incident.explanation if reason.feature],
        "technique": incident.technique and incident.technique.id,
        "verdicts": incident.verdicts,
        "direction": incident.direction,
        "sources": incident.sources,
        "source_count": profile.sources.distinct,
        "targets": incident.targets,
        "target_count": profile.targets.distinct,
        "ports": incident.ports,
        "port_count": profile.services.distinct,
        "open_ports": incident.open_ports,
        "applications": incident.applications,
        "hostnames": incident.hostnames,
        "inputs": inputs,
        "filter": incident.filter,
        "filter_exact": incident.filter_exact,
        "event_id": hashlib.sha256(f"{incident.id} {origin}".encode()).hexdigest()[:32],
        "hosts": list(map(host_record, incident.hosts)),
        "details": profile.details,
        "case": incident.case,
    }


def case_record(case: Case) -> dict[str, Any]:
    return {
        "id": case.id,
        "severity": case.severity,
        "summary": case.summary,
        "start": timestamp(case.start),
        "end": timestamp(case.end),
        "hosts": case.hosts,
        "infected": [host_record(one.host) | {"since": timestamp(one.since)} for one in case.infected],
        "outcomes": case.outcomes,
        "incidents": case.incidents,
        "steps": [vars(step) | {"start": timestamp(step.start)} for step in case.steps],
        "indicators": case.indicators,
    }


def lead_record(lead: Lead, paths: list[str]) -> dict[str, Any]:
    return vars(lead) | {
        "start": timestamp(lead.start),
        "end": timestamp(lead.end),
        "hosts": list(map(host_record, lead.hosts)),
        "input": paths[lead.input],
    }


def host_record(host: Host) -> dict[str, Any]:
    return {"ip": host.ip, "mac": host.mac, "name": host.name, "users": host.users}


def timestamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z") if moment else None
