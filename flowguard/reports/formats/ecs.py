"""Elastic Common Schema documents. What ECS has no field for goes in `labels`."""

from typing import Any

import pyarrow.compute as pc

from flowguard.classes import BENIGN, Technique, attack_class
from flowguard.reports.details import placed, unplaced, with_members
from flowguard.reports.events import EVENT_SEVERITIES, Events, siem_format
from flowguard.reports.json_lines import json_object, map_to_json
from flowguard.reports.lines import Piece, as_text
from flowguard.version import __version__

ECS_VERSION = "9.4.0"
OBSERVER = {"vendor": "flowguard", "product": "flowguard", "type": "ids", "version": __version__}


def line(events: Events) -> list[Piece]:
    verdict, start = events["verdict"], as_text(events.start)
    members = {
        "@timestamp": start,
        "ecs": {"version": ECS_VERSION},
        "message": events.message,
        "event": {
            "id": events["event_id"],
            "kind": events.by_severity("event", *["alert"] * 4),
            "category": map_to_json(verdict, _categories),
            "type": ["info"],
            "module": "flowguard",
            "dataset": f"flowguard.{events.kind}",
            "start": events["start"] if events["start"].null_count else start,
            "end": events.end,
            "duration": pc.multiply(events.microseconds, 1000),
            "severity": events.by_severity(0, 21, 47, 73, 99),
            "risk_score": pc.divide(pc.round(pc.multiply(events["score"], 10_000)), 100),
            "reason": events.reasons,
        },
        "observer": OBSERVER,
        "source": _end(events, "src"),
        "destination": _end(events, "dst") | {"domain": events["hostname"]},
        # Elastic Security gathers alerts by this name. Only a local host has one.
        "host": {"name": pc.ascii_lower(pc.coalesce(events["src_name"], events["dst_name"]))},
        "network": {
            "iana_number": as_text(events["protocol"]),
            "transport": events.transport(),
            "community_id": events["community_id"],
            "packets": pc.add(events["src_packets"], events["dst_packets"]),
            "bytes": pc.add(events["src_bytes"], events["dst_bytes"]),
            "direction": events.incident_field("direction"),
            "application": pc.utf8_lower(events["application"]),
        },
        "rule": map_to_json(verdict, _rule),
        "threat": events.by_technique_json(_threat),
        "related": {
            "ip": events.per_incident_json(lambda one: [*dict.fromkeys(one["sources"] + one["targets"])]),
            "hosts": events.per_incident_json(_names),
            "user": events.per_incident_json(_users),
        },
        "log": {"file": {"path": events["input"]}},
        "labels": {
            "verdict": verdict,
            "severity": events.by_severity(*EVENT_SEVERITIES),
            "incident": events["incident"],
            "flows": as_text(events.incident_field("flows")),
            "filter": events.incident_field("filter"),
            **{name: as_text(values) for name, values in unplaced(events, "ecs").items()},
        },
    }
    details = placed(events, "ecs")
    for place in details.keys() & {"source.mac", "destination.mac"}:  # ECS spells them as RFC 7042 does
        details[place] = pc.ascii_upper(pc.replace_substring(details[place], ":", "-"))
    return json_object(with_members(members, details))


def _end(events: Events, side: str) -> dict[str, Any]:
    return {
        "ip": events[f"{side}_ip"],
        "packets": events[f"{side}_packets"],
        "bytes": events[f"{side}_bytes"],
        "port": events.port(side),
    }


def _names(incident: dict[str, Any]) -> list[str]:
    own_names = [host["name"] for host in incident["hosts"] if host["name"]]
    return list(dict.fromkeys(incident["hostnames"] + own_names))


def _users(incident: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(user for host in incident["hosts"] for user in host["users"]))


def _categories(verdict: str) -> list[str]:
    return ["network"] if verdict == BENIGN else ["network", "intrusion_detection"]


def _rule(verdict: str) -> dict[str, str] | None:
    kind = attack_class(verdict)
    return None if verdict == BENIGN else {"id": str(kind.number), "name": kind.title, "category": verdict}


def _threat(technique: Technique) -> dict[str, Any]:
    named: dict[str, Any] = {"id": [technique.id], "name": [technique.name]}
    if parent := technique.parent:
        named = {"id": [parent.id], "name": [parent.name], "subtechnique": named}
    return {
        "framework": "MITRE ATT&CK",
        "technique": named,
        "tactic": {"id": [technique.tactic_id], "name": [technique.tactic]},
    }


FORMAT = siem_format(line)
