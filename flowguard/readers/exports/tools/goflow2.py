"""goflow2's JSON."""

from flowguard.readers.exports.dialects import Dialect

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
    },
    signatures=["src_addr, sampler_address", "src_addr, time_flow_start_ns"],
)
DIALECTS = [GOFLOW2]
