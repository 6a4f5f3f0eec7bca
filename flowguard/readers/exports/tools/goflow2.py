"""goflow2's JSON."""

import pyarrow.compute as pc

from flowguard.protocols.ip import IPV4_HEADER
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns
from flowguard.readers.exports.counts import ETHERNET
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook

_FRAMING = ETHERNET + 4  # sFlow counts the frame's checksum too


class Goflow2Hook(Hook):
    def finish(self, block: Block, record: Columns) -> None:
        """One stream may hold sFlow, which gives a frame's length, beside NetFlow's IP bytes."""
        if block.export.dialect.bytes == "ip":  # else a mapping has said what they are
            packets, octets = record["src_packets"], record["src_bytes"]
            framed = values.mask(pc.starts_with(block.text("source"), "sflow", ignore_case=True))
            framed &= octets >= packets * (_FRAMING + IPV4_HEADER)
            octets[framed] -= _FRAMING * packets[framed]


GOFLOW2 = Dialect(
    "goflow2",
    {
        "start_ns": "time_flow_start_ns",
        "start_ms": "time_flow_start_ms",
        "start": "time_flow_start",
        "end_ns": "time_flow_end_ns",
        "end_ms": "time_flow_end_ms",
        "end": "time_flow_end",
        "src_ip": "src_addr",
        "dst_ip": "dst_addr",
        "src_port": "src_port",
        "dst_port": "dst_port",
        "protocol": "proto",
        "src_packets": "packets",
        "src_bytes": "bytes",
        "flags": "tcp_flags",
        "icmp_type": "icmp_type",
        "icmp_code": "icmp_code",
        "sampling_rate": "sampling_rate",
        "source": "type",
    },
    signatures=["src_addr, sampler_address", "src_addr, time_flow_start_ns"],
    hook=Goflow2Hook(),
    writes_zeros=True,
)
DIALECTS = [GOFLOW2]
