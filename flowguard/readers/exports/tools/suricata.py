"""Suricata's EVE: one stream of flow events and others."""

import re

import numpy as np
import pyarrow.compute as pc

from flowguard.protocols.registry import logs_of
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook


class SuricataHook(Hook):
    def select_rows(self, block: Block) -> None:
        """Suricata can log each flow twice: as `flow`, and as two `netflow`s."""
        flow, netflow = block.has_event("flow"), block.has_event("netflow")
        if flow.any() or netflow.any():
            logs_flows = block.export.learned.setdefault("logs flows", bool(flow.any()))
            block.skip("netflow event that repeats a flow event", netflow & bool(logs_flows or flow.any()))

    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair | None:
        if stated or "hex_flags" not in block:
            return stated
        both, src, dst = (block.coded(f"{side}hex_flags", _hexadecimal) for side in ("", "src_", "dst_"))
        # Suricata shows no flags at all for a connection whose start it missed.
        return np.where(both == 0, np.nan, np.where(np.isnan(src), both, src)), dst

    def finish(self, block: Block, record: Columns) -> None:
        if (application := record.get("application")) is not None:
            record["application"] = pc.if_else(pc.equal(application, "failed"), None, application)


class OwnEventsHook(Hook):
    def select_rows(self, block: Block) -> None:
        block.skip("incident, not a flow", values.mask(block.text("incident_flows").is_valid()))


def _hexadecimal(text: str) -> float | None:
    return int(text, 16) if re.fullmatch("[0-9a-fA-F]{1,2}", text) else None


EVE = Dialect(
    "eve",
    {
        "event": "event_type",
        "start": "flow.start, netflow.start",
        "end": "flow.end, netflow.end",
        "src_ip": "src_ip",
        "dst_ip": "dest_ip",
        "src_port": "src_port",
        "dst_port": "dest_port",
        "protocol": "proto",
        "src_packets": "flow.pkts_toserver, netflow.pkts",
        "src_bytes": "flow.bytes_toserver, netflow.bytes",
        "dst_packets": "flow.pkts_toclient",
        "dst_bytes": "flow.bytes_toclient",
        "hex_flags": "tcp.tcp_flags",
        "src_hex_flags": "tcp.tcp_flags_ts",
        "dst_hex_flags": "tcp.tcp_flags_tc",
        "icmp_type": "icmp_type",
        "icmp_code": "icmp_code",
        "application": "app_proto",
        "services": "app_proto_orig, app_proto",  # the first is what a flow spoke before it turned to TLS
        "logged": "timestamp",
    },
    signatures=["event_type, timestamp"],
    hook=SuricataHook(),
    bytes="frame",
    flow_events=["flow", "netflow"],
    side_logs=logs_of("eve"),
    optional_keys="""src_ip, dest_ip, src_port, dest_port, proto, app_proto, icmp_type, icmp_code, flow.start,
        flow.end, flow.pkts_toserver, flow.pkts_toclient, flow.bytes_toserver, flow.bytes_toclient,
        netflow.start, netflow.end, netflow.pkts, netflow.bytes, tcp.tcp_flags, tcp.tcp_flags_ts,
        tcp.tcp_flags_tc, app_proto_orig""",
    command="suricata -r CAPTURE, with `- flow` among the eve-log types in suricata.yaml",
)
_NAME = "alert.metadata.hostname.0"
OWN_EVENTS = EVE.variant(  # what `scan` writes: a flagged flow is an alert, and has no flow event
    "flowguard-eve",
    {"hostname": _NAME, "dns_query": _NAME, "incident_flows": "alert.metadata.flows.0"},
    signatures=[
        "event_type, flow.alerted, pcap_filename, !flow.age, !flow.state",
        "alert.metadata.verdict, flow.alerted, !flow.age",
    ],
    hook=OwnEventsHook(),
    bytes="ip",
    flow_events=["flow", "alert"],
    side_logs=(),
    row_is_flow=True,
    keeps_columns=False,
    optional_keys=f"{EVE.optional_keys}, {_NAME}, alert.metadata.flows.0",
    command="flowguard convert INPUT -o flows.parquet",
)
DIALECTS = [OWN_EVENTS, EVE]
