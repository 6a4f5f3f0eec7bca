"""The tables into which `readers/binary` decodes NetFlow, IPFIX, sFlow and nfcapd records."""

import numpy as np

from flowguard.readers.exports.block import Block
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook

_ROLES = (
    *("src_ip", "dst_ip", "src_port", "dst_port", "protocol", "src_packets", "src_bytes", "dst_packets"),
    *("dst_bytes", "src_flags", "dst_flags", "sampling_rate", "is_total"),
)
_TIMES = ("start", "end")  # in microseconds
# A decoded column -> its name in the table. The last three are names that `vantage` knows.
NAMES = {role: f"decoded_{role}" for role in (*_TIMES, *_ROLES)}
NAMES |= {"exporter": "exporter", "nat_ip": "post_nat_ip_dst", "nat_port": "post_nat_port_dst"}


class DecodedHook(Hook):
    def interim(self, block: Block) -> np.ndarray | None:
        """IPFIX's total counts run on from one report of a flow to the next."""
        is_total = block.number("is_total") > 0
        return is_total if is_total.any() else None


DECODED = Dialect(
    "ipfix",
    {f"{role}_us": NAMES[role] for role in _TIMES} | {role: NAMES[role] for role in _ROLES},
    signatures=[f"{NAMES['src_ip']}, {NAMES['is_total']}"],
    hook=DecodedHook(),
)
DIALECTS = [DECODED]
