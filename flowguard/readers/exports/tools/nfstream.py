"""The CSV that nfstream's `to_csv` writes."""

import numpy as np

from flowguard.flows import SIDES
from flowguard.protocols.ip import TCP, TCP_HEADER, UDP, UDP_HEADER
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.counts import ETHERNET, ip_header
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook
from flowguard.readers.exports.tcp_flags import flags_from_counts
from flowguard.readers.exports.values import FLAG_BITS

_OF_EACH_SIDE = {
    "packets": "packets",
    "bytes": "bytes",
    "size_min": "min_ps",
    "size_max": "max_ps",
    "size_std": "stddev_ps",
    "gap_mean_ms": "mean_piat_ms",
    "gap_max_ms": "max_piat_ms",
    "gap_std_ms": "stddev_piat_ms",
    **{flag: f"{flag}_packets" for flag in FLAG_BITS},
}


class NfstreamHook(Hook):
    def byte_layer(self, block: Block, record: Columns, ipv6: np.ndarray) -> str:
        """The file does not say which accounting mode made it. Unless a mapping does, it is worked out."""
        if block.export.dialect.bytes != "unstated":
            return block.export.dialect.bytes
        return str(block.export.learned.setdefault("bytes", _layer_shown(block, record, ipv6)))

    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair | None:
        if stated or "src_syn" not in block:
            return stated
        return flags_from_counts(block, "src")[0], flags_from_counts(block, "dst")[0]


def _layer_shown(block: Block, record: Columns, ipv6: np.ndarray) -> str:
    """The smallest packets give it away: with TCP, no frame is under 54 bytes and no IP packet under 40."""
    rows = np.isin(record["protocol"], (TCP, UDP)) & block.kept
    transport = np.where(record["protocol"] == TCP, TCP_HEADER, UDP_HEADER)
    network = transport + ip_header(ipv6)
    smallest = np.full(block.count, np.nan)
    for side in SIDES:
        packets = np.where(record[f"{side}_packets"] > 0, record[f"{side}_packets"], np.nan)
        size = np.fmin(record.get(f"{side}_size_min", np.nan), record[f"{side}_bytes"] / packets)
        smallest = np.fmin(smallest, np.where(packets > 0, size, np.nan))
    for layer, too_small in (("payload", transport), ("transport", network), ("ip", network + ETHERNET)):
        if np.any(rows & (smallest < too_small)):
            return layer
    return "frame"


NFSTREAM = Dialect(
    "nfstream",
    {
        "start_ms": "bidirectional_first_seen_ms",
        "duration_ms": "bidirectional_duration_ms",
        "src_ip": "src_ip",
        "dst_ip": "dst_ip",
        "src_port": "src_port",
        "dst_port": "dst_port",
        "protocol": "protocol",
        "application": "application_name",
        "hostname": "requested_server_name",
        "dns_query": "requested_server_name",
        **{f"src_{role}": f"src2dst_{name}" for role, name in _OF_EACH_SIDE.items()},
        **{f"dst_{role}": f"dst2src_{name}" for role, name in _OF_EACH_SIDE.items()},
    },
    signatures=["src2dst_packets, dst2src_packets"],
    hook=NfstreamHook(),
    bytes="unstated",
    snake_case_fields=True,
)
DIALECTS = [NFSTREAM]
