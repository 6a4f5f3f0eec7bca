"""TLS: the server name in the client's hello."""

from typing import Any

import numpy as np

from flowguard.protocols.declaration import OpeningParser, Protocol
from flowguard.protocols.hostname import HOSTNAME, keep_hostname
from flowguard.protocols.logs import SideLog
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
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
def _after_commands(data: np.ndarray) -> int:
    """Where only one direction was captured, STARTTLS or CONNECT and the hello are one turn."""
    for at in range(len(data)):
        if u8(data, at) not in (10, 13) and not 32 <= u8(data, at) < 127:
            return at
    return 0


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    for number in range(len(opening.turns)):
        hello = turn_bytes(opening, number)
        hello = hello[_after_commands(hello) :]
        at = _hello_extensions(hello)
        if at < 0:
            continue
        while at + 9 <= len(hello):
            size = be16(hello, at + 2)
            if be16(hello, at) == _SERVER_NAME and size == be16(hello, at + 7) + 5:
                keep_hostname(hello, at + 9, at + 4 + size, found, texts)
                break
            at += 4 + size
        return True
    return False


TLS = Protocol(
    "tls",
    (HOSTNAME,),
    openings=OpeningParser(opening_kernel(_read)),
    logs=(SideLog("eve", "tls", {"hostname": "tls.sni"}, needs="hostname"),),
)
