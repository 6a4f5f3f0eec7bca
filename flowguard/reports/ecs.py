"""Elastic Common Schema documents. What ECS has no field for goes in `labels`."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import BENIGN, attack_class
from flowguard.reports.events import SEVERITY_ORDER, Events
from flowguard.reports.lines import Piece, Plain, encoded, json_object, spelled
from flowguard.version import __version__

ECS_VERSION = "9.4.0"


def line(events: Events) -> list[Piece]:
    verdict, start = events["verdict"], Plain(spelled(events.start))
    return json_object(
        {
            "@timestamp": start,
            "ecs": {"version": ECS_VERSION},
            "message": events.message,
            "event": {
                "id": Plain(events["event_id"]),
                "kind": Plain(events.by_severity("event", *["alert"] * 4)),
                "category": encoded(
                    verdict,
                    lambda name: ["network"] if name == BENIGN else ["network", "intrusion_detection"],
                ),
                "type": ["info"],
                "module": "flowguard",
                "dataset": f"flowguard.{events.kind}",
                "start": events["start"] if events["start"].null_count else start,
                "end": events.end,
                "duration": pc.multiply(events.microseconds, 1000),
                "severity": events.by_severity(0, 21, 47, 73, 99),
                "risk_score": pc.divide(pc.round(pc.multiply(events["score"], 10_000)), 100),
                "reason": events.detail(lambda record: "; ".join(record["reasons"])),
            },
            "observer": {
                "vendor": "flowguard",
                "product": "flowguard",
                "type": "ids",
                "version": __version__,
            },
            "source": _end(events, "src"),
            "destination": _end(events, "dst") | {"domain": events["hostname"]},
            "network": {
                "iana_number": Plain(spelled(events["protocol"])),
                "transport": Plain(events.transport()),
                "community_id": Plain(events["community_id"]),
                "packets": pc.add(events["src_packets"], events["dst_packets"]),
                "bytes": pc.add(events["src_bytes"], events["dst_bytes"]),
                "direction": events.detail(lambda record: record["direction"]),
                "application": pc.utf8_lower(events["application"]),
            },
            "rule": encoded(verdict, _rule),
            "threat": encoded(verdict, _threat),
            "related": {
                "ip": events.detail_json(
                    lambda record: [*dict.fromkeys(record["sources"] + record["targets"])]
                ),
                "hosts": events.detail_json(lambda record: record["hostnames"]),
            },
            "log": {"file": {"path": events["input"]}},
            "labels": {
                "verdict": verdict,
                "severity": Plain(events.by_severity(*SEVERITY_ORDER)),
                "incident": Plain(events["incident"]),
                "flows": Plain(spelled(events.detail(lambda record: record["flows"], pa.int64()))),
                "filter": events.detail(lambda record: record["filter"]),
            },
        }
    )


def _end(events: Events, side: str) -> dict[str, Any]:
    return {
        "ip": Plain(events[f"{side}_ip"]),
        "packets": events[f"{side}_packets"],
        "bytes": events[f"{side}_bytes"],
        "port": events.port(side),
    }


def _rule(verdict: str) -> dict[str, str] | None:
    kind = attack_class(verdict)
    return None if verdict == BENIGN else {"id": str(kind.number), "name": kind.title, "category": verdict}


def _threat(verdict: str) -> dict[str, Any] | None:
    if (technique := attack_class(verdict).technique) is None:
        return None
    return {
        "framework": "MITRE ATT&CK",
        "technique": {"id": [technique.id], "name": [technique.name]},
        "tactic": {"id": [technique.tactic_id], "name": [technique.tactic]},
    }
