"""NetBIOS over UDP (RFC 1002): the name that a host registers, or sends its datagrams from."""

from typing import Any

import numpy as np

from flowguard.protocols.announcements import Outbox
from flowguard.protocols.declaration import PacketParser, Protocol
from flowguard.protocols.dns_format import HEADER, QUESTION_TAIL, RECORD_TAIL, name_end
from flowguard.protocols.hardware import NETBIOS_NAME
from flowguard.protocols.hosts import announce_name
from flowguard.protocols.ip import UDP
from flowguard.protocols.logs import Service
from flowguard.protocols.texts import Texts, append_printable
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, be32, u8

_NAME_PORT, _DATAGRAM_PORT = 137, 138
_NAME_SIZE, _ENCODED_SIZE = 15, 32  # a 16th byte tells the service; each byte is sent as two letters
_HOST_SERVICES = (0x00, 0x20)  # workstation and file server. Others name users, domains and roles.
_CLAIMS = (5, 8, 9, 15)  # requests that register or refresh a name
_GROUP = 0x8000
_SENDER_AT, _SOURCE_NAME_AT, _DATAGRAM_TYPES = 4, 14, (0x10, 0x11, 0x12)
_LETTER_A, _SPACE = b"A "


@checked_part
def _has_name(payload: np.ndarray, at: int) -> bool:
    if at + _ENCODED_SIZE >= len(payload) or u8(payload, at) != _ENCODED_SIZE:
        return False
    halves = 0
    for place in range(at + 1, at + 1 + _ENCODED_SIZE):
        halves |= u8(payload, place) - _LETTER_A
    return 0 <= halves < 16


@checked_part
def _decoded(payload: np.ndarray, at: int, place: int) -> int:
    return u8(payload, at + 1 + 2 * place) - _LETTER_A << 4 | u8(payload, at + 2 + 2 * place) - _LETTER_A


@checked_part
def _claimant_at(payload: np.ndarray) -> int:
    """Where the address stands for which a name service message claims a name that is no group's; or -1."""
    data = name_end(payload, name_end(payload, HEADER) + QUESTION_TAIL) + RECORD_TAIL
    claims = be16(payload, 2) >> 11 in _CLAIMS and data + 6 <= len(payload)
    return data + 2 if claims and not be16(payload, data) & _GROUP else -1


@checked_part
def _announce(payload: np.ndarray, at: int, packet: Any, texts: Texts, outbox: Outbox) -> None:
    size, name = _NAME_SIZE, 0
    while size and _decoded(payload, at, size - 1) in (0, _SPACE):
        size -= 1
    for place in range(size):
        name = append_printable(texts, name, _decoded(payload, at, place))
    announce_name(NETBIOS_NAME, name, packet, outbox)


@checked_part
def _parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> bool:
    if packet.protocol != UDP:
        return False
    ports = (packet.src_port, packet.dst_port)
    if _NAME_PORT in ports and _has_name(payload, HEADER):
        name_at, address_at = HEADER, _claimant_at(payload)
    elif (
        _DATAGRAM_PORT in ports and _has_name(payload, _SOURCE_NAME_AT) and u8(payload, 0) in _DATAGRAM_TYPES
    ):
        name_at, address_at = _SOURCE_NAME_AT, _SENDER_AT
    else:
        return False
    flow.is_netbios = True
    # A proxy or an address translator passes on the names of others.
    is_own = address_at >= 0 and be32(payload, address_at) == np.int64(packet.src_low) & 0xFFFFFFFF
    if is_own and _decoded(payload, name_at, _NAME_SIZE) in _HOST_SERVICES:
        _announce(payload, name_at, packet, texts, outbox)
    return True


NETBIOS = Protocol(
    "netbios",
    (),
    packets=PacketParser(_parse, announced_bytes=_NAME_SIZE),
    services=(Service("netbios", "dns", port=_NAME_PORT),),
)
