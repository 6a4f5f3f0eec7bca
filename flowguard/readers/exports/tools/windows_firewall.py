"""The log of Windows' own firewall, pfirewall.log: each dropped packet, and the start of each connection."""

import numpy as np
import pyarrow.compute as pc

from flowguard.readers.exports import counts, values
from flowguard.readers.exports.block import Block, Columns
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook


class WindowsFirewallHook(Hook):
    def correct_counts(self, block: Block, record: Columns) -> None:
        size = block.number("size", whole=True)
        dropped = values.mask(pc.equal(block.text("action"), "DROP"))
        counts.count_as_blocked(record, dropped, np.where(size > 0, size, np.nan))


WINDOWS_FIREWALL = Dialect(
    "windows-firewall",
    {
        "date": "date",
        "start": "time",
        "action": "action",
        "protocol": "protocol",
        "src_ip": "src-ip",
        "dst_ip": "dst-ip",
        "src_port": "src-port",
        "dst_port": "dst-port",
        "size": "size",
        "flags": "tcpflags",
        "icmp_type": "icmptype",
        "icmp_code": "icmpcode",
    },
    signatures=["src-ip, tcpsyn, tcpwin"],
    required=["dst_port", "protocol"],
    hook=WindowsFirewallHook(),
    writes_local_time=True,
    may_lack_counts=True,
    header_mark="#Fields: ",
)
DIALECTS = [WINDOWS_FIREWALL]
