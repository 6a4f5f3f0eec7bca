"""nProbe, and the NF-* data sets that were made with it."""

from flowguard.readers.exports.dialects import Dialect

_COMMAND = (
    'nprobe -P FOLDER -T "%IPV4_SRC_ADDR %IPV4_DST_ADDR %L4_SRC_PORT %L4_DST_PORT %PROTOCOL %IN_PKTS '
    '%IN_BYTES %OUT_PKTS %OUT_BYTES %TCP_FLAGS %FIRST_SWITCHED %LAST_SWITCHED"'
)

NPROBE = Dialect(
    "nprobe",
    {
        "start_ms": "FLOW_START_MILLISECONDS",
        "start": "FIRST_SWITCHED, FLOW_START_SEC",
        "end_ms": "FLOW_END_MILLISECONDS",
        "end": "LAST_SWITCHED, FLOW_END_SEC",
        "duration_ms": "FLOW_DURATION_MILLISECONDS",
        "duration_us": "FLOW_DURATION_MICROSECONDS",
        "src_ip": "IPV4_SRC_ADDR, IPV6_SRC_ADDR",
        "dst_ip": "IPV4_DST_ADDR, IPV6_DST_ADDR",
        "src_port": "L4_SRC_PORT",
        "dst_port": "L4_DST_PORT",
        "protocol": "PROTOCOL, PROTOCOL_MAP",
        "src_packets": "IN_PKTS",
        "src_bytes": "IN_BYTES",
        "dst_packets": "OUT_PKTS",
        "dst_bytes": "OUT_BYTES",
        "flags": "TCP_FLAGS",
        "src_flags": "CLIENT_TCP_FLAGS",
        "dst_flags": "SERVER_TCP_FLAGS",
        "icmp_type_code": "ICMP_TYPE",
        "sampling_rate": "SAMPLING_INTERVAL",
        "application": "L7_PROTO_NAME",
        "hostname": "DNS_QUERY, TLS_SERVER_NAME, HTTP_HOST",
    },
    signatures=["IN_PKTS", "L4_DST_PORT", "IPV4_SRC_ADDR"],
    optional_keys="IPV4_SRC_ADDR, IPV4_DST_ADDR, IPV6_SRC_ADDR, IPV6_DST_ADDR",
    command=_COMMAND,
    header_advice=f"From nProbe, export with: {_COMMAND}",
)
NF = NPROBE.variant(
    "nf",
    {},
    signatures=[  # v1 and v2 have no times; v3 has counts by packet size
        "IN_BYTES, OUT_BYTES, L7_PROTO, FLOW_DURATION_MILLISECONDS, !FIRST_SWITCHED,!FLOW_START_MILLISECONDS",
        "IN_BYTES, OUT_BYTES, NUM_PKTS_UP_TO_128_BYTES, !FIRST_SWITCHED",
    ],
    required=["protocol", "packets", "bytes"],
    wrapped_durations=(2**32 / 1e6 - 300, 2**32 / 1e6),  # v2 wrapped a 32-bit count of microseconds
    row_is_flow=True,
    snake_case_fields=True,
)
DIALECTS = [NF, NPROBE]
