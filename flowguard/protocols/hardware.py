"""Which machine holds an address, from the frames that it sends and the leases that it is given."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import IPV4_MAPPED, PRIVATE_NETWORKS
from flowguard.protocols.announcements import (
    DAY,
    FORESIGHT,
    FOREVER,
    Announcements,
    Outbox,
    address_key,
    announce,
    announcement_kind,
    is_news,
    note_of,
    packet_time,
)
from flowguard.protocols.nulls import first_known
from flowguard.protocols.texts import HEX_DIGITS, Texts, append_byte
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import placed, text_keys
from flowguard.runtime.words import u8

MAC_SIZE = len("00:00:00:00:00:00")

# Under `address_key(high, low, 0)`. A new holder of the address withdraws the names.
HOLDER = announcement_kind("hardware address")
LEASE = announcement_kind("hardware address in a lease")
NETBIOS_NAME = announcement_kind("NetBIOS name")
MULTICAST_NAME = announcement_kind("multicast DNS name")
# Under `machine_key`: it sent from several IPv4 addresses, so it may be a router that hides its hop.
FORWARDER = announcement_kind("forwarder")

_PRIVATE_RANGES = np.array(
    [
        [IPV4_MAPPED | int(network[end]) for end in (0, -1)]
        for network in PRIVATE_NETWORKS
        if network.version == 4
    ]
)
_SELF_ASSIGNED = IPV4_MAPPED >> 16 | 0xA9FE  # 169.254.0.0/16
_LINK_GROUPS, _BROADCAST = IPV4_MAPPED >> 8 | 0xE00000, IPV4_MAPPED | 0xFFFFFFFF  # 224.0.0.0/24
_IPV6_LINK, _IPV6_LINK_GROUPS = 0xFE80, 0xFF02
_IPV4_TTL_AT = 8
_SEVERAL = -1
_COLON = ord(":")


@checked_part
def is_ipv4(high: Any, low: Any) -> Any:
    """Takes arrays too."""
    return (high == 0) & (np.int64(low) >> 32 == IPV4_MAPPED >> 32)


@checked_part
def is_private(high: int, low: int) -> bool:
    """Of IPv4 alone."""
    inside = False
    for row in range(len(_PRIVATE_RANGES)):
        inside |= _PRIVATE_RANGES[row, 0] <= low <= _PRIVATE_RANGES[row, 1]
    return inside and high == 0


@checked_part
def _character(mac: int, place: int) -> int:
    octet, part = place // 3, place % 3
    return _COLON if part == 2 else u8(HEX_DIGITS, mac >> 44 - 8 * octet - 4 * part & 15)


@checked_part
def append_mac(texts: Texts, mac: int) -> int:
    text = 0
    for place in range(MAC_SIZE):
        text = append_byte(texts, text, _character(mac, place))
    return text


@checked_part
def machine_key(mac: int) -> Any:
    """What `text_keys` gives for the hardware address as it is spelled."""
    key = np.uint64(0)
    for place in range(MAC_SIZE):
        key += placed(place, _character(mac, place))
    return key


@checked_part
def holder_key(high: Any, low: Any, outbox: Outbox) -> Any:
    """The `machine_key` of the address's latest holder, or 0."""
    mac = note_of(outbox, HOLDER, address_key(high, low, 0)).value
    return machine_key(mac) if mac else np.uint64(0)


@checked_part
def announce_holder(high: int, low: int, mac: int, time: int, texts: Texts, outbox: Outbox) -> None:
    key = address_key(high, low, 0)
    note = note_of(outbox, HOLDER, key)
    takes_over = note.value != 0 and note.value != mac
    if is_news(note, mac, time):
        text = append_mac(texts, mac)
        announce(outbox, HOLDER, key, time, time + DAY, text)
        if takes_over:
            for kind in (NETBIOS_NAME, MULTICAST_NAME):
                announce(outbox, kind, key, time, time - 1, text)


@checked_part
def expect_new_address(mac: int, outbox: Outbox) -> None:
    """A machine that moves to another address by DHCP does not become a router."""
    sender = note_of(outbox, FORWARDER, mac)
    if sender.value != _SEVERAL:
        sender.value = 0


@checked_part
def announce_lease(low: int, mac: int, time: int, until: int, texts: Texts, outbox: Outbox) -> None:
    announce(outbox, LEASE, address_key(0, low, 0), time, until, append_mac(texts, mac))
    announce_holder(0, low, mac, time, texts, outbox)
    expect_new_address(mac, outbox)


@checked_part
def _is_near_its_sender(frame: np.ndarray, packet: Any) -> bool:
    """Whether the addresses suggest that no router has passed the packet on. Its hop limit is not enough."""
    src_high, dst_high = np.int64(packet.src_high), np.int64(packet.dst_high)
    src, dst = np.int64(packet.src_low), np.int64(packet.dst_low)
    if not is_ipv4(src_high, src):
        return src_high == dst_high or dst_high >> 48 & 0xFFFF in (_IPV6_LINK, _IPV6_LINK_GROUPS)
    if dst >> 8 in (src >> 8, _LINK_GROUPS) or dst == _BROADCAST:
        return True
    is_last_hop = u8(frame, packet.ip_at + _IPV4_TTL_AT) == 1  # as a traceroute arrives from anywhere
    return is_private(src_high, src) and not is_private(dst_high, dst) and not is_last_hop


@checked_part
def note_sender(frame: np.ndarray, packet: Any, texts: Texts, outbox: Outbox) -> None:
    """For the first packet from each side of a flow, if it has a `sender_mac`."""
    high, low, mac = np.int64(packet.src_high), np.int64(packet.src_low), packet.sender_mac
    if high == 0 and low in (0, IPV4_MAPPED):  # it has no address yet
        return
    time, sender = packet_time(packet), note_of(outbox, FORWARDER, mac)
    if is_ipv4(high, low) and low >> 16 != _SELF_ASSIGNED and sender.value not in (low, _SEVERAL):
        if sender.value:
            announce(outbox, FORWARDER, machine_key(mac), time, FOREVER, append_mac(texts, mac))
        sender.value = _SEVERAL if sender.value else low
    if sender.value != _SEVERAL and _is_near_its_sender(frame, packet):
        announce_holder(high, low, mac, time, texts, outbox)


def hardware_addresses(keys: np.ndarray, times: np.ndarray, announcements: Announcements) -> pa.Array:
    """Of the addresses with these keys."""
    holders = announcements.find(HOLDER, keys, times, FORESIGHT)
    if FORWARDER in announcements and holders.null_count < len(holders):
        forwards = announcements.find(FORWARDER, text_keys(holders), times, FORESIGHT).is_valid()
        holders = pc.if_else(forwards, None, holders)
    return first_known(announcements.find(LEASE, keys, times), holders)
