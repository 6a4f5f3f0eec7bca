"""The filter log of pfSense and OPNsense: each packet that was blocked, and the first of each that passed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.ip import ICMPV6, IPV6_HEADER, TCP
from flowguard.readers.exports import counts, values
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.dialects import Dialect, Layout
from flowguard.readers.exports.hook import Hook

# A type's name, in pfSense's or OPNsense's words -> its number in ICMP, and in ICMPv6.
_ICMP_TYPES = {
    **dict.fromkeys(["request", "echoreq"], (8, 128)),
    **dict.fromkeys(["reply", "echorep"], (0, 129)),
    **dict.fromkeys(["unreach", "unreachport", "unreachproto", "needfrag"], (3, 1)),
    **dict.fromkeys(["timexceed", "timex"], (11, 3)),
}


class FilterLogHook(Hook):
    def respelled(self, block: Block, role: str, cells: pa.Array) -> pa.Array:
        if role == "flags":  # other protocols have other things in their place
            is_tcp = pc.equal(block.raw("protocol").cast(pa.string()), str(TCP))
            return pc.replace_substring(pc.if_else(is_tcp, cells.cast(pa.string()), None), "W", "C")
        if role == "src_port" and values.is_text(cells):  # where it knows no ports, it gives "datalength=32"
            return pc.if_else(pc.match_substring(cells, "="), None, cells)
        return cells

    def correct_counts(self, block: Block, record: Columns) -> None:
        """What followed a packet that passed is unknown: it must not look like an unanswered probe."""
        blocked = values.mask(pc.is_in(block.text("action"), pa.array(["block", "reject"])))
        ipv6 = block.number("version") == 6  # its length leaves out the header
        counts.count_as_blocked(record, blocked, block.number("length", whole=True) + IPV6_HEADER * ipv6)

    def icmp_type_and_code(self, block: Block, ports: Pair, icmp: np.ndarray) -> Pair:
        """pfSense names the type in place of the first port, and OPNsense in place of the second."""
        is_ipv6 = values.numbers(block.raw("protocol"))[0] == ICMPV6
        names, numbers = pa.array(list(_ICMP_TYPES)), np.array([*_ICMP_TYPES.values(), (np.nan, np.nan)])
        named = pc.coalesce(*(pc.index_in(block.text(role), names) for role in ("src_port", "dst_port")))
        return numbers[named.fill_null(-1).to_numpy(), is_ipv6.astype(int)], np.zeros(block.count)


def _layout(version: int, protocol: int, length: int) -> Layout:
    after = {"src_ip": 1, "dst_ip": 2, "src_port": 3, "dst_port": 4, "flags": 6}
    places = {"action": 6, "version": 8, "protocol": protocol, "length": length}
    places |= {name: length + place for name, place in after.items()}
    return Layout(rf"^([^,]*,){{6}}[a-z-]+,(in|out),{version},", places, width=length + 3)


_ROLES = ("action", "version", "protocol", "length", "src_ip", "dst_ip", "src_port", "dst_port", "flags")
FILTER_LOG = Dialect(
    "pfsense",
    {role: role for role in _ROLES},
    required=["dst_port", "protocol"],
    hook=FilterLogHook(),
    may_lack_counts=True,
    layouts=[_layout(4, protocol=15, length=17), _layout(6, protocol=13, length=14)],
)
DIALECTS = [FILTER_LOG]
