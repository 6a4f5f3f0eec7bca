"""From a frame to its innermost IP packet."""

from typing import Any

import numpy as np

from flowguard.readers.capture.internet import decode_ip
from flowguard.readers.capture.links import (
    ANY_IP,
    ETHERNET,
    IPV4,
    IPV6,
    WIFI,
    first_layer,
    is_plain_wifi,
    link_mark,
    next_layer,
)
from flowguard.readers.capture.packets import (
    ENCRYPTED,
    LATER_FRAGMENT,
    NANOSECONDS,
    PACKET,
    STATUSES,
    TOO_DEEP,
    USED,
)
from flowguard.readers.capture.segments import TURN_BYTES, is_naming
from flowguard.readers.capture.tunnels import open_tunnel
from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.hashing import stir
from flowguard.runtime.words import be64, u8

MAX_TUNNELS = 8
MAX_HEADERS = 64  # link headers, tags, labels and IP headers in one frame

_INITIAL_HOP_LIMITS = (1, 32, 64, 128, 255)  # as systems send packets; a router takes one off
_MAC_MASK = (1 << 48) - 1
_FRAGMENT_SLOTS = 1 << 14
_FRAGMENT_LIFE = 60 * NANOSECONDS


class Decoder:
    """Remembers recent first fragments, since only they show which flow a datagram belongs to."""

    def __init__(self) -> None:
        self._first_fragments = np.zeros(_FRAGMENT_SLOTS, PACKET)
        self.period = np.zeros(2, np.int64)  # the earliest and the latest time in the last block

    def decode(self, data: np.ndarray, packets: np.ndarray, source: int) -> np.ndarray:
        """Complete the packets' records. Gives the count of each status, at the index `-status`."""
        counts = np.zeros(STATUSES, np.int64)
        _decode_block(data, packets, source, self._first_fragments, counts, self.period)
        return counts


@checked_part
def _is_unrouted(frame: np.ndarray, ip_at: int) -> bool:
    return u8(frame, ip_at + (8 if u8(frame, ip_at) >> 4 == 4 else 7)) in _INITIAL_HOP_LIMITS


@checked_part
def _content(frame: np.ndarray, packet: Any) -> np.uint64:
    """Every question is read, so one must not pass for a copy of another whose first bytes it imitates."""
    end = min(packet.ip_at + packet.size, packet.payload_at + TURN_BYTES)
    if not is_naming(packet) or (end > packet.ip_end and packet.captured < packet.wire):
        return np.uint64(0)
    hashed, at, end = np.uint64(0), np.int64(packet.payload_at), min(end, packet.ip_end)
    while at + 8 <= end:  # the terms of a sum do not wait for each other
        hashed, at = hashed + stir(stir(0, end - at), be64(frame, at)), at + 8
    while at < end:
        hashed, at = hashed + stir(stir(0, end - at), u8(frame, at)), at + 1
    return hashed | np.uint64(1)


@checked_part
def _decode_frame(frame: np.ndarray, packet: Any) -> int:
    layer = first_layer(np.int64(packet.link))
    status = _decode_layers(frame, layer, packet)
    if status != USED and layer == ETHERNET and is_plain_wifi(frame):  # Windows' pktmon mislabels these
        return _decode_layers(frame, WIFI, packet)
    return status


@checked_part
def _decode_layers(frame: np.ndarray, layer: int, packet: Any) -> int:
    packet.depth = packet.datagram = packet.outer_datagram = 0
    at = 0
    source_mac = np.int64(0)
    place = stir(np.int64(packet.place) << 16, packet.link)
    for _ in range(MAX_HEADERS):
        if layer < 0:  # a tunnel with no IP inside is itself the flow
            return USED if packet.depth and layer != ENCRYPTED else layer
        if layer in (IPV4, IPV6, ANY_IP):
            layer = decode_ip(frame, at, packet)
            if packet.depth > MAX_TUNNELS + 1:
                break
            if layer == USED:
                packet.unrouted = _is_unrouted(frame, at)
                packet.sender_mac, source_mac = source_mac * packet.unrouted, np.int64(0)
                packet.place = place
                layer, at = open_tunnel(frame, packet)
                if layer >= 0:
                    place = stir(stir(place, packet.src_low), packet.dst_low)
        else:
            place = stir(place, link_mark(frame, layer, at))
            if layer == ETHERNET and at + 12 <= len(frame):
                source_mac = np.int64(be64(frame, at + 4)) & _MAC_MASK
            layer, at = next_layer(frame, layer, at)
    return TOO_DEEP


@checked_part
def _slot(datagram: np.uint64) -> np.int64:
    return np.int64(datagram >> np.uint64(32)) % _FRAGMENT_SLOTS


@checked_part
def copy_key(source: Any, target: Any) -> None:
    target.src_high, target.src_low, target.src_port = source.src_high, source.src_low, source.src_port
    target.dst_high, target.dst_low, target.dst_port = source.dst_high, source.dst_low, source.dst_port
    target.protocol, target.one_way = source.protocol, source.one_way


@checked_part
def _remember(packet: Any, datagram: np.uint64, first_fragments: np.ndarray) -> None:
    first = first_fragments[_slot(datagram)]
    copy_key(packet, first)
    first.datagram, first.outer_datagram, first.time = datagram, packet.outer_datagram, packet.time


@checked_part
def _adopt(packet: Any, first_fragments: np.ndarray) -> bool:
    """Give a later fragment its first fragment's flow, if that was seen."""
    first = first_fragments[_slot(packet.datagram)]
    if first.datagram != packet.datagram or abs(packet.time - first.time) > _FRAGMENT_LIFE:
        return False
    copy_key(first, packet)
    if first.outer_datagram == packet.datagram:  # the IP header here is the tunnel's
        packet.size = packet.fragment_size
    packet.datagram = 0
    return True


@checked_kernel
def _decode_block(
    data: np.ndarray,
    packets: np.ndarray,
    source: int,
    first_fragments: np.ndarray,
    counts: np.ndarray,
    period: np.ndarray,
) -> None:
    orphans = False
    period[0] = period[1] = packets[0].time if len(packets) else 0
    for packet in packets:
        period[0], period[1] = min(period[0], packet.time), max(period[1], packet.time)
        packet.input = source
        frame = data[packet.at : packet.at + packet.captured]
        if packet.status == USED:
            packet.status = _decode_frame(frame, packet)
        counts[-packet.status] += 1
        if packet.status != USED:
            continue
        packet.content = _content(frame, packet)
        if packet.fragment == LATER_FRAGMENT:
            orphans |= not _adopt(packet, first_fragments)
        elif packet.datagram:
            _remember(packet, packet.datagram, first_fragments)
        if packet.outer_datagram:
            _remember(packet, packet.outer_datagram, first_fragments)
    if orphans:  # some systems send the first fragment last
        for packet in packets:
            if packet.status == USED and packet.fragment == LATER_FRAGMENT and packet.datagram:
                _adopt(packet, first_fragments)
