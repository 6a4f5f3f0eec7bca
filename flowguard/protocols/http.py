"""HTTP: the Host header of a request."""

from typing import Any

import numpy as np

from flowguard.protocols.declaration import Protocol
from flowguard.protocols.hostname import HOSTNAME, keep_hostname, may_name_host
from flowguard.protocols.logs import SideLog
from flowguard.protocols.texts import Texts
from flowguard.protocols.tls import HANDSHAKE_RECORD
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, be32, u8

_METHODS = (b"GET ", b"POST", b"HEAD", b"PUT ", b"DELETE", b"OPTIONS", b"CONNECT", b"PATCH", b"PROPFIND")
_METHOD_STARTS = tuple(int.from_bytes(method[:4]) for method in _METHODS)
_HOST, _LOWER_CASE = int.from_bytes(b"host"), 0x20202020
_NEWLINE, _SPACE, _COLON, _OPEN_BRACKET, _CLOSE_BRACKET = b"\n :[]"


@checked_part
def _host_value(payload: np.ndarray, start: int) -> tuple[int, int]:
    """The host without its port, or without the brackets of an IPv6 address."""
    while start < len(payload) and u8(payload, start) == _SPACE:
        start += 1
    bracketed = start < len(payload) and u8(payload, start) == _OPEN_BRACKET
    closer = _CLOSE_BRACKET if bracketed else _COLON
    for end in range(start, len(payload)):
        if u8(payload, end) <= _SPACE or u8(payload, end) == closer:
            return start + bracketed, end
    return 0, 0


@checked_part
def _parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts) -> bool:
    """A long URL pushes the header into the next segment, so the flow remembers an unfinished request."""
    if not may_name_host(payload, packet, flow):
        return False
    goes_on = flow.in_request and be16(payload, 0) != HANDSHAKE_RECORD
    if not goes_on and be32(payload, 0) not in _METHOD_STARTS:
        return False
    flow.in_request = True
    for at in range(1, len(payload)):
        if u8(payload, at - 1) != _NEWLINE:
            continue
        if u8(payload, at) < _SPACE:  # the blank line before the body
            flow.in_request = False
            break
        if (
            at + 5 < len(payload)
            and be32(payload, at) | _LOWER_CASE == _HOST
            and u8(payload, at + 4) == _COLON
        ):
            start, end = _host_value(payload, at + 5)
            keep_hostname(payload, start, end, flow, texts)
            break
    return True


HTTP = Protocol(
    "http",
    (HOSTNAME,),
    _parse,
    state=(("in_request", np.bool_),),
    logs=(SideLog("eve", "http", {"hostname": "http.hostname"}, needs="hostname"),),
)
