"""Names in payloads: DNS questions, the TLS server name and the HTTP Host header."""

from typing import Any

import numpy as np

from flowguard.protocols.dns import DNS_NAME_PREFIX
from flowguard.protocols.ip import TCP
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, be32, u8

DNS_PORTS = (53, 5353, 5355)  # with multicast DNS and LLMNR, which share its format
MAX_NAME = 255
MAX_NAME_TEXT = 4 * MAX_NAME  # every byte escaped

_DNS_HEADER, _DNS_RESPONSE, _DNS_LAST_OPCODE, _MAX_QUESTIONS, _MAX_LABEL = 12, 0x8000, 6, 64, 63
_TLS_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 0x1603, 1, 0
_HTTP_METHODS = tuple(
    int.from_bytes(method[:4])
    for method in (
        b"GET ",
        b"POST",
        b"HEAD",
        b"PUT ",
        b"DELETE",
        b"OPTIONS",
        b"CONNECT",
        b"PATCH",
        b"PROPFIND",
    )
)
_FNV_PRIME = 0x01000193
_HOST, _LOWER_CASE = int.from_bytes(b"host"), 0x20202020
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_NEWLINE, _SPACE, _DOT, _COLON, _BACKSLASH, _OPEN_BRACKET, _CLOSE_BRACKET, _DELETE, _X = b"\n .:\\[]\x7fx"
_UPPER_A, _UPPER_Z = b"AZ"


@checked_part
def _lower(byte: int) -> int:
    return byte | 0x20 if _UPPER_A <= byte <= _UPPER_Z else byte


@checked_part
def _append(name: np.ndarray, size: int, payload: np.ndarray, start: int, end: int) -> int:
    """Add bytes to a name as lower-case printable ASCII, any other as \\xNN. Gives the new size."""
    for at in range(start, end):
        byte = u8(payload, at)
        if _SPACE <= byte < _DELETE:
            name[size] = _lower(byte)
            size += 1
        else:
            name[size], name[size + 1] = _BACKSLASH, _X
            name[size + 2], name[size + 3] = _HEX[byte >> 4], _HEX[byte & 15]
            size += 4
    return size


@checked_part
def _question_prefix(payload: np.ndarray, at: int) -> int:
    """A hash of the start of the name at `at`: the part that a header-only capture keeps."""
    prefix, label_at = 1, at
    for place in range(at, min(at + DNS_NAME_PREFIX, len(payload))):
        byte = u8(payload, place)
        if place == label_at:
            if byte == 0 or byte > _MAX_LABEL:
                break
            label_at += 1 + byte
        prefix = (prefix ^ _lower(byte)) * _FNV_PRIME & 0xFFFFFFFF
    return prefix


@checked_part
def _question_name(payload: np.ndarray, at: int, name: np.ndarray) -> int:
    """The name at `at`, as far as the packet holds it."""
    size, end = 0, min(at + MAX_NAME, len(payload))
    while at + 1 < end and 0 < u8(payload, at) <= _MAX_LABEL:
        if size:
            name[size] = _DOT
            size += 1
        following = at + 1 + u8(payload, at)
        size = _append(name, size, payload, at + 1, min(following, end))
        at = following
    return size


@checked_part
def read_dns(payload: np.ndarray, flow: Any, name: np.ndarray) -> int:
    """Count a DNS message in its flow. Gives the size of the name written, if the flow had none."""
    at = 0
    if flow.protocol == TCP and len(payload) >= 2 + _DNS_HEADER and be16(payload, 6) == 1:
        at = 2  # after the length, which some send in a segment of its own
    if at + _DNS_HEADER > len(payload):
        return 0
    bits, questions = be16(payload, at + 2), be16(payload, at + 4)
    if bits >> 11 & 15 > _DNS_LAST_OPCODE or questions > _MAX_QUESTIONS:
        return 0
    if questions != 1 and flow.protocol == TCP:  # the middle of a long message
        return 0
    at += _DNS_HEADER
    if bits & _DNS_RESPONSE:
        flow.dns_failures += bits & 15 != 0
    elif questions:
        prefix = _question_prefix(payload, at)
        flow.dns_queries += 1
        flow.dns_names += prefix != flow.last_question
        flow.last_question = prefix
    if questions == 0:
        return 0
    flow.is_dns = True
    return 0 if flow.name_size else _question_name(payload, at, name)


@checked_part
def _hello_extensions(payload: np.ndarray) -> int:
    """Where the extensions of a TLS ClientHello start, or -1."""
    at = 43  # the record and handshake headers, the version and the random bytes
    if len(payload) <= at or be16(payload, 0) != _TLS_HANDSHAKE or u8(payload, 5) != _CLIENT_HELLO:
        return -1
    at += 1 + u8(payload, at)  # session
    if at + 2 > len(payload):
        return -1
    at += 2 + be16(payload, at)  # ciphers
    return at + 1 + u8(payload, at) + 2 if at < len(payload) else -1  # compression, then a length


@checked_part
def _server_name(payload: np.ndarray, sequence: int, flow: Any) -> tuple[int, int]:
    """A hello with post-quantum keys spans segments, so the flow keeps the place of its next extension."""
    at = _hello_extensions(payload)
    if at < 0:
        if not flow.in_hello:
            return 0, 0
        at = (np.int64(flow.next_extension) - sequence) & 0xFFFFFFFF
    while at + 9 <= len(payload):
        size = be16(payload, at + 2)
        if be16(payload, at) == _SERVER_NAME and size == be16(payload, at + 7) + 5:
            return at + 9, at + 4 + size
        at += 4 + size
    flow.in_hello, flow.next_extension = True, (sequence + at) & 0xFFFFFFFF
    return 0, 0


@checked_part
def _http_host(payload: np.ndarray, flow: Any) -> tuple[int, int]:
    """A long address pushes the header into the next segment, so the flow notes an unfinished request."""
    flow.in_request = True
    for at in range(len(payload) - 1):
        if u8(payload, at) != _NEWLINE:
            continue
        if u8(payload, at + 1) < _SPACE:  # the blank line before the body
            flow.in_request = False
            break
        if (
            at + 6 < len(payload)
            and be32(payload, at + 1) | _LOWER_CASE == _HOST
            and u8(payload, at + 5) == _COLON
        ):
            start = at + 6
            while start < len(payload) and u8(payload, start) == _SPACE:
                start += 1
            bracketed = start < len(payload) and u8(payload, start) == _OPEN_BRACKET
            for end in range(start, len(payload)):
                if u8(payload, end) <= _SPACE or u8(payload, end) == (
                    _CLOSE_BRACKET if bracketed else _COLON
                ):
                    return start + bracketed, end
            break
    return 0, 0


@checked_part
def read_host(payload: np.ndarray, sequence: int, flow: Any, name: np.ndarray) -> int:
    """Write the TLS or HTTP host name, and give its size. Half a name is another host's, so is left out."""
    if len(payload) < 4:
        return 0
    is_http = be32(payload, 0) in _HTTP_METHODS or (flow.in_request and be16(payload, 0) != _TLS_HANDSHAKE)
    start, end = _http_host(payload, flow) if is_http else _server_name(payload, sequence, flow)
    return _append(name, 0, payload, start, end) if end <= min(len(payload), start + MAX_NAME) else 0
