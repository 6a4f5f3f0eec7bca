"""Suricata's EVE JSON. Flagged flows and incidents are `alert` events, and benign flows `flow` events."""

from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.incidents.hosts import Host
from flowguard.protocols.ip import ICMP, ICMPV6
from flowguard.reports.details import placed, unplaced, with_members
from flowguard.reports.events import Events, siem_format
from flowguard.reports.json_lines import RawJson, json_object
from flowguard.reports.lines import Piece, Values, as_text, concatenated, iso_time
from flowguard.reports.overview import who

FIRST_SIGNATURE = 1_990_000  # within the range that is set aside for local rules
FLOW_ID_DIGITS = 12  # of the event id's 32 hexadecimal digits: a JSON reader's doubles hold these exactly
SEVERITY_NAMES = ("Informational", "Minor", "Minor", "Major", "Critical")
NO_TACTIC = "Potentially Bad Traffic"
LISTS = ("reasons", "sources", "targets", "ports")  # of an incident's record


def line(events: Events) -> list[Piece]:
    flagged = events["incident"].is_valid()
    id_digits = pc.binary_replace_slice(events["event_id"], FLOW_ID_DIGITS, 32, "")
    start = _time(events.start)
    members = {
        "timestamp": start,
        "flow_id": concatenated(["0x", id_digits]).cast(pa.int64()),
        "event_type": pc.if_else(flagged, "alert", "flow"),
        "src_ip": events["src_ip"],
        "src_port": events.port("src"),
        "dest_ip": events["dst_ip"],
        "dest_port": events.port("dst"),
        "proto": events.transport(lambda name: name.upper().replace("IPV6", "IPv6")),
        "icmp_type": events.only_for((ICMP, ICMPV6), events["src_port"]),
        "community_id": events["community_id"],
        "app_proto": pc.utf8_lower(events.application),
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
    return json_object(with_members(members, placed(events, "eve")))


def _time(times: Values) -> Values:
    return concatenated([iso_time(times), "+0000"])


def _alert(events: Events, flagged: Values) -> RawJson:
    """Built for the flagged rows alone, which are few among all flows."""
    mask = flagged.combine_chunks()
    if not mask.true_count:
        return RawJson(pa.nulls(len(mask), pa.string()))
    if mask.false_count:
        events = Events(
            events.records.filter(mask), events.severity.filter(mask), events.technique.filter(mask)
        )
    alert = json_object(
        {
            "action": "allowed",
            "gid": 1,
            "signature_id": events.by_class(lambda kind: FIRST_SIGNATURE + kind.number),
            "rev": 1,
            "signature": events.by_class(lambda kind: f"FLOWGUARD {kind.title}"),
            "category": events.by_technique(lambda technique: technique.tactic).fill_null(NO_TACTIC),
            "severity": events.by_severity(4, 3, 2, 1, 1),
            "metadata": {
                "verdict": [events["verdict"]],
                "score": [as_text(events["score"])],
                "event_id": [events["event_id"]],
                "incident": [events["incident"]],
                "signature_severity": [events.by_severity(*SEVERITY_NAMES)],
                "mitre_technique_id": [events.technique],
                "hostname": [events["hostname"]],
                "summary": [events.incident_field("summary")],
                "flows": [as_text(events.incident_field("flows"))],
                "filter": [events.incident_field("filter")],
                **{name: events.per_incident_json(itemgetter(name)) for name in LISTS},
                "hosts": events.per_incident_json(
                    lambda record: [who(Host(**one)) for one in record["hosts"]]
                ),
                **{name: [as_text(values)] for name, values in unplaced(events, "eve").items()},
            },
        }
    )
    if not mask.false_count:
        return RawJson(concatenated(alert))
    return RawJson(concatenated(alert).take(pa.array(np.cumsum(mask) - 1, mask=~np.asarray(mask))))


FORMAT = siem_format(line)
