"""The headers below IP. Each function gives the next layer, or a reason to skip, and where it starts.

A layer is named by its EtherType, or by a number above 0xFFFF if it has none.
"""

import numpy as np

from flowguard.readers.capture.packets import CUT_SHORT, ENCRYPTED, MALFORMED, NOT_IP, UNSUPPORTED_LINK
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import stir
from flowguard.runtime.words import be16, be32, be64, le16, le32, u8

IPV4, IPV6, ETHERNET = 0x0800, 0x86DD, 0x6558
PPP, PPPOE, MPLS, MPLS_MULTICAST = 0x880B, 0x8864, 0x8847, 0x8848
VLAN_TAGS = (0x8100, 0x88A8, 0x9100, 0x9200)
VN_TAG, BACKBONE_TAG, BRIDGE_PORT_TAG, CISCO_METADATA = 0x8926, 0x88E7, 0x893F, 0x8909
LLC = 1500  # up to here, the type field is the length of an 802.3 frame
ANY_IP, LOOPBACK, SLL, SLL2, NFLOG, PFLOG, PKTAP, PPI, RADIOTAP, WIFI = range(0x10000, 0x1000A)

# By their numbers in https://www.tcpdump.org/linktypes.html
LINK_TYPES = {
    0: LOOPBACK,
    1: ETHERNET,
    9: PPP,
    12: ANY_IP,
    14: ANY_IP,
    50: PPP,
    51: PPPOE,
    101: ANY_IP,
    104: PPP,
    105: WIFI,
    108: LOOPBACK,
    113: SLL,
    117: PFLOG,
    127: RADIOTAP,
    149: PKTAP,
    192: PPI,
    219: MPLS,
    228: ANY_IP,
    229: ANY_IP,
    239: NFLOG,
    258: PKTAP,
    276: SLL2,
}
_LAYERS = np.array([LINK_TYPES.get(link, UNSUPPORTED_LINK) for link in range(max(LINK_TYPES) + 1)])

_IP_FAMILIES = (2, 10, 23, 24, 28, 30)  # AF_INET, then AF_INET6 on each system
_PPP_IPV4, _PPP_IPV6, _PPP_MPLS, _PPP_ADDRESS, _CISCO_ADDRESS = 0x21, 0x57, 0x281, 0xFF03, 0x0F00
_SNAP, _LLC_IP = 0xAAAA, 0x0606
_NFLOG_PAYLOAD = 9
_VLAN_ID, _MAC_SIZE, _GROUP_BIT = 0x0FFF, 6, 1
_WIFI_DATA, _WIFI_QOS, _WIFI_BOTH_WAYS, _WIFI_PROTECTED, _WIFI_ORDER = 0x08, 0x80, 0x0300, 0x4000, 0x8000


@checked_part
def first_layer(link: int) -> int:
    return _LAYERS[link] if link < len(_LAYERS) else UNSUPPORTED_LINK


@checked_part
def _typed(frame: np.ndarray, type_at: int, end: int) -> tuple[int, int]:
    """A header of fixed size that holds an EtherType."""
    return (be16(frame, type_at) if end <= len(frame) else CUT_SHORT), end


@checked_part
def _llc(frame: np.ndarray, at: int) -> tuple[int, int]:
    if at + 8 <= len(frame):
        if be16(frame, at) == _SNAP and be16(frame, at + 3) == 0:  # other makers' types are not EtherTypes
            return be16(frame, at + 6), at + 8
        if be16(frame, at) == _LLC_IP:
            return ANY_IP, at + 3
    return NOT_IP, at


@checked_part
def _mpls(frame: np.ndarray, at: int) -> tuple[int, int]:
    if at + 5 > len(frame):
        return CUT_SHORT, at
    if not u8(frame, at + 2) & 1:  # not the last label
        return MPLS, at + 4
    version = u8(frame, at + 4) >> 4
    if version in (4, 6):
        return ANY_IP, at + 4
    return ETHERNET, at + (8 if version == 0 else 4)  # a pseudowire, after its control word if it has one


@checked_part
def _ppp(frame: np.ndarray, at: int) -> tuple[int, int]:
    """PPP, with or without HDLC framing, or Cisco's HDLC: captures mislabel one as another."""
    if at + 4 > len(frame):
        return CUT_SHORT, at
    if be16(frame, at) & 0x7FFF == _CISCO_ADDRESS:
        return be16(frame, at + 2), at + 4
    if be16(frame, at) == _PPP_ADDRESS:
        at += 2
    compressed = u8(frame, at) & 1
    protocol = u8(frame, at) if compressed else be16(frame, at)
    if protocol in (_PPP_IPV4, _PPP_IPV6):
        return ANY_IP, at + 2 - compressed
    return (MPLS if protocol == _PPP_MPLS else NOT_IP), at + 2


@checked_part
def _loopback(frame: np.ndarray, at: int) -> tuple[int, int]:
    if at + 4 > len(frame):
        return CUT_SHORT, at
    family = min(be32(frame, at), le32(frame, at))  # in the capturing machine's byte order
    return (ANY_IP if family in _IP_FAMILIES else NOT_IP), at + 4


@checked_part
def _nflog(frame: np.ndarray, at: int) -> tuple[int, int]:
    at += 4
    while at + 4 <= len(frame):
        big = u8(frame, at + 2) == 0  # attribute types are small, so they give the byte order away
        size = be16(frame, at) if big else le16(frame, at)
        if u8(frame, at + (3 if big else 2)) == _NFLOG_PAYLOAD:
            return ANY_IP, at + 4
        if size < 4:
            return MALFORMED, at
        at += (size + 3) & ~3
    return NOT_IP, at


@checked_part
def _capture_header(frame: np.ndarray, layer: int, at: int) -> tuple[int, int]:
    """The headers of stated length that a capturing system puts before the frame."""
    if at + 12 > len(frame):
        return CUT_SHORT, at
    if layer == PKTAP:
        return first_layer(le32(frame, at + 8)), at + le32(frame, at)
    if layer == PPI:
        return first_layer(le32(frame, at + 4)), at + le16(frame, at + 2)
    if layer == PFLOG:
        return ANY_IP, at + ((u8(frame, at) + 3) & ~3)
    return WIFI, at + le16(frame, at + 2)


@checked_part
def _wifi(frame: np.ndarray, at: int) -> tuple[int, int]:
    if at + 32 > len(frame) or u8(frame, at) & 0x4F != _WIFI_DATA:
        return NOT_IP, at
    control = le16(frame, at)
    body = at + (30 if control & _WIFI_BOTH_WAYS == _WIFI_BOTH_WAYS else 24)
    if control & _WIFI_QOS:
        aggregate = u8(frame, body) & 0x80
        body += (6 if control & _WIFI_ORDER else 2) + (14 if aggregate else 0)
    # Drivers pad the header, and leave the cipher's header in frames that they have decrypted.
    for start in range(body, min(body + 12, len(frame) - 7), 2):
        if be32(frame, start) == 0xAAAA0300:
            return LLC, start
    return (ENCRYPTED if control & _WIFI_PROTECTED else NOT_IP), at


@checked_part
def is_plain_wifi(frame: np.ndarray) -> bool:
    return _wifi(frame, 0)[0] == LLC


@checked_part
def link_mark(frame: np.ndarray, layer: int, at: int) -> int | np.int64:
    """What tells this link from others, and is alike in all that one sender sends over it."""
    if at + 20 > len(frame):
        return 0
    if layer == ETHERNET:
        # All groups count as one, or a service that says everything twice would look like a mirror port.
        target = _GROUP_BIT if u8(frame, at) & _GROUP_BIT else be32(frame, at) << 16 | be16(frame, at + 4)
        return np.int64(stir(stir(0, target), be16(frame, at + 6) << 32 | be32(frame, at + 8)))
    if layer in VLAN_TAGS:
        return be16(frame, at) & _VLAN_ID
    if layer == SLL:  # the direction, and the sender's address if there is one
        return be16(frame, at) << 32 | (be32(frame, at + 8) if be16(frame, at + 4) >= _MAC_SIZE else 0)
    if layer == SLL2:  # the direction and the interface
        return u8(frame, at + 10) << 32 | be32(frame, at + 4)
    if layer == WIFI:  # the receiver and the transmitter
        return np.int64(be64(frame, at + 4)) ^ be32(frame, at + 12) << 16
    return 0


@checked_part
def next_layer(frame: np.ndarray, layer: int, at: int) -> tuple[int, int]:
    if layer == ETHERNET:
        return _typed(frame, at + 12, at + 14)
    if layer in VLAN_TAGS:
        return _typed(frame, at + 2, at + 4)
    if layer == SLL:
        return _typed(frame, at + 14, at + 16)
    if layer == SLL2:
        return _typed(frame, at, at + 20)
    if layer == VN_TAG:
        return _typed(frame, at + 4, at + 6)
    if layer in (BRIDGE_PORT_TAG, CISCO_METADATA):
        return _typed(frame, at + 6, at + 8)
    if layer == BACKBONE_TAG:
        return ETHERNET, at + 4
    if layer <= LLC:
        return _llc(frame, at)
    if layer in (MPLS, MPLS_MULTICAST):
        return _mpls(frame, at)
    if layer == PPPOE:
        return PPP, at + 6
    if layer == PPP:
        return _ppp(frame, at)
    if layer == LOOPBACK:
        return _loopback(frame, at)
    if layer == NFLOG:
        return _nflog(frame, at)
    if layer == WIFI:
        return _wifi(frame, at)
    if layer in (PKTAP, PPI, PFLOG, RADIOTAP):
        return _capture_header(frame, layer, at)
    return NOT_IP, at
