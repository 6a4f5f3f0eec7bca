"""DHCP for IPv4 (RFC 2131): a machine's name, and the address that it is leased."""

from typing import Any

import numpy as np

from flowguard.addresses import IPV4_MAPPED
from flowguard.protocols.announcements import DAY, FOREVER, SECOND, Outbox, announce, packet_time
from flowguard.protocols.declaration import PacketParser, Protocol
from flowguard.protocols.dhcp_logs import CLIENT_PORT, LOGS
from flowguard.protocols.hardware import (
    MAC_SIZE,
    announce_holder,
    announce_lease,
    expect_new_address,
    machine_key,
)
from flowguard.protocols.hosts import DHCP_NAME
from flowguard.protocols.ip import UDP
from flowguard.protocols.logins import COMPUTER, MAX_COMPUTER
from flowguard.protocols.texts import Texts, append_text
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, be32, u8

_SERVER_PORT = 67
_OWN_ADDRESS_AT, _GIVEN_ADDRESS_AT, _MAC_AT, _COOKIE_AT, _OPTIONS_AT = 12, 16, 28, 236, 240
_COOKIE, _FROM_CLIENT, _ETHERNET = 0x63825363, 1, 0x0106  # the last is a type of address, and its size
_PAD, _HOST_NAME, _LEASE_TIME, _MESSAGE_TYPE, _FULL_NAME, _END = 0, 12, 51, 53, 81, 255
_ACK = 5
_FULL_NAME_FIELDS, _IN_LABELS = 3, 4  # RFC 4702: the bytes before the name, and a flag in the first
_DOT = ord(".")


@checked_part
def _option(message: np.ndarray, wanted: int) -> tuple[int, int]:
    """Where its value starts and ends: nowhere, unless the packet holds it whole."""
    at = _OPTIONS_AT
    while at + 2 <= len(message) and u8(message, at) != _END:
        code = u8(message, at)
        end = at + 1 if code == _PAD else at + 2 + u8(message, at + 1)
        if code == wanted and end <= len(message):
            return at + 2, end
        at = end
    return 0, 0


@checked_part
def _stated_name(message: np.ndarray, texts: Texts) -> int:
    """The host name, or else the first label of the full name."""
    start, end = _option(message, _HOST_NAME)
    closer = 0  # some clients end the name with a zero
    if start == end:
        start, end = _option(message, _FULL_NAME)
        if end - start <= _FULL_NAME_FIELDS:
            return 0
        in_labels, start, closer = u8(message, start) & _IN_LABELS, start + _FULL_NAME_FIELDS, _DOT
        if in_labels:
            start, end = start + 1, min(start + 1 + u8(message, start), end)
    stop = start
    while stop < end and u8(message, stop) not in (0, closer):
        stop += 1
    return append_text(texts, 0, message[start:stop]) if stop - start <= MAX_COMPUTER else 0


@checked_part
def _read_message(message: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> None:
    time, mac = packet_time(packet), np.int64(be16(message, _MAC_AT)) << 32 | be32(message, _MAC_AT + 2)
    if u8(message, 0) == _FROM_CLIENT:
        name = _stated_name(message, texts)
        announce(outbox, DHCP_NAME, machine_key(mac), time, FOREVER, name)
        if not flow.computer and packet.src_port == CLIENT_PORT:  # a relay speaks for others
            flow.computer = name
        if be32(message, _OWN_ADDRESS_AT):
            announce_holder(0, IPV4_MAPPED | be32(message, _OWN_ADDRESS_AT), mac, time, texts, outbox)
        else:  # the reply is often sent to the client alone, and not captured
            expect_new_address(mac, outbox)
        return
    start, end = _option(message, _MESSAGE_TYPE)
    if start < end and u8(message, start) == _ACK and be32(message, _GIVEN_ADDRESS_AT):
        start, end = _option(message, _LEASE_TIME)
        until = time + (be32(message, start) * SECOND if end - start == 4 else DAY)
        announce_lease(IPV4_MAPPED | be32(message, _GIVEN_ADDRESS_AT), mac, time, until, texts, outbox)


@checked_part
def _parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> bool:
    if packet.protocol != UDP or _SERVER_PORT not in (packet.src_port, packet.dst_port):
        return False
    if len(payload) < _OPTIONS_AT or be32(payload, _COOKIE_AT) != _COOKIE:
        return False
    flow.is_dhcp = True
    if be16(payload, 1) == _ETHERNET and (be16(payload, _MAC_AT) or be32(payload, _MAC_AT + 2)):
        _read_message(payload, packet, flow, texts, outbox)
    return True


DHCP = Protocol(
    "dhcp",
    (COMPUTER,),
    packets=PacketParser(_parse, (COMPUTER,), announced_bytes=MAX_COMPUTER + 2 * MAC_SIZE),
    logs=LOGS,
)
