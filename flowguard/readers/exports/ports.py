"""Ports, and the ICMP type and code that take their place, wherever a tool puts them."""

import numpy as np

from flowguard.protocols.ip import ICMP, ICMP_PARTNERS, ICMPV6, PORT_PROTOCOLS
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns, Pair

PINGS = {"ping": 8 << 8, "ping6": 128 << 8}  # firewalls' names for echo requests -> type * 256 + code
_LAST_CODE = 15  # of any ICMP type


def read_ports(block: Block, protocol: np.ndarray) -> Columns:
    has_ports = np.isin(protocol, PORT_PROTOCOLS) | np.isnan(protocol)
    icmp = (protocol == ICMP) | (protocol == ICMPV6)
    ports: Columns = {}
    for role in ("src_port", "dst_port"):
        port, unreadable = values.numbers(block.raw(role), whole=True, decimal=block.export.decimal)
        if unreadable.any():
            named = block.raw(role).filter(unreadable)
            port[unreadable], unreadable[unreadable] = values.by_value(named, values.port)
            block.reject(role, unreadable & has_ports)
        valid = ~((port < 0) | (port > 0xFFFF) | (port > np.floor(port)))
        port = block.possible(role, port, valid | ~has_ports)
        ports[role] = np.where(has_ports | icmp, port, 0)
    if icmp.any():
        kind, code = _icmp_type_and_code(block, (ports["src_port"], ports["dst_port"]), icmp)
        known = (kind >= 0) & (kind < 256) & ~((kind == 0) & (protocol == ICMPV6))
        code = np.where((code >= 0) & (code < 256), code, 0)
        for number, partners in ICMP_PARTNERS.items():
            for one, other in partners.items():
                code[(protocol == number) & (kind == one)] = other
        ports["src_port"][icmp] = np.where(known, kind, np.nan)[icmp]
        ports["dst_port"][icmp] = np.where(known, code, np.nan)[icmp]
    return ports


def _icmp_type_and_code(block: Block, ports: Pair, icmp: np.ndarray) -> Pair:
    if "icmp_type" in block:
        kind, code = (values.numbers(block.raw(role))[0] for role in ("icmp_type", "icmp_code"))
        # NetFlow v5 has no field for the type, so a collector's column stays zero and the port holds it.
        in_port = (kind == 0) & ~(code > 0) & (ports[0] == 0) & (ports[1] % 256 <= _LAST_CODE)
        kind = np.where(in_port & (ports[1] > 255), ports[1], kind)
        if block.export.dialect.writes_zeros and not np.any(icmp & (kind > 0)):
            return np.full(block.count, np.nan), code
        return np.where(kind > 255, kind // 256, kind), np.where(kind > 255, kind % 256, code)
    if "icmp_type_code" in block:
        return unpack_icmp(np.zeros(block.count), values.numbers(block.raw("icmp_type_code"))[0], icmp)
    return block.hook.icmp_type_and_code(block, ports, icmp) or unpack_icmp(*ports, icmp)


def unpack_icmp(src: np.ndarray, dst: np.ndarray, icmp: np.ndarray) -> Pair:
    """The ports hold the type and the code, or the second holds both as type * 256 + code."""
    if not np.any(icmp & ((src > 0) | (dst > 0))):  # zeros throughout mean "not recorded", not echo replies
        return np.full(len(src), np.nan), dst
    src = np.nan_to_num(src)
    packed = (src == 0) & ((dst > 255) | (dst == 0))
    return np.where(packed, dst // 256, src), np.where(packed, dst % 256, dst)
