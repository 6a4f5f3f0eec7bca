"""Suricata's EVE JSON. Flagged flows and incidents are `alert` events, and benign flows `flow` events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import AttackClass
from flowguard.protocols.ip import ICMP, ICMPV6
from flowguard.reports.events import Events
from flowguard.reports.lines import Encoded, Piece, Plain, iso_time, joined, json_object, spelled
from flowguard.reports.text import Column

FIRST_SIGNATURE = 1_990_000  # within the range that is set aside for local rules
FLOW_ID_DIGITS = 12  # of the event id's hexadecimal digits, which a JSON reader's doubles hold exactly


def line(events: Events) -> list[Piece]:
    flagged = events["incident"].is_valid()
    start = _time(events.start)
    return json_object(
        {
            "timestamp": start,
            "flow_id": joined(
                [
                    "0x",
                    pc.binary_slice(events["event_id"].cast(pa.binary()), 0, FLOW_ID_DIGITS).cast(
                        pa.string()
                    ),
                ]
            ).cast(pa.int64()),
            "event_type": Plain(pc.if_else(flagged, "alert", "flow")),
            "src_ip": Plain(events["src_ip"]),
            "src_port": events.port("src"),
            "dest_ip": Plain(events["dst_ip"]),
            "dest_port": events.port("dst"),
            "proto": Plain(events.transport(lambda name: name.upper().replace("IPV6", "IPv6"))),
            "icmp_type": events.only_for((ICMP, ICMPV6), events["src_port"]),
            "community_id": Plain(events["community_id"]),
            "app_proto": pc.utf8_lower(events["application"]),
            "pcap_filename": events["input"],
            "alert": _alert(events, flagged),
            "flow": {
                "alerted": flagged,
                "pkts_toserver": events["src_packets"],
                "pkts_toclient": events["dst_packets"],
                "bytes_toserver": events["src_bytes"],
                "bytes_toclient": events["dst_bytes"],
                "start": _time(events["start"]) if events["start"].null_count else start,
                "end": _time(events.end),
            },
        }
    )


def _time(times: Column) -> Plain:
    return Plain(joined([iso_time(times), "+0000"]))


def _alert(events: Events, flagged: Column) -> Encoded:
    """Built for the flagged rows alone, which are few among all flows."""
    mask = flagged.combine_chunks()
    if not mask.true_count:
        return Encoded(pa.nulls(len(mask), pa.string()))
    if mask.false_count:
        events = Events(events.records.filter(mask), events.severity.filter(mask))
    alert = json_object(
        {
            "action": "allowed",
            "gid": 1,
            "signature_id": events.by_class(lambda kind: FIRST_SIGNATURE + kind.number, pa.int64()),
            "rev": 1,
            "signature": events.by_class(lambda kind: f"FLOWGUARD {kind.title}"),
            "category": events.by_class(_category),
            "severity": events.by_severity(4, 3, 2, 1, 1),
            "metadata": {
                "verdict": [events["verdict"]],
                "score": [Plain(spelled(events["score"]))],
                "event_id": [Plain(events["event_id"])],
                "incident": [Plain(events["incident"])],
                "signature_severity": [
                    Plain(events.by_severity("Informational", "Minor", "Minor", "Major", "Critical"))
                ],
                "mitre_technique_id": [
                    Plain(events.by_class(lambda kind: kind.technique and kind.technique.id))
                ],
                "hostname": [events["hostname"]],
                "summary": [events.detail(lambda record: record["summary"])],
                "flows": [Plain(events.detail(lambda record: str(record["flows"])))],
                "filter": [events.detail(lambda record: record["filter"])],
                **{
                    name: events.detail_json(lambda record, name=name: record[name])  # type: ignore[misc]
                    for name in ("reasons", "sources", "targets", "ports")
                },
            },
        }
    )
    if not mask.false_count:
        return Encoded(joined(alert))
    return Encoded(joined(alert).take(pa.array(np.cumsum(mask) - 1, mask=~np.asarray(mask))))


def _category(kind: AttackClass) -> str:
    return kind.technique.tactic if kind.technique else "Potentially Bad Traffic"
