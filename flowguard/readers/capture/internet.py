"""IP and transport headers. An IP header changes the packet's record only once it is known to be sound."""

from typing import Any

import numpy as np

from flowguard.addresses import IPV4_MAPPED
from flowguard.protocols.ip import ICMP, ICMP_PARTNERS, ICMPV6, IPV4_HEADER, IPV6_HEADER, SCTP, TCP, UDP
from flowguard.readers.capture.packets import (
    CUT_SHORT,
    FIRST_FRAGMENT,
    FLAGS_KNOWN,
    LATER_FRAGMENT,
    MALFORMED,
    USED,
    WHOLE,
)
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import mix, stir
from flowguard.runtime.words import be16, be32, be64, u8

_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _NO_NEXT_HEADER, _DESTINATION = 0, 43, 44, 51, 59, 60
_EXTENSIONS = (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION)
_MORE_FRAGMENTS, _FRAGMENT_OFFSET = 0x2000, 0x1FFF
_TCP_FLAGS_AT = 13
_IDENTIFYING_BYTES = 16  # within any usual snap length, and short of TCP's checksum, which cards fill in late
_ICMP_PAIRS = np.array(
    [[ICMP_PARTNERS[icmp].get(kind, -1) for kind in range(256)] for icmp in (ICMP, ICMPV6)]
)


@checked_part
def _begin(frame: np.ndarray, at: int, size: int, packet: Any) -> None:
    if packet.datagram:  # the tunnel is fragmented, and its other fragments will count the rest
        packet.outer_datagram = packet.datagram
        packet.datagram = 0
    if packet.outer_datagram:
        size = min(size, max(packet.ip_at + packet.size - at, IPV4_HEADER))
    packet.depth += 1
    packet.fragment = WHOLE
    packet.size = size
    packet.ip_at = at
    packet.ip_end = min(at + size, len(frame))


@checked_part
def _mark_fragment(packet: Any, identity: int, offset: int, at: int) -> None:
    hosts = mix(mix(mix(packet.src_high, packet.src_low), packet.dst_high), packet.dst_low)
    packet.datagram = mix(hosts, identity) | np.uint64(1)
    packet.fragment = LATER_FRAGMENT if offset else FIRST_FRAGMENT
    packet.fragment_size = max(packet.ip_at + packet.size - at, 0) & 0xFFFF


@checked_part
def _transport(frame: np.ndarray, at: int, protocol: int, offset: int, packet: Any) -> None:
    """The header at `at`, of which a later fragment lacks the first `offset` bytes."""
    end = packet.ip_end
    packet.protocol = protocol
    packet.src_port = packet.dst_port = packet.sequence = 0
    packet.one_way = False
    packet.flags = 0 if protocol == TCP else FLAGS_KNOWN
    # Scanners split the TCP header over fragments to hide its flags.
    if protocol == TCP and offset <= _TCP_FLAGS_AT and at + _TCP_FLAGS_AT - offset < end:
        packet.flags = FLAGS_KNOWN | u8(frame, at + _TCP_FLAGS_AT - offset)
    if offset or at + 4 > end:
        at = end
    elif protocol in (TCP, UDP, SCTP):
        packet.src_port = be16(frame, at)
        packet.dst_port = be16(frame, at + 2)
        if protocol == TCP and at + 20 <= end:
            packet.sequence = be32(frame, at + 4)
            at += max(20, 4 * (u8(frame, at + 12) >> 4))
        else:
            at = at + 8 if protocol == UDP else end
    elif protocol in (ICMP, ICMPV6):
        pair = _ICMP_PAIRS[int(protocol == ICMPV6), u8(frame, at)]
        packet.src_port = u8(frame, at)
        packet.dst_port = pair if pair >= 0 else u8(frame, at + 1)
        packet.one_way = pair < 0
    packet.payload_at = min(at, end)


@checked_part
def _ipv4(frame: np.ndarray, at: int, packet: Any) -> tuple[int, int, int]:
    """Gives the transport header's place, its protocol, and the fragment offset; or a reason to skip."""
    if at + IPV4_HEADER > len(frame):
        return CUT_SHORT, 0, 0
    header, size = 4 * (u8(frame, at) & 0x0F), be16(frame, at + 2)
    if size == 0:  # segmentation is left to the network card
        size = packet.wire - at
    if header < IPV4_HEADER or size < header:
        return MALFORMED, 0, 0
    _begin(frame, at, size, packet)
    packet.src_high = packet.dst_high = 0
    packet.ip_id = be16(frame, at + 4)
    packet.src_low = IPV4_MAPPED | be32(frame, at + 12)
    packet.dst_low = IPV4_MAPPED | be32(frame, at + 16)
    protocol, bits = u8(frame, at + 9), be16(frame, at + 6)
    offset = 8 * (bits & _FRAGMENT_OFFSET)
    if offset or bits & _MORE_FRAGMENTS:
        _mark_fragment(packet, be16(frame, at + 4) << 8 | protocol, offset, at + header)
    return at + header, protocol, offset


@checked_part
def _ipv6(frame: np.ndarray, at: int, packet: Any) -> tuple[int, int, int]:
    if at + IPV6_HEADER > len(frame):
        return CUT_SHORT, 0, 0
    size, protocol = IPV6_HEADER + be16(frame, at + 4), u8(frame, at + 6)
    if size == IPV6_HEADER and protocol != _NO_NEXT_HEADER:  # offloaded, or a jumbogram
        size = packet.wire - at
    _begin(frame, at, size, packet)
    packet.ip_id = 0
    packet.src_high, packet.src_low = be64(frame, at + 8), be64(frame, at + 16)
    packet.dst_high, packet.dst_low = be64(frame, at + 24), be64(frame, at + 32)
    at += IPV6_HEADER
    offset = 0
    while protocol in _EXTENSIONS and offset == 0 and at + 8 <= packet.ip_end:
        length = 8 + (4 if protocol == _AUTHENTICATION else 8) * u8(frame, at + 1)
        if protocol == _FRAGMENT:
            length, offset = 8, be16(frame, at + 2) & ~7
            if offset or u8(frame, at + 3) & 1:
                _mark_fragment(packet, be32(frame, at + 4), offset, at + length)
        protocol = u8(frame, at)
        at += length
    return at, protocol, offset


@checked_part
def _identity(frame: np.ndarray, at: int, offset: int, packet: Any) -> np.uint64:
    """Leaves out what routers change: the hop limit, the traffic class and IP's checksum."""
    early = late = np.uint64(0)
    if at + _IDENTIFYING_BYTES <= packet.ip_end:
        early, late = np.uint64(be64(frame, at)), np.uint64(be64(frame, at + 8))
    else:
        for place in range(at, packet.ip_end):
            early = stir(early, u8(frame, place))
    header = packet.size << 40 | offset << 24 | np.int64(packet.ip_id) << 8 | np.int64(packet.protocol)
    source = stir(stir(packet.src_high, early), packet.src_low)
    target = stir(stir(packet.dst_high, late), packet.dst_low)
    return stir(stir(source, header), target + packet.datagram)


@checked_part
def decode_ip(frame: np.ndarray, at: int, packet: Any) -> int:
    """Fill the record from the IP packet at `at`. Gives USED, or the reason why there is none."""
    if at >= len(frame):
        return CUT_SHORT
    version = u8(frame, at) >> 4
    if version not in (4, 6):
        return MALFORMED
    at, protocol, offset = _ipv4(frame, at, packet) if version == 4 else _ipv6(frame, at, packet)
    if at < 0:
        return at
    _transport(frame, at, protocol, offset, packet)
    packet.transport_at = min(at, packet.ip_end)
    packet.identity = _identity(frame, at, offset, packet)
    return USED
