"""Cilium's Hubble, which reports some of each connection's packets and counts none."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.ip import ICMP, ICMPV6, SCTP, TCP, UDP
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook

_IGMP, _VRRP = 2, 112
_WITH_PORTS = {"TCP": TCP, "UDP": UDP, "SCTP": SCTP}
# An event names its protocol only by a key, so one value under each key stands for it.
_PROTOCOLS = {f"l4.{name}.destination_port": number for name, number in _WITH_PORTS.items()}
_PROTOCOLS |= {"l4.ICMPv4.type": ICMP, "l4.ICMPv6.type": ICMPV6, "l4.IGMP.type": _IGMP, "l4.VRRP.type": _VRRP}
_FLAGS = {f"l4.TCP.flags.{name.upper()}": bit for name, bit in values.FLAG_BITS.items()}


class HubbleHook(Hook):
    def respelled(self, block: Block, role: str, cells: pa.Array) -> pa.Array:
        if role == "protocol":
            stated = [_is_stated(block, name) for name in _PROTOCOLS]
            # An echo reply, whose type is zero, has no such value. Nor has a protocol that Hubble lacks.
            is_other = values.mask(pc.invert(pc.starts_with(block.text("summary"), "ICMP")))
            numbers = np.select(stated, list(_PROTOCOLS.values()), np.where(is_other, np.nan, ICMP))
            return values.to_array(numbers, pa.uint8())
        if role in ("icmp_type", "icmp_code"):  # zeros are left out
            return cells.cast(pa.string()).fill_null("0")
        return cells

    def correct_counts(self, block: Block, record: Columns) -> None:
        """An event is of one direction. A reply has an event of its own."""
        record["dst_packets"][:] = record["dst_bytes"][:] = 0

    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair:
        flags = sum(bit * _is_stated(block, name) for name, bit in _FLAGS.items())
        return np.where(flags, flags, np.nan), np.zeros(block.count)


def _is_stated(block: Block, name: str) -> np.ndarray:
    return values.mask(block.raw(name).is_valid())


_COLUMNS = {
    "event": "Type",
    "summary": "Summary",
    "start": "time",
    "src_ip": "IP.source",
    "dst_ip": "IP.destination",
    "src_port": ", ".join(f"l4.{name}.source_port" for name in _WITH_PORTS),
    "dst_port": ", ".join(f"l4.{name}.destination_port" for name in _WITH_PORTS),
    "protocol": ", ".join(_PROTOCOLS),
    "icmp_type": "l4.ICMPv4.type, l4.ICMPv6.type",
    "icmp_code": "l4.ICMPv4.code, l4.ICMPv6.code",
    **{name: name for name in (*_PROTOCOLS, *_FLAGS)},
}
HUBBLE = Dialect(
    "hubble",
    _COLUMNS,
    signatures=["IP.source, IP.ipVersion"],
    required=["dst_port", "protocol"],
    hook=HubbleHook(),
    may_lack_counts=True,
    flow_events=["l3_l4"],  # a proxy's and a socket's events repeat these
    optional_keys=", ".join(names for role, names in _COLUMNS.items() if role != "event"),
    command="hubble observe -o jsonpb",
)
DIALECTS = [HUBBLE]
