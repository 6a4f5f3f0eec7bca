"""Ports, and the ICMP type and code that take their place, wherever a tool puts them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.ip import ICMP, ICMP_REPLIES, ICMPV6, SCTP, TCP, UDP
from flowguard.readers.exports import values
from flowguard.readers.exports.cells import Cells
from flowguard.readers.exports.counts import Columns


def read_ports(cells: Cells, protocol: np.ndarray) -> Columns:
    has_ports = np.isin(protocol, (TCP, UDP, SCTP)) | np.isnan(protocol)
    icmp = (protocol == ICMP) | (protocol == ICMPV6)
    ports: Columns = {}
    for role in ("src_port", "dst_port"):
        port, unreadable = values.numbers(cells.raw(role), whole=True)
        if unreadable.any():
            port[unreadable], unreadable[unreadable] = values.by_value(
                cells.raw(role).filter(unreadable), values.port
            )
            cells.reject(role, unreadable & has_ports)
        valid = ~((port < 0) | (port > 0xFFFF) | (port > np.floor(port)))
        port = cells.possible(role, port, valid | ~has_ports)
        ports[role] = np.where(has_ports | icmp, port, 0)
    if icmp.any():
        kind, code = _icmp_type_and_code(cells, ports["src_port"], ports["dst_port"], icmp)
        known = (kind >= 0) & (kind < 256) & ~((kind == 0) & (protocol == ICMPV6))
        code = np.where((code >= 0) & (code < 256), code, 0)
        for number, replies in ICMP_REPLIES.items():
            for one, other in [*replies.items(), *map(reversed, replies.items())]:
                code[(protocol == number) & (kind == one)] = other
        ports["src_port"][icmp] = np.where(known, kind, np.nan)[icmp]
        ports["dst_port"][icmp] = np.where(known, code, np.nan)[icmp]
    return ports


def _icmp_type_and_code(
    cells: Cells, src: np.ndarray, dst: np.ndarray, icmp: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if "icmp_type" in cells:
        kind, code = (values.numbers(cells.raw(role))[0] for role in ("icmp_type", "icmp_code"))
        return np.where(kind > 255, kind // 256, kind), np.where(kind > 255, kind % 256, code)
    if cells.export.dialect.name == "argus":  # the code in the high byte; the other port is an identifier
        return src % 256, np.where(src > 255, src // 256, np.where(src > 127, dst, 0))
    if "icmp_type_code" in cells:
        src, dst = np.zeros(cells.count), values.numbers(cells.raw("icmp_type_code"))[0]
    # Zeros throughout are no echo replies: the types go unrecorded.
    if not np.any(icmp & ((src > 0) | (dst > 0))):
        return np.full(cells.count, np.nan), dst
    if cells.export.dialect.name == "nfdump":  # which can write type.code
        text = cells.raw("dst_port").cast(pa.string())
        dotted = values.mask(pc.match_substring(text, ".")) & icmp
        dst = np.where(dotted, values.by_value(pc.if_else(dotted, text, None), _dotted_icmp)[0], dst)
    src = np.nan_to_num(src)
    packed = (src == 0) & ((dst > 255) | (dst == 0))
    return np.where(packed, dst // 256, src), np.where(packed, dst % 256, dst)


def _dotted_icmp(text: str) -> float | None:
    kind, _, code = text.partition(".")
    if not (kind + code).isdecimal() or not kind or not code or len(text) > 9:
        return None
    return int(kind) if int(kind) > 255 else int(kind) * 256 + int(code)
