"""Text that parsers keep from packets, as printable ASCII in one buffer that all flows share.

A flow's text column holds a reference: the text's place in the buffer, and its size. Zero is no text.
"""

from typing import NamedTuple

import numpy as np

from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import u8

SIZE_BITS = 16
SIZE_MASK = (1 << SIZE_BITS) - 1
ESCAPE_SIZE = 4  # of \xNN

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_SPACE, _BACKSLASH, _DELETE, _X, _UPPER_A, _UPPER_Z = b" \\\x7fxAZ"


class Texts(NamedTuple):
    buffer: np.ndarray  # uint8. Before each packet, the meter leaves room for every column's limit.
    used: np.ndarray  # int64 [1]


@checked_part
def lower(byte: int) -> int:
    return byte | 0x20 if _UPPER_A <= byte <= _UPPER_Z else byte


@checked_part
def append_byte(texts: Texts, text: int, byte: int) -> int:
    """Lengthen the text that was written last, or with 0 begin one. Gives its new reference."""
    at = texts.used[0]
    texts.buffer[at] = byte
    texts.used[0] = at + 1
    return (text or at << SIZE_BITS) + 1


@checked_part
def append_name(texts: Texts, text: int, payload: np.ndarray, start: int, end: int) -> int:
    """As `append_byte`, for a stretch of a packet: in lower case, and what is unprintable as \\xNN."""
    for at in range(start, end):
        byte = u8(payload, at)
        if _SPACE <= byte < _DELETE:
            text = append_byte(texts, text, lower(byte))
        else:
            for part in (_BACKSLASH, _X, np.int64(_HEX[byte >> 4]), np.int64(_HEX[byte & 15])):
                text = append_byte(texts, text, part)
    return text
