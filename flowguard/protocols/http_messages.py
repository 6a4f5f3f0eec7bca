"""Where an HTTP/1 message's parts are in a turn's bytes, in compiled code."""

from typing import NamedTuple

import numpy as np

from flowguard.protocols.http_columns import MAX_METHOD, Header
from flowguard.protocols.http_requests import COMMON_METHODS
from flowguard.protocols.scanning import decimal_at, find, has_at, line_at, literal, which_word, word_list
from flowguard.runtime.compiling import checked_part, checked_view
from flowguard.runtime.words import u8

VERSION = literal(b" HTTP/")
VERSION_SIZE = len(b" HTTP/1.1")
METHODS = word_list(*(method.lower().encode() + b" " for method in COMMON_METHODS))

_STATUS_LINE, _STATUS_AT = literal(b"HTTP/1."), len(b"HTTP/1.1 ")
_TARGET_STARTS = word_list(b"/", b"http://")
_SPACE, _COLON, _HYPHEN, _UNDERSCORE, _UPPER_A, _UPPER_Z = b" :-_AZ"
_LAST_CHUNK, _ONE_SPACE, _ONE_COLON = literal(b"\n0\r\n\r\n"), literal(b" "), literal(b":")
_FROM_FIRST_BYTE = word_list(b"bytes 0-")
_NOT_ENCODED = word_list(b"identity", b"none", b"binary", b"utf-8")
# How NTLM's first message begins. Its answer is always a challenge, which refuses nothing.
_LOGIN_OPENERS = word_list(b"ntlm tlrmtvntuaab", b"negotiate tlrmtvntuaab")

_NAMES = [name.lower().replace("_", "-").encode() + b":" for name in Header.__members__ if name != "OTHER"]
_HEADER_NAMES = word_list(*_NAMES)
_OTHER, _AUTHORISING = int(Header.OTHER), int(Header.AUTHORIZATION | Header.PROXY_AUTHORIZATION)
_HOST, _AGENT, _TYPE = int(Header.HOST), int(Header.USER_AGENT), int(Header.CONTENT_TYPE)
_LENGTH, _CHUNKED = int(Header.CONTENT_LENGTH), int(Header.TRANSFER_ENCODING)
_ENCODING, _RANGE = int(Header.CONTENT_ENCODING), int(Header.CONTENT_RANGE)


class Head(NamedTuple):
    """A message's headers, as far as they were kept. A place or a length that is not known is -1."""

    end: int  # where the body begins
    headers: int  # `Header` bits
    header_count: int
    length: int
    host_at: int  # where the header's value begins
    agent_at: int
    type_at: int
    is_malformed: bool
    logs_in: bool
    hides_file: bool  # the body is compressed, or is from the middle of a file


@checked_part
def status_at(data: np.ndarray, at: int) -> int:
    """The status of the response that begins here, or -1."""
    if not has_at(data, at, _STATUS_LINE):
        return -1
    status, end = decimal_at(data, at + _STATUS_AT)
    return status if end == at + _STATUS_AT + 3 and status >= 100 else -1


@checked_part
def target_at(data: np.ndarray, start: int) -> int:
    """Where the target is of the request that begins here, or -1."""
    at = start
    while at < min(len(data), start + MAX_METHOD):
        byte = u8(data, at)
        if not (_UPPER_A <= byte <= _UPPER_Z or byte in (_HYPHEN, _UNDERSCORE)):
            break
        at += 1
    if at < start + 3 or not has_at(data, at, _ONE_SPACE):
        return -1
    end, following = line_at(data, at)
    if end - VERSION_SIZE > at and has_at(data, end - VERSION_SIZE, VERSION):
        return at + 1
    # With no version to go by, the rest must be beyond doubt. RTSP and SIP have requests of the same form.
    is_usual = which_word(data, start, METHODS) >= 0 and which_word(data, at + 1, _TARGET_STARTS) >= 0
    return at + 1 if is_usual and (following < 0 or find(data[:end], at + 1, _ONE_SPACE) < 0) else -1


@checked_part
def begins_message(data: np.ndarray, at: int) -> bool:
    return status_at(data, at) >= 0 or target_at(data, at) >= 0


@checked_part
def read_head(data: np.ndarray, start: int) -> Head:
    """Of the message that begins at `start`."""
    body_at = length = host_at = agent_at = type_at = -1
    headers = count = 0
    is_malformed = logs_in = hides_file = False
    at = line_at(data, start)[1]
    while 0 <= at < len(data):
        end, following = line_at(data, at)
        if end == at:
            body_at = following
            break
        number = which_word(data, at, _HEADER_NAMES)
        header, value_at = _OTHER if number < 0 else 1 << number, find(data[:end], at, _ONE_COLON) + 1
        is_malformed |= value_at == 0 and following >= 0 and u8(data, at) > _SPACE
        while 0 < value_at < end and u8(data, value_at) <= _SPACE:
            value_at += 1
        if header == _HOST and host_at < 0:
            host_at = value_at
        elif header == _AGENT and agent_at < 0:
            agent_at = value_at
        elif header == _TYPE:
            type_at = value_at
        elif header == _LENGTH and following >= 0:
            length = decimal_at(data, value_at)[0]
        elif header & _AUTHORISING:
            logs_in = which_word(data, value_at, _LOGIN_OPENERS) < 0
        elif header == _ENCODING:
            hides_file |= which_word(data, value_at, _NOT_ENCODED) < 0
        elif header == _RANGE:
            hides_file |= which_word(data, value_at, _FROM_FIRST_BYTE) < 0
        headers, count, at = headers | header, count + 1, following
    return Head(
        body_at, headers, count, length, host_at, agent_at, type_at, is_malformed, logs_in, hides_file
    )


@checked_part
def is_chunked(head: Head) -> bool:
    return head.headers & _CHUNKED != 0


@checked_view
def body_of(data: np.ndarray, at: int, head: Head) -> np.ndarray:
    """What is here of the body that begins at `at`; of a chunked one, from its first chunk's content on."""
    if at < 0 or begins_message(data, at):  # as after a 304, or the answer to a HEAD
        return data[:0]
    if is_chunked(head):
        content = line_at(data, at)[1]
        return data[:0] if content < 0 else data[content:]
    return data[at:] if head.length < 0 else data[at : at + head.length]


@checked_part
def next_message(data: np.ndarray, head: Head) -> int:
    """Where another message may begin in the same turn, or -1."""
    if head.end < 0 or begins_message(data, head.end):
        return head.end
    if is_chunked(head):
        last = find(data, head.end - 1, _LAST_CHUNK)
        return last + len(_LAST_CHUNK) if last >= 0 else -1
    return head.end + head.length if head.length > 0 else -1
