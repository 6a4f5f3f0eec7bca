"""Tunnel headers. Each function gives the layer inside, or NOT_IP, and where it starts."""

from typing import Any

import numpy as np

from flowguard.protocols.ip import IPV6_HEADER, UDP
from flowguard.readers.capture.links import ANY_IP, ETHERNET, IPV4, IPV6, MPLS, PPP, RADIOTAP, VLAN_TAGS, WIFI
from flowguard.readers.capture.packets import NOT_IP
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, be32, u8

IPV4_IN_IP, IPV6_IN_IP, GRE, MPLS_IN_IP = 4, 41, 47, 137
VXLAN_PORTS = (4789, 4790, 8472)
GENEVE_PORT, GTP_PORT, GRE_PORT, TZSP_PORT = 6081, 2152, 4754, 37008

_GRE_CHECKSUM, _GRE_ROUTING, _GRE_KEY, _GRE_SEQUENCE, _GRE_ACK = 0x8000, 0x4000, 0x2000, 0x1000, 0x0080
_ERSPAN, _ERSPAN_III = 0x88BE, 0x22EB
_ARUBA_FIRST, _ARUBA_LAST, _ARUBA_STEP = 0x8200, 0x8370, 0x10
_VXLAN_VALID, _VXLAN_NEXT_PROTOCOL = 0x08, 0x04
_GTP_USER_DATA, _GTP_OPTIONAL, _GTP_EXTENDED = 0x30FF, 0x07, 0x04
_TZSP_RECEIVED, _TZSP_TO_SEND = 0x0100, 0x0101  # with the version
_TZSP_PADDING, _TZSP_END = 0, 1
_TZSP_LAYERS = ((1, ETHERNET), (4, PPP), (7, ANY_IP), (18, WIFI), (126, RADIOTAP))
_ERM_HEADER = 12
_UDP_HEADER, _FIRST_FREE_PORT = 8, 1024
_SHORTEST_FRAME, _FRAME_CHECKSUM = 60, 4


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
    if _ARUBA_FIRST <= layer <= _ARUBA_LAST and layer % _ARUBA_STEP == 0:
        return WIFI, at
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
def _tzsp(frame: np.ndarray, at: int) -> tuple[int, int]:
    if be16(frame, at) not in (_TZSP_RECEIVED, _TZSP_TO_SEND):
        return NOT_IP, at
    encapsulation = be16(frame, at + 2)
    at += 4
    while at + 2 <= len(frame) and u8(frame, at) != _TZSP_END:
        at += 1 if u8(frame, at) == _TZSP_PADDING else 2 + u8(frame, at + 1)
    for number, layer in _TZSP_LAYERS:
        if number == encapsulation:
            return layer, at + 1
    return NOT_IP, at


@checked_part
def _is_ethernet(frame: np.ndarray, start: int, end: int) -> bool:
    """Whether a frame lies here whose IP packet ends just where the datagram does."""
    at = start + 12
    while at + 8 <= len(frame) and be16(frame, at) in VLAN_TAGS:
        at += 4
    if at + 8 > len(frame):
        return False
    layer, version, at = be16(frame, at), u8(frame, at + 2) >> 4, at + 2
    if layer == IPV4 and version == 4:
        at += be16(frame, at + 2)
    elif layer == IPV6 and version == 6:
        at += IPV6_HEADER + be16(frame, at + 4)
    else:
        return False
    padded = max(at, start + _SHORTEST_FRAME)
    return end in (at, padded, padded + _FRAME_CHECKSUM)


@checked_part
def _remote_mirror(frame: np.ndarray, at: int) -> tuple[int, int]:
    """HP's ERM and TZSP, on whatever port the switch was given. ERM's header has no known constant."""
    end = at - _UDP_HEADER + be16(frame, at - 4)
    if _is_ethernet(frame, at + _ERM_HEADER, end):
        return ETHERNET, at + _ERM_HEADER
    layer, start = _tzsp(frame, at)
    return (ETHERNET if layer == ETHERNET and _is_ethernet(frame, start, end) else NOT_IP), start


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
        if packet.dst_port == GRE_PORT:
            return _gre(frame, at)
        if packet.dst_port == TZSP_PORT:
            return _tzsp(frame, at)
        if packet.dst_port >= _FIRST_FREE_PORT:
            return _remote_mirror(frame, at)
    elif packet.protocol == GRE:
        return _gre(frame, at)
    elif packet.protocol in (IPV4_IN_IP, IPV6_IN_IP):
        return ANY_IP, at
    elif packet.protocol == MPLS_IN_IP:
        return MPLS, at
    return NOT_IP, at
