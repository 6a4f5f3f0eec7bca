"""HTTP: the Host header of a request."""

from typing import Any

import numpy as np

from flowguard.protocols.declaration import OpeningParser, Protocol
from flowguard.protocols.hostname import HOSTNAME, keep_hostname
from flowguard.protocols.logs import SideLog
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.texts import Texts
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be32, u8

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


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    for number in range(len(opening.turns)):
        request = turn_bytes(opening, number)
        if len(request) < 4 or be32(request, 0) not in _METHOD_STARTS:
            continue
        for at in range(1, len(request) - 5):
            if u8(request, at - 1) != _NEWLINE:
                continue
            if u8(request, at) < _SPACE:  # the blank line before the body
                break
            if be32(request, at) | _LOWER_CASE == _HOST and u8(request, at + 4) == _COLON:
                start, end = _host_value(request, at + 5)
                keep_hostname(request, start, end, found, texts)
                break
        return True
    return False


HTTP = Protocol(
    "http",
    (HOSTNAME,),
    openings=OpeningParser(opening_kernel(_read)),
    logs=(SideLog("eve", "http", {"hostname": "http.hostname"}, needs="hostname"),),
)
