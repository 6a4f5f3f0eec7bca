"""TLS: the server name in the client's hello."""

from typing import Any

import numpy as np

from flowguard.protocols.declaration import Protocol
from flowguard.protocols.hostname import HOSTNAME, keep_hostname, may_name_host
from flowguard.protocols.logs import SideLog
from flowguard.protocols.texts import Texts
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, u8

HANDSHAKE_RECORD = 0x1603  # a record's type, and the first byte of its version

_CLIENT_HELLO, _SERVER_NAME = 1, 0


@checked_part
def _hello_extensions(payload: np.ndarray) -> int:
    """Where the extensions of a ClientHello start, or -1."""
    at = 43  # the record and handshake headers, the version and the random bytes
    if len(payload) <= at or be16(payload, 0) != HANDSHAKE_RECORD or u8(payload, 5) != _CLIENT_HELLO:
        return -1
    at += 1 + u8(payload, at)  # session
    if at + 2 > len(payload):
        return -1
    at += 2 + be16(payload, at)  # ciphers
    return at + 1 + u8(payload, at) + 2 if at < len(payload) else -1  # compression, then a length


@checked_part
def _parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts) -> bool:
    """A hello with post-quantum keys spans segments, so the flow keeps the place of its next extension."""
    if not may_name_host(payload, packet, flow):
        return False
    at, sequence = _hello_extensions(payload), np.int64(packet.sequence)
    if at < 0:
        if not flow.is_tls:
            return False
        at = (np.int64(flow.next_extension) - sequence) & 0xFFFFFFFF
    while at + 9 <= len(payload):
        size = be16(payload, at + 2)
        if be16(payload, at) == _SERVER_NAME and size == be16(payload, at + 7) + 5:
            keep_hostname(payload, at + 9, at + 4 + size, flow, texts)
            return True
        at += 4 + size
    flow.is_tls, flow.next_extension = True, (sequence + at) & 0xFFFFFFFF
    return True


TLS = Protocol(
    "tls",
    (HOSTNAME,),
    _parse,
    state=(("next_extension", np.uint32),),
    logs=(SideLog("eve", "tls", {"hostname": "tls.sni"}, needs="hostname"),),
)
