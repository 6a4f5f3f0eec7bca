"""OCSF 1.3.0 Detection Findings (class 2004)."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import Technique
from flowguard.reports.details import placed, unplaced, with_members
from flowguard.reports.events import EVENT_SEVERITIES, Events, milliseconds, siem_format
from flowguard.reports.json_lines import json_object
from flowguard.reports.lines import Piece, Values
from flowguard.version import __version__

FINDINGS, DETECTION_FINDING, CREATE = 2, 2004, 1
LEARNING = 4  # the kind of analytic
DIRECTIONS = {"inbound": 1, "outbound": 2, "internal": 3}  # 0 is unknown
HOST_NAME = r"^([a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?\.)*[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?$"


def line(events: Events) -> list[Piece]:
    return json_object(
        {
            "class_uid": DETECTION_FINDING,
            "class_name": "Detection Finding",
            "category_uid": FINDINGS,
            "activity_id": CREATE,
            "type_uid": DETECTION_FINDING * 100 + CREATE,
            "time": milliseconds(events.start),
            "start_time": milliseconds(events["start"]),
            "end_time": milliseconds(events.end),
            "severity_id": events.by_severity(1, 2, 3, 4, 5),
            "severity": events.by_severity(*map(str.title, EVENT_SEVERITIES)),
            "confidence_score": pc.round(pc.multiply(events["score"], 100)).cast(pa.int64()),
            "count": events.incident_field("flows"),
            "message": events.message,
            "metadata": {
                "version": "1.3.0",
                "product": {"name": "flowguard", "vendor_name": "flowguard", "version": __version__},
                "uid": events["event_id"],
                "log_name": events["input"],
                "correlation_uid": events["incident"],
            },
            "finding_info": {
                "uid": events["event_id"],
                "title": events.title,
                "types": [events["verdict"]],
                "analytic": {"name": "ATC-FusionNet", "type_id": LEARNING},
                "desc": events.reasons,
                "attacks": events.by_technique_json(_attacks),
            },
            "evidences": [with_members(_evidence(events), placed(events, "ocsf"))],
        }
    )


def _evidence(events: Events) -> dict[str, Any]:
    hostname = events["hostname"]
    direction = events.per_incident(lambda record: DIRECTIONS.get(record["direction"]))
    return {
        "connection_info": {
            "direction_id": direction.cast(pa.int64()).fill_null(0),
            "protocol_num": events["protocol"],
            "protocol_name": events.transport(),
            "uid": events["community_id"],
        },
        "src_endpoint": _endpoint(events, "src"),
        # OCSF only takes well-formed names here. `data` has the name in any case.
        "dst_endpoint": _endpoint(events, "dst") | {"hostname": _well_formed(hostname)},
        "data": {
            "score": events["score"],
            # "In" runs from the destination to the source.
            "traffic": {
                "bytes_in": events["dst_bytes"],
                "bytes_out": events["src_bytes"],
                "packets_in": events["dst_packets"],
                "packets_out": events["src_packets"],
            },
            "application": events["application"],
            "hostname": hostname,
            "incident": events.per_incident_json(_incident),
            **unplaced(events, "ocsf"),
        },
    }


def _endpoint(events: Events, side: str) -> dict[str, Any]:
    # An endpoint must have an address or a name; a port cannot stand alone.
    address = events[f"{side}_ip"]
    return {"ip": address, "port": pc.if_else(address.is_valid(), events.port(side), None)}


def _well_formed(names: Values) -> Values:
    distinct = names.unique()
    valid = pc.if_else(pc.match_substring_regex(distinct, HOST_NAME), distinct, None)
    return valid.take(pc.index_in(names, distinct))


def _attacks(technique: Technique) -> list[dict[str, Any]]:
    main = technique.parent or technique
    attack = {
        "technique": {"uid": main.id, "name": main.name},
        "tactic": {"uid": technique.tactic_id, "name": technique.tactic},
    }
    if technique.parent:
        attack["sub_technique"] = {"uid": technique.id, "name": technique.name}
    return [attack]


def _incident(record: dict[str, Any]) -> dict[str, Any]:
    names = ("sources", "source_count", "targets", "target_count", "ports", "port_count", "hostnames")
    return {name: record[name] for name in (*names, "filter", "hosts") if record[name]}


FORMAT = siem_format(line)
