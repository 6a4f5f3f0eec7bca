"""CICFlowMeter, in the spellings of its versions and data sets, and its Python port."""

import numpy as np
import pyarrow.compute as pc

from flowguard.protocols.ip import TCP
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.dialects import UNITS, Dialect
from flowguard.readers.exports.hook import Hook
from flowguard.readers.exports.tcp_flags import flags_from_counts
from flowguard.readers.exports.values import FLAG_BITS

_SIDES = {"src": "Fwd", "dst": "Bwd"}
_SIZES = {
    f"{side}_size_{statistic}": f"{way} Pkt Len {statistic}, {way} Packet Length {statistic}"
    for side, way in _SIDES.items()
    for statistic in ("min", "max", "std")
}
_GAPS = {
    f"{side}_gap_{statistic}": f"{way} IAT {statistic}"
    for side, way in _SIDES.items()
    for statistic in ("mean", "max", "std")
}
_LONGEST_FLOW = 7200  # seconds; the Python port ends its flows much sooner
_HALF_DAY_CLOCK = (
    "the times may be on a 12-hour clock without AM or PM; they are taken as written, "
    "so an afternoon can show as early morning"
)


class CicFlowMeterHook(Hook):
    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair | None:
        """Early versions show one packet's flags, under the wrong names: fewer flags than packets."""
        if stated or "both_syn" not in block:
            return stated
        tcp = record["protocol"] == TCP
        both, flags_seen = flags_from_counts(block, "both")
        if not tcp.any():
            return None
        enough = (flags_seen >= record["src_packets"] + record["dst_packets"])[tcp]
        sound = block.export.learned.setdefault("counts flags", enough.mean() > 0.95 and flags_seen.max() > 2)
        return (both, np.full(block.count, np.nan)) if sound else None

    def finish(self, block: Block, record: Columns) -> None:
        if "start" in block and "clock checked" not in block.export.learned:
            block.export.learned["clock checked"] = True
            times = block.text("start")[:10_000]
            if pc.all(pc.match_substring_regex(times, r"/\d{4} (0?[1-9]|1[0-2]):[\d:]+$")).as_py():
                block.notices.append(_HALF_DAY_CLOCK)


class PythonPortHook(CicFlowMeterHook):
    def unit(self, block: Block, role: str) -> float | None:
        """Up to version 0.2 it wrote microseconds, and since then seconds, under the same names."""
        if (role != "duration" and role not in _GAPS) or super().unit(block, role):
            return super().unit(block, role)
        if "microseconds" not in block.export.learned:
            block.export.learned["microseconds"] = _counts_microseconds(block)
        return UNITS["us"] if block.export.learned["microseconds"] else None


def _counts_microseconds(block: Block) -> bool:
    """Its rates were always per second, so they show the unit. Failing that, the durations' size does."""
    duration, rate, sent, received = (
        values.numbers(block.raw(role), decimal=block.export.decimal)[0]
        for role in ("duration", "byte_rate", "src_bytes", "dst_bytes")
    )
    rated = (duration > 0) & (rate > 0) & (sent + received > 0)
    if rated.any():
        per_second = (duration * rate)[rated] / (sent + received)[rated]
        return bool(np.median(per_second) > 1000)
    return bool(np.any(duration > _LONGEST_FLOW))


JAVA = Dialect(
    "cicflowmeter",
    {
        "start": "Timestamp",
        "duration_us": "Flow Duration",
        "src_ip": "Src IP, Source IP",
        "dst_ip": "Dst IP, Destination IP",
        "src_port": "Src Port, Source Port",
        "dst_port": "Dst Port, Destination Port",
        "protocol": "Protocol",
        "src_packets": "Tot Fwd Pkts, Total Fwd Packet, Total Fwd Packets",
        "dst_packets": "Tot Bwd Pkts, Total Bwd packets, Total Backward Packets",
        "src_bytes": """TotLen Fwd Pkts, Total Length of Fwd Packet, Total Length of Fwd Packets,
            Fwd Packets Length Total""",
        "dst_bytes": """TotLen Bwd Pkts, Total Length of Bwd Packet, Total Length of Bwd Packets,
            Bwd Packets Length Total""",
        "src_header_bytes": "Fwd Header Len, Fwd Header Length",
        "dst_header_bytes": "Bwd Header Len, Bwd Header Length",
        "icmp_type": "ICMP Type",
        "icmp_code": "ICMP Code",
        **_SIZES,
        **{f"{role}_us": name for role, name in _GAPS.items()},
        **{f"both_{flag}": f"{flag} Flag Cnt, {flag} Flag Count" for flag in FLAG_BITS},
    },
    signatures=["Tot Fwd Pkts", "Total Fwd Packet", "Total Fwd Packets"],
    required=["packets", "bytes"],
    hook=CicFlowMeterHook(),
    bytes="payload",
    date_order="day-first",
    writes_dates=True,
    row_is_flow=True,
    drops_twins=True,
)
PYTHON = JAVA.variant(
    "cicflowmeter-python",
    {"duration": "flow_duration", "byte_rate": "flow_byts_s", **_GAPS},
    signatures=["tot_fwd_pkts, flow_byts_s, fwd_byts_b_avg, src_ip, !Flow ID"],
    hook=PythonPortHook(),
    date_order=None,  # it writes the year first, so any other order is a spreadsheet's
    bytes="frame",
)
DIALECTS = [PYTHON, JAVA]
