"""Telling binary flow records by their first bytes, in a file or in a capture's datagrams."""

import struct

import numpy as np

from flowguard.protocols.ip import UDP, UDP_HEADER
from flowguard.readers.capture.packets import DUPLICATE, LATER_FRAGMENT, USED
from flowguard.runtime.compiling import brief_kernel, checked_part
from flowguard.runtime.words import be16, be32

KINDS = 5
OTHER, V5, V9, IPFIX, SFLOW = range(KINDS)
FORMATS = {V5: "netflow-v5", V9: "netflow-v9", IPFIX: "ipfix", SFLOW: "sflow"}

V5_HEADER, V5_RECORD, V9_HEADER, IPFIX_HEADER, SET_HEADER = 24, 48, 20, 16, 4
V9_TEMPLATES, V9_OPTIONS, IPFIX_TEMPLATES, IPFIX_OPTIONS, FIRST_DATA_SET = 0, 1, 2, 3, 256
_SFLOW_HEADER = 28


def is_nfcapd(head: bytes) -> bool:
    return head[:4] in (b"\x0c\xa5\1\0", b"\x0c\xa5\2\0", b"\x0c\xa5\3\0")


def is_ipfix_file(head: bytes) -> bool:
    if len(head) < IPFIX_HEADER + SET_HEADER:
        return False
    version, size, number, length = struct.unpack_from(">HH12xHH", head)
    return bool(version == 10 and _is_first_set(number, length, IPFIX_TEMPLATES, size - IPFIX_HEADER))


def is_binary_export(head: bytes) -> bool:
    return is_nfcapd(head) or is_ipfix_file(head)


@checked_part
def _is_first_set(number: int, length: int, templates: int, room: int) -> bool:
    return (number >= FIRST_DATA_SET or templates <= number <= templates + 1) and SET_HEADER <= length <= room


@checked_part
def _kind(payload: np.ndarray, size: int) -> int:
    """`size` is the whole payload's, of which the snap length or fragmenting may have left less."""
    if len(payload) < 8:
        return OTHER
    version, count = be16(payload, 0), be16(payload, 2)
    if version > 10:
        return OTHER
    if version == 5 and count and size == V5_HEADER + count * V5_RECORD:
        return V5
    if version == 0 and count == 5 and 1 <= be32(payload, 4) <= 2 and size >= _SFLOW_HEADER:
        return SFLOW
    if version == 10 and count == size and size >= IPFIX_HEADER:
        if len(payload) < IPFIX_HEADER + SET_HEADER:
            return IPFIX
        number, length = be16(payload, IPFIX_HEADER), be16(payload, IPFIX_HEADER + 2)
        return IPFIX if _is_first_set(number, length, IPFIX_TEMPLATES, size - IPFIX_HEADER) else OTHER
    # Version 9 states no length, and exporters count its records in different ways.
    if version == 9 and count * SET_HEADER <= size and len(payload) >= V9_HEADER + SET_HEADER:
        number, length = be16(payload, V9_HEADER), be16(payload, V9_HEADER + 2)
        return V9 if _is_first_set(number, length, V9_TEMPLATES, size - V9_HEADER) else OTHER
    return OTHER


@brief_kernel
def spot_datagrams(data: np.ndarray, packets: np.ndarray, kinds: np.ndarray, counts: np.ndarray) -> None:
    """Give each packet its kind, and count the kinds by input. A later fragment is not counted."""
    for number in range(len(packets)):
        packet = packets[number]
        kinds[number] = OTHER
        if (packet.status != USED and packet.status != DUPLICATE) or packet.fragment == LATER_FRAGMENT:
            continue
        if packet.protocol == UDP and packet.payload_at == packet.transport_at + UDP_HEADER:
            size = be16(data, packet.at + packet.transport_at + 4) - UDP_HEADER
            kinds[number] = _kind(data[packet.at + packet.payload_at : packet.at + packet.ip_end], size)
        counts[packet.input, kinds[number]] += 1
