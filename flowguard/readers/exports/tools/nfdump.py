"""nfdump: CSV in its several layouts, and JSON."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Pair
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook
from flowguard.readers.exports.ports import unpack_icmp


class NfdumpHook(Hook):
    def icmp_type_and_code(self, block: Block, ports: Pair, icmp: np.ndarray) -> Pair:
        """The destination port may be written as type.code."""
        text = block.raw("dst_port").cast(pa.string())
        dotted = values.mask(pc.match_substring(text, ".")) & icmp
        packed = values.by_value(pc.if_else(dotted, text, None), _packed_icmp)[0]
        return unpack_icmp(ports[0], np.where(dotted, packed, ports[1]), icmp)


def _packed_icmp(text: str) -> float | None:
    kind, _, code = text.partition(".")
    if not (kind + code).isdecimal() or not kind or not code or len(text) > 9:
        return None
    return int(kind) if int(kind) > 255 else int(kind) * 256 + int(code)


NFDUMP = Dialect(
    "nfdump",
    {
        "start": "ts, firstSeen, first, t_first",
        "end": "te, lastSeen, last, t_last",
        "duration": "td, duration",
        "src_ip": "sa, srcAddr, src4_addr, src6_addr",
        "dst_ip": "da, dstAddr, dst4_addr, dst6_addr",
        "src_port": "sp, srcPort, src_port",
        "dst_port": "dp, dstPort, dst_port",
        "protocol": "pr, proto",
        "src_packets": "ipkt, inPackets, in_packets, packets, pkt",
        "src_bytes": "ibyt, inBytes, in_bytes, bytes, byt",
        "dst_packets": "opkt, outPackets, out_packets",
        "dst_bytes": "obyt, outBytes, out_bytes",
        "flags": "flg, flags, tcp_flags",
        "icmp_type": "icmp_type",
        "icmp_code": "icmp_code",
        "sampled": "sampled",
    },
    signatures=["sa, da", "firstSeen, srcAddr, dstAddr", "first, last, in_packets", "t_first, in_packets"],
    hook=NfdumpHook(),
    writes_dates=True,
    writes_local_time=True,
    snake_case_fields=True,
    headerless={
        r"\d{4}-\S+ \S+,\d{4}-\S+ \S+,([^,]*,){45}[^,]*": """ts te td sa da sp dp pr flg fwd stos ipkt ibyt
            opkt obyt in out sas das smk dmk dtos dir nh nhb svln dvln ismc odmc idmc osmc mpls1 mpls2 mpls3
            mpls4 mpls5 mpls6 mpls7 mpls8 mpls9 mpls10 cl sl al ra eng exid tr""",
        r"\d{4}-\S+ \S+,[\d.]+,\w+,([^,]+[.:][^,]*,[\d.]+,){2}\d+,\d+,\d+": """firstSeen duration proto
            srcAddr srcPort dstAddr dstPort packets bytes flows""",
        r"\d+,\d+,\d+,\d+,\d+,([^,]+[.:][^,]*,\d+,){2}(\d+,){4}[.A-Z]{8},\d+,\d+,\d+": """cnt af firstSeen
            lastSeen proto srcAddr srcPort dstAddr dstPort srcAS dstAS input output flags srcTos packets
            bytes""",
    },
    footer=r'Summary.*|No match(ing|ed) flows.*|.*avg_bps.*|\d+([,;|\t" ]+\d+){4,5}\D*',
    optional_keys="""src4_addr, dst4_addr, src6_addr, dst6_addr, src_port, dst_port, tcp_flags, icmp_type,
        icmp_code, out_packets, out_bytes""",
    command="nfdump -r FILE -o csv > flows.csv",
    display_tables={"nfdump": r"(Date (first seen|flow start)|Event time) +.*(Src IP Addr|Flows)"},
)
DIALECTS = [NFDUMP]
