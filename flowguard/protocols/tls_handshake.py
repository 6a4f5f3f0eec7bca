"""The clear part of a TLS handshake: the client's hello, the server's, and the server's certificates."""

from enum import IntFlag
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.declaration import Column
from flowguard.protocols.hostname import keep_hostname
from flowguard.protocols.ip import TCP
from flowguard.protocols.opening import Opening, turn_bytes
from flowguard.protocols.texts import Texts, append_byte, append_raw
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import mix
from flowguard.runtime.words import be16, be32, copy_bytes, u8


class HandshakeSign(IntFlag):
    """The bits of `tls_signs`."""

    NO_NAME = 1  # the client names no server
    RESUMED = 2
    WHOLE_HELLO = 4  # all of the client's hello was read. Without it, the next four may be unset by chance.
    GREASE = 8  # reserved values, which browsers offer to keep servers tolerant
    ALPN = 16  # the client offers application protocols
    PREFERS_HTTP2 = 32
    OFFERS_TLS13 = 64
    UPGRADED = 128  # something was said in clear first, such as STARTTLS or CONNECT
    ASKS_CERTIFICATE = 256  # the server wants the client's certificate


# Compiled code takes plain numbers.
_NO_NAME, _RESUMED, _WHOLE_HELLO, _GREASE, _ALPN, _HTTP2, _TLS13, _UPGRADED, _ASKS = map(int, HandshakeSign)

MAX_FLIGHT = 4096  # bytes of one side's handshake messages
SERVER_NAME, ALPN = 0, 16  # extensions
SSL3, TLS12, TLS13 = 0x0300, 0x0303, 0x0304

# Lists are written as JA3 has them: in decimal, joined by dashes, and without GREASE.
WORKING_FIELDS = (
    *(Column(name, pa.string(), MAX_FLIGHT) for name in ("ciphers", "extensions", "groups", "signatures")),
    Column("formats", pa.string(), MAX_FLIGHT),
    Column("extension_set", pa.int64()),  # a hash that ignores their order, which browsers shuffle
    Column("hello_version", pa.uint16()),
    Column("best_version", pa.uint16()),
    Column("chosen_version", pa.uint16()),
    Column("alpn_ends", pa.uint16()),  # the first and last bytes of the first protocol offered
    Column("certificate", pa.binary(), MAX_FLIGHT),
)

_CHANGE_CIPHER, _ALERT, _HANDSHAKE, _APPLICATION_DATA = 20, 21, 22, 23  # records
_CLIENT_HELLO, _SERVER_HELLO, _NEW_TICKET, _CERTIFICATE, _CERTIFICATE_REQUEST = 1, 2, 4, 11, 13  # messages
_GROUPS, _FORMATS, _SIGNATURES, _PRE_SHARED_KEY, _VERSIONS = 10, 11, 13, 41, 43  # extensions
_RECORD_HEADER, _MAX_RECORD = 5, 2**14 + 2048
_SESSION_AT = 38  # in a hello: after the message's header, the version and the random bytes
_SIZE_MASK = 0xFFFFFF
_MAX_TURNS = 32  # in which a handshake is looked for
# Bytes before the hello in the first turn: a proxy's header, or if the other direction is missing, commands.
_MAX_HEADER, _MAX_COMMANDS = 128, 1024
_DASH, _ZERO = b"-0"
_H2 = int.from_bytes(b"h2")


@checked_part
def _record_type(data: np.ndarray, at: int) -> int:
    """Or -1 if no record starts there."""
    if at + _RECORD_HEADER > len(data) or not SSL3 <= be16(data, at + 1) <= TLS13:
        return -1
    return u8(data, at) if 0 < be16(data, at + 3) <= _MAX_RECORD else -1


@checked_part
def _join_records(data: np.ndarray, at: int, flight: np.ndarray) -> tuple[int, int]:
    """Copy out the messages, which records may split anywhere. Gives their size and what record follows."""
    size = 0
    while _record_type(data, at) == _HANDSHAKE:
        end = at + _RECORD_HEADER + be16(data, at + 3)
        size += copy_bytes(flight[size:], data[at + _RECORD_HEADER : end])
        at = end
    return size, _record_type(data, at)


@checked_part
def _message_end(flight: np.ndarray, at: int) -> int:
    return at + 4 + (be32(flight, at) & _SIZE_MASK)


@checked_part
def _is_grease(value: int) -> bool:
    return value & 0x0F0F == 0x0A0A and value >> 8 == value & 0xFF


@checked_part
def _append_number(texts: Texts, text: int, value: int) -> int:
    if text:
        text = append_byte(texts, text, _DASH)
    unit = 1
    while unit * 10 <= value:
        unit *= 10
    while unit:
        text = append_byte(texts, text, _ZERO + value // unit % 10)
        unit //= 10
    return text


@checked_part
def _number_list(data: np.ndarray, width: int, found: Any, texts: Texts) -> int:
    text = 0
    for at in range(0, len(data) - width + 1, width):
        value = be16(data, at) if width == 2 else u8(data, at)
        if _is_grease(value):
            found.tls_signs |= _GREASE
        else:
            text = _append_number(texts, text, value)
    return text


@checked_part
def _read_extension(kind: int, value: np.ndarray, found: Any, texts: Texts) -> None:
    """Each value starts with its own size. Of a repeated extension, the first counts."""
    if kind == SERVER_NAME:
        if not found.hostname and len(value) > 5 and len(value) == 5 + be16(value, 3):
            keep_hostname(value, 5, len(value), found, texts)
    elif kind == _GROUPS and not found.groups:
        found.groups = _number_list(value[2:], 2, found, texts)
    elif kind == _SIGNATURES and not found.signatures:
        found.signatures = _number_list(value[2:], 2, found, texts)
    elif kind == _FORMATS and not found.formats:
        found.formats = _number_list(value[1:], 1, found, texts)
    elif kind == ALPN and len(value) > 3 and 0 < u8(value, 2) <= len(value) - 3:
        found.alpn_ends = u8(value, 3) << 8 | u8(value, 2 + u8(value, 2))
        found.tls_signs |= _ALPN | (_HTTP2 if found.alpn_ends == _H2 else 0)
    elif kind == _VERSIONS:
        for at in range(1, len(value) - 1, 2):
            if not _is_grease(be16(value, at)):
                found.best_version = max(found.best_version, be16(value, at))
            if be16(value, at) == TLS13:
                found.tls_signs |= _TLS13


@checked_part
def _read_client_hello(hello: np.ndarray, found: Any, texts: Texts) -> None:
    end = _message_end(hello, 0)
    hello = hello[:end]
    ciphers_at = _SESSION_AT + 1 + u8(hello, _SESSION_AT) + 2
    if ciphers_at > len(hello):
        return
    at = ciphers_at + be16(hello, ciphers_at - 2)
    if at >= len(hello):
        return
    found.ciphers = _number_list(hello[ciphers_at:at], 2, found, texts)
    first = at = at + 1 + u8(hello, at) + 2  # past the compression methods, and the extensions' size
    named = False
    while at + 4 <= len(hello) and at + 4 + be16(hello, at + 2) <= len(hello):
        kind, following = be16(hello, at), at + 4 + be16(hello, at + 2)
        _read_extension(kind, hello[at + 4 : following], found, texts)
        named, at = named or kind == SERVER_NAME, following
    if len(hello) < end or (at != end and first != end + 2):  # an old hello ends before its extensions
        return

    found.hello_version = be16(hello, 4)
    found.tls_signs |= _WHOLE_HELLO | (0 if named else _NO_NAME)
    found.extension_set, at = 0, first
    while at < end:  # a second pass, since one text is written at a time
        kind = be16(hello, at)
        if _is_grease(kind):
            found.tls_signs |= _GREASE
        else:
            found.extensions = _append_number(texts, found.extensions, kind)
            found.extension_set += np.int64(mix(1, kind) >> np.uint64(12))
        at += 4 + be16(hello, at + 2)


@checked_part
def _read_certificates(flight: np.ndarray, at: int, end: int, found: Any, texts: Texts) -> None:
    """The server's own comes first. The last one need only begin within the opening to be counted."""
    count = 0
    while at + 3 <= min(end, len(flight)):
        following = at + 3 + (be32(flight, at - 1) & _SIZE_MASK)
        if count == 0 and following <= min(end, len(flight)):
            found.certificate = append_raw(texts, 0, flight[at + 3 : following])
        count, at = count + 1, following
    if at == end:
        found.tls_chain = count


@checked_part
def _read_server_flight(flight: np.ndarray, next_record: int, found: Any, texts: Texts) -> None:
    end = _message_end(flight, 0)
    if end > len(flight):
        return
    found.chosen_version = be16(flight, 4)
    at = _SESSION_AT + 1 + u8(flight, _SESSION_AT) + 5  # past the cipher, the compression and a size
    while at + 6 <= end:
        if be16(flight, at) == _VERSIONS:
            found.chosen_version = be16(flight, at + 4)
        elif be16(flight, at) == _PRE_SHARED_KEY:
            found.tls_signs |= _RESUMED
        at += 4 + be16(flight, at + 2)
    if found.chosen_version > TLS12:  # the rest is encrypted
        return
    if next_record == _CHANGE_CIPHER and end == len(flight):
        found.tls_signs |= _RESUMED
    at = end
    while at + 4 <= len(flight):
        if u8(flight, at) == _CERTIFICATE and not found.certificate:
            _read_certificates(flight, at + 7, _message_end(flight, at), found, texts)
        elif u8(flight, at) == _CERTIFICATE_REQUEST:
            found.tls_signs |= _ASKS
        elif u8(flight, at) == _NEW_TICKET and at == end:
            found.tls_signs |= _RESUMED
        at = _message_end(flight, at)


@checked_part
def _first_record(data: np.ndarray, reach: int) -> int:
    for at in range(min(len(data), reach + 1)):
        if u8(data, at) == _HANDSHAKE and _record_type(data, at) == _HANDSHAKE:
            return at
    return 0


def read_handshake(opening: Opening, found: Any, texts: Texts) -> bool:
    if opening.connection.protocol != TCP:
        return False
    # The room that is promised for the working fields is far more than they take, so its end is free.
    spare = texts.buffer[len(texts.buffer) - MAX_FLIGHT :]
    client, under_way = -1, False
    for number in range(min(len(opening.turns), _MAX_TURNS)):
        data, side = turn_bytes(opening, number), opening.turns[number].side
        at = 0 if number else _first_record(data, _MAX_HEADER if len(opening.turns) > 1 else _MAX_COMMANDS)
        if client >= 0 and _record_type(data, at) == _ALERT:  # a server may warn of the name, and go on
            at += _RECORD_HEADER + be16(data, at + 3)
        record = _record_type(data, at)
        if record == _APPLICATION_DATA and not opening.connection.from_start and number < 2:
            under_way |= _RECORD_HEADER + be16(data, 3) <= opening.turns[number].size
        if record != _HANDSHAKE or side == client:
            continue
        size, next_record = _join_records(data, at, spare)
        flight = spare[:size]
        if size < 6 or not SSL3 <= be16(flight, 4) <= TLS13:
            continue
        kind = u8(flight, 0)
        if kind != _SERVER_HELLO and (kind != _CLIENT_HELLO or client >= 0):
            continue
        if client < 0:
            found.tls_signs = _UPGRADED if at or number > kind - _CLIENT_HELLO else 0
        readable = min(size, _message_end(flight, 0)) > _SESSION_AT
        if kind == _SERVER_HELLO:
            if readable:
                _read_server_flight(flight, next_record, found, texts)
            return True
        if readable:
            _read_client_hello(flight, found, texts)
        client = side
    return client >= 0 or under_way
