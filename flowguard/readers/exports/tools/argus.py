"""Argus: the output of `ra -c`, and binetflow files."""

import re
from functools import partial

import numpy as np
import pyarrow.compute as pc

from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook


class ArgusHook(Hook):
    def icmp_type_and_code(self, block: Block, ports: Pair, icmp: np.ndarray) -> Pair:
        """The source port has the code in its high byte. The other port is mostly an identifier."""
        src, dst = ports
        return src % 256, np.where(src > 255, src // 256, np.where(src > 127, dst, 0))

    def unanswered(self, block: Block) -> np.ndarray:
        state = block.text("state")
        silent = values.mask(pc.match_substring_regex(state, "_$|^(INT|REQ)$"))
        answered = values.mask(pc.match_substring_regex(state, "_.|^(CON|FIN|RST|ACC|CLO)$"))
        return silent | (values.mask(pc.equal(block.text("direction"), "->")) & ~answered)

    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair | None:
        if stated or "state" not in block:
            return stated
        src, dst = (block.coded("state", partial(_state_flags, side=side)) for side in (0, 1))
        return src, dst


def _state_flags(state: str, side: int) -> float | None:
    """FSPA_FSA with `ra -Z b`; otherwise a state's name, which says too little."""
    if "_" not in state:
        return np.nan
    return values.flags(re.sub("[^FSRPAUEC]", "", state.split("_")[side]))


ARGUS = Dialect(
    "argus",
    {
        "start": "StartTime",
        "end": "LastTime",
        "duration": "Dur",
        "src_ip": "SrcAddr",
        "dst_ip": "DstAddr",
        "src_port": "Sport",
        "dst_port": "Dport",
        "protocol": "Proto",
        "total_packets": "TotPkts",
        "total_bytes": "TotBytes",
        "src_packets": "SrcPkts",
        "src_bytes": "SrcBytes",
        "dst_packets": "DstPkts",
        "dst_bytes": "DstBytes",
        "state": "State",
        "direction": "Dir",
    },
    signatures=["SrcAddr, DstAddr, TotPkts", "SrcAddr, DstAddr, Dport, SrcPkts"],
    hook=ArgusHook(),
    bytes="frame",
    command="ra -r FILE -n -u -c , -Z b -s stime dur proto saddr sport dir daddr dport state pkts bytes "
    "spkts sbytes > flows.csv",
    binary_files={"Argus": rb".{8}\xe5..\xcb"},
    display_tables={"ra": r"StartTime +(Flgs|Dur|Proto) .*SrcAddr +Sport"},
)
DIALECTS = [ARGUS]
