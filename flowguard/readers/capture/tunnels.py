"""Tunnel headers. Each function gives the layer inside, or NOT_IP, and where it starts."""

from typing import Any

import numpy as np

from flowguard.protocols.ip import UDP
from flowguard.readers.capture.links import ANY_IP, ETHERNET, MPLS
from flowguard.readers.capture.packets import NOT_IP
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, be32, u8

IPV4_IN_IP, IPV6_IN_IP, GRE, MPLS_IN_IP = 4, 41, 47, 137
VXLAN_PORTS = (4789, 4790, 8472)
GENEVE_PORT, GTP_PORT = 6081, 2152

_GRE_CHECKSUM, _GRE_ROUTING, _GRE_KEY, _GRE_SEQUENCE, _GRE_ACK = 0x8000, 0x4000, 0x2000, 0x1000, 0x0080
_ERSPAN, _ERSPAN_III = 0x88BE, 0x22EB
_VXLAN_VALID, _VXLAN_NEXT_PROTOCOL = 0x08, 0x04
_GTP_USER_DATA, _GTP_OPTIONAL, _GTP_EXTENDED = 0x30FF, 0x07, 0x04


@checked_part
def _erspan_iii(frame: np.ndarray, at: int) -> tuple[int, int]:
    if at + 12 > len(frame):
        return NOT_IP, at
    bits = be16(frame, at + 10)
    return (ANY_IP if bits >> 10 & 0x1F == 2 else ETHERNET), at + (20 if bits & 1 else 12)


@checked_part
def _gre(frame: np.ndarray, at: int) -> tuple[int, int]:
    flags, layer = be16(frame, at), be16(frame, at + 2)
    if flags & _GRE_ROUTING:
        return NOT_IP, at
    at += 4
    for option in (_GRE_CHECKSUM, _GRE_KEY, _GRE_SEQUENCE, _GRE_ACK):
        if flags & option:
            at += 4
    if layer == _ERSPAN:  # type II is numbered and has a header; type I has neither
        return ETHERNET, at + (8 if flags & _GRE_SEQUENCE else 0)
    if layer == _ERSPAN_III:
        return _erspan_iii(frame, at)
    return layer, at


@checked_part
def _vxlan(frame: np.ndarray, at: int) -> tuple[int, int]:
    flags = u8(frame, at)
    if not flags & _VXLAN_VALID:
        return NOT_IP, at
    carries_ip = flags & _VXLAN_NEXT_PROTOCOL != 0 and u8(frame, at + 3) in (1, 2)
    return (ANY_IP if carries_ip else ETHERNET), at + 8


@checked_part
def _geneve(frame: np.ndarray, at: int) -> tuple[int, int]:
    option_words = u8(frame, at)
    if option_words >> 6:  # the version
        return NOT_IP, at
    return be16(frame, at + 2), at + 8 + 4 * option_words


@checked_part
def _gtp(frame: np.ndarray, at: int) -> tuple[int, int]:
    if be32(frame, at) >> 16 & 0xF0FF != _GTP_USER_DATA:
        return NOT_IP, at
    flags = u8(frame, at)
    at += 12 if flags & _GTP_OPTIONAL else 8
    while flags & _GTP_EXTENDED and at < len(frame) and u8(frame, at - 1):
        if u8(frame, at) == 0:
            return NOT_IP, at
        at += 4 * u8(frame, at)
    return ANY_IP, at


@checked_part
def open_tunnel(frame: np.ndarray, packet: Any) -> tuple[int, int]:
    at: Any = np.int64(packet.payload_at)
    if at + 8 > packet.ip_end:
        return NOT_IP, at
    if packet.protocol == UDP:
        if packet.dst_port in VXLAN_PORTS:
            return _vxlan(frame, at)
        if packet.dst_port == GENEVE_PORT:
            return _geneve(frame, at)
        if packet.dst_port == GTP_PORT or packet.src_port == GTP_PORT:
            return _gtp(frame, at)
    elif packet.protocol == GRE:
        return _gre(frame, at)
    elif packet.protocol in (IPV4_IN_IP, IPV6_IN_IP):
        return ANY_IP, at
    elif packet.protocol == MPLS_IN_IP:
        return MPLS, at
    return NOT_IP, at
