"""nProbe, and the NF-* data sets that were made with it."""

import numpy as np

from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block
from flowguard.readers.exports.dialects import UNITS, Dialect, simplified
from flowguard.readers.exports.hook import Hook

_COMMAND = (
    'nprobe -P FOLDER -T "%IPV4_SRC_ADDR %IPV4_DST_ADDR %L4_SRC_PORT %L4_DST_PORT %PROTOCOL %IN_PKTS '
    '%IN_BYTES %OUT_PKTS %OUT_BYTES %TCP_FLAGS %FIRST_SWITCHED %LAST_SWITCHED"'
)
_PLAUSIBLE_DATES = (9e8, 2.2e9)  # seconds since 1970: the years 1998 to 2039
_LONGEST_RECORD = 7200  # seconds; exporters cut flows much sooner
_UPTIME = "its times count from the exporter's start and have no date, so they are shown in 1970"


class NprobeHook(Hook):
    def unit(self, block: Block, role: str) -> float | None:
        """nProbe's FIRST_SWITCHED is seconds since 1970. NetFlow v9's own is milliseconds of uptime."""
        if simplified(block.export.columns[role].names[0]) in ("firstswitched", "lastswitched"):
            if "uptime" not in block.export.learned:
                block.export.learned["uptime"] = _counts_uptime(block, role)
            if block.export.learned["uptime"]:
                block.notices.append(_UPTIME)
                return UNITS["ms"]
        return super().unit(block, role)


def _counts_uptime(block: Block, role: str) -> bool:
    times = values.numbers(block.raw(role), whole=True)[0]
    times = times[times > 0]
    if not len(times) or np.median(times) >= 2**32:
        return False
    if not _PLAUSIBLE_DATES[0] < np.median(times) < _PLAUSIBLE_DATES[1]:
        return True
    # After 10 to 25 days, an uptime looks like a date. Its flows then seem to last for hours.
    start, end = (values.numbers(block.raw(each), whole=True)[0] for each in ("start", "end"))
    return bool(np.sum(end - start > _LONGEST_RECORD) > 0.1 * np.sum(end > start))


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
        "dns_query": "DNS_QUERY",
        "dns_code": "DNS_RET_CODE",
    },
    signatures=["IN_PKTS", "L4_DST_PORT", "IPV4_SRC_ADDR"],
    hook=NprobeHook(),
    optional_keys="IPV4_SRC_ADDR, IPV4_DST_ADDR, IPV6_SRC_ADDR, IPV6_DST_ADDR, DNS_QUERY, DNS_RET_CODE",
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
