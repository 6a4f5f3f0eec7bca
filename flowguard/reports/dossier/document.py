"""One host or conversation as a JSON document."""

import json
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from flowguard.incidents.cases.sentences import port_of
from flowguard.incidents.dossier.activity import Activity, Channel, Contact, sent_by
from flowguard.incidents.dossier.dossier import Dossier, Identity
from flowguard.incidents.dossier.parts import FLOWS, Part
from flowguard.incidents.dossier.standing import Standing
from flowguard.incidents.profiles import Profile
from flowguard.incidents.times import to_datetime
from flowguard.incidents.wording import service_name
from flowguard.reports import records
from flowguard.reports.dossier import words
from flowguard.reports.formats.json import opening_members
from flowguard.reports.json_lines import compact_json, json_record
from flowguard.reports.lines import as_bytes
from flowguard.reports.records import SCORE_DIGITS, timestamp
from flowguard.reports.result import Result

LISTED = 100  # of incidents, cases and ports


def write_document(dossier: Dossier, result: Result, stream: BinaryIO) -> None:
    paths, infection = result.paths.to_pylist(), words.infection_of(dossier, result)
    document = opening_members(result) | {
        "limited": bool(result.limits),
        "limits": result.limits,
        "headline": words.headline(dossier, result),
        "why": words.why(dossier, result),
        "host": _identity(dossier.host),
        "infected": infection is not None,
        "infected_since": infection and timestamp(infection.since),
        "peer": dossier.peer,
        "peers": list(map(_identity, dossier.peers)),
        **_standing(dossier.standing),
        "incident_count": len(dossier.incidents),
        "incidents": [records.incident_record(one, paths) for one in dossier.incidents[:LISTED]],
        "case_count": len(dossier.cases),
        "cases": list(map(records.case_record, dossier.cases[:LISTED])),
        "leads": [records.lead_record(lead, paths) for lead in dossier.leads],
    }
    if dossier.activity:
        document |= _activity(dossier.host.ip, dossier.activity)
    else:
        parts = [_part(part, why, result) for part, why in dossier.parts]
        document |= {"part_count": dossier.part_count, "parts": parts}
    members = ",\n".join(f'"{name}":{compact_json(value)}' for name, value in document.items())
    stream.write(f"{{{members}}}\n".encode())


def part_flows(part: Part, result: Result, count: int = FLOWS) -> pa.Table:
    """The records of its best flow and its earliest others, in order of time."""
    flows = part.flows[:count].sort_by([("start", "ascending"), ("row", "ascending")]).combine_chunks()
    incident = np.append(result.findings.kept.incident_of, -1)[flows["hourly"].to_numpy()]
    return records.flow_records(result.findings.with_incidents(incident, flows), result.paths)


def _identity(identity: Identity) -> dict[str, Any]:
    holders = [records.host_record(host) | {"since": timestamp(since)} for since, host in identity.holders]
    return records.host_record(identity.holders[0][1]) | {"local": identity.local, "holders": holders}


def _standing(standing: Standing) -> dict[str, Any]:
    return {
        "status": standing.status,
        "score": round(standing.score, SCORE_DIGITS),
        "threshold": standing.threshold and round(standing.threshold, SCORE_DIGITS),
        "start": timestamp(to_datetime(standing.start)),
        "end": timestamp(to_datetime(standing.end)),
        "flow_count": standing.flows,
        "flagged_count": standing.flagged,
        "allowed_count": standing.allowed.total(),
        "verdicts": dict(standing.verdicts.most_common()),
    }


def _traffic(profile: Profile) -> dict[str, Any]:
    ports = list(map(service_name, profile.services.top))
    names = list(profile.hostnames.top)
    return {"ports": ports, "port_count": profile.services.distinct, "hostnames": names, **profile.counters}


def _activity(host: str, activity: Activity) -> dict[str, Any]:
    return {
        "destination_count": activity.destinations.count,
        "destinations": list(map(_contact, activity.destinations.listed)),
        "caller_count": activity.callers.count,
        "callers": list(map(_contact, activity.callers.listed)),
        "uploads": [_channel(host, one, words.upload_summary(host, one)) for one in activity.uploads],
        "longest": [_channel(host, one, words.longest_summary(host, one)) for one in activity.longest],
    }


def _contact(contact: Contact) -> dict[str, Any]:
    return {"ip": contact.ip, "name": contact.name} | _standing(contact.standing) | _traffic(contact.profile)


def _channel(host: str, channel: Channel, summary: str) -> dict[str, Any]:
    first, services = channel[0], dict.fromkeys(one.service for one in channel)
    return {
        "src_ip": first.src_ip,
        "dst_ip": first.dst_ip,
        "ports": [service_name(one) for one in services if port_of(one) is not None][:LISTED],
        "hostname": next((one.hostname for one in channel if one.hostname), None),
        "start": timestamp(to_datetime(first.start or None)),
        "flow_count": sum(one.flows for one in channel),
        "flagged_count": sum(one.flows for one in channel if one.incident >= 0),
        "sent": sent_by(host, channel),
        "longest": words.held(channel),
        "summary": summary,
    }


def _part(part: Part, why: list[str], result: Result) -> dict[str, Any]:
    lines = as_bytes([*json_record(part_flows(part, result)), "\n"]).to_pybytes()
    return {
        "summary": words.part_summary(part),
        **_standing(part.standing),
        **_traffic(part.profile),
        "why": why,
        "for": part.evidence_for,
        "against": part.evidence_against,
        "indicators": part.listed_as,
        "opening": part.stated,
        "signs": part.signs,
        "unseen": part.unseen,
        "flows": list(map(json.loads, lines.splitlines())),
    }
