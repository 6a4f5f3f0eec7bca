"""The layout of a DNS message (RFC 1035), which multicast DNS, LLMNR and NetBIOS names share."""

import numpy as np

from flowguard.protocols.hostname import MAX_NAME
from flowguard.protocols.texts import Texts, append_byte, append_name, lower
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, u8

HEADER, QUESTION_TAIL, RECORD_TAIL = 12, 4, 10  # a tail is the fixed fields that follow a name
RESPONSE = 0x8000
MAX_LABEL = 63
UNREADABLE = 1 << 20  # a place past the end of any message

_POINTER, _POINTER_MASK, _MAX_JUMPS = 0xC0, 0x3FFF, 16
_OPCODE_AND_RESERVED, _CLASS_MASK, _CLASSES = 0x7840, 0x7FFF, (1, 3, 255)  # Internet, Chaos, any
_MANY_RECORDS = 100
_DOT = ord(".")


@checked_part
def name_end(message: np.ndarray, at: int) -> int:
    """Where the name at `at` ends: past the message's end if it is cut, and UNREADABLE if it is none."""
    while at < len(message):
        size = u8(message, at)
        if size == 0:
            return at + 1
        if size > MAX_LABEL:
            return at + 2 if size >= _POINTER else UNREADABLE
        at += 1 + size
    return at + 1


@checked_part
def label_at(message: np.ndarray, at: int) -> int:
    """Where the label is that stands at `at`, or that a pointer there leads to; or UNREADABLE."""
    for _ in range(_MAX_JUMPS):
        if at >= len(message):
            break
        size = u8(message, at)
        if size <= MAX_LABEL and at + size < len(message):
            return at
        if size < _POINTER or at + 2 > len(message):
            break
        at = be16(message, at) & _POINTER_MASK
    return UNREADABLE


@checked_part
def name_hash(message: np.ndarray, at: int) -> int:
    """The same for equal names, however they are compressed. 0 for one that is cut, too long or circular."""
    hashed, length = 1, 0
    while length <= MAX_NAME:
        at = label_at(message, at)
        if at == UNREADABLE:
            break
        size = u8(message, at)
        if size == 0:
            return hashed | 1 << 62
        for place in range(at, at + 1 + size):
            hashed = hashed * 257 + lower(u8(message, place))
        at, length = at + 1 + size, length + 1 + size
    return 0


@checked_part
def append_dotted(texts: Texts, message: np.ndarray) -> int:
    """The first question's name as a new text, as far as the packet holds it."""
    text, at, end = 0, HEADER, min(HEADER + MAX_NAME, len(message))
    while at + 1 < end and 0 < u8(message, at) <= MAX_LABEL:
        if text:
            text = append_byte(texts, text, _DOT)
        following = at + 1 + u8(message, at)
        text = append_name(texts, text, message[at + 1 : min(following, end)])
        at = following
    return text


@checked_part
def is_message(start: np.ndarray, size: int) -> bool:
    """Whether bytes are surely the start of an ordinary question or response of this size."""
    if len(start) <= HEADER or be16(start, 4) > 1 or be16(start, 2) & _OPCODE_AND_RESERVED:
        return False
    questions, answers, others = be16(start, 4), be16(start, 6), be16(start, 8) + be16(start, 10)
    if be16(start, 2) & RESPONSE:
        if questions + answers == 0 or answers + others > _MANY_RECORDS:
            return False
    elif not questions or answers or others > 1:
        return False
    end = name_end(start, HEADER) + QUESTION_TAIL
    if end > size or u8(start, HEADER) == 0:
        return False
    if end > len(start):
        return len(start) > 2 * HEADER
    return be16(start, end - 2) & _CLASS_MASK in _CLASSES
