"""Text that parsers keep from packets, in one buffer that all flows share.

A flow's text field holds a reference: the text's place in the buffer, and its size. Zero is no text.
Each `append_` function lengthens the text that was written last, or given 0 begins one, and gives its new
reference. So a parser finishes one text before it begins the next.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flowguard.runtime.compiling import checked_part
from flowguard.runtime.splicing import copy_ranges
from flowguard.runtime.words import copy_bytes, u8

SIZE_BITS = 16
SIZE_MASK = (1 << SIZE_BITS) - 1
ESCAPE_SIZE = 4  # of \xNN
HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)

_SPACE, _BACKSLASH, _DELETE, _X, _UPPER_A, _UPPER_Z = b" \\\x7fxAZ"


class Texts(NamedTuple):
    buffer: np.ndarray  # uint8. A parser is called only while there is room for all its fields' limits.
    used: np.ndarray  # int64 [1]

    @classmethod
    def empty(cls, size: int) -> "Texts":
        return cls(np.empty(size, np.uint8), np.zeros(1, np.int64))

    def column(self, references: np.ndarray, kind: pa.DataType) -> pa.Array:
        """The texts as strings or binary values, in memory of their own."""
        sizes = references & SIZE_MASK
        joined, offsets = copy_ranges(self.buffer, references >> SIZE_BITS, sizes)
        buffers = (np.packbits(sizes > 0, bitorder="little"), offsets.astype(np.int32), joined)
        return pa.Array.from_buffers(kind, len(sizes), list(map(pa.py_buffer, buffers)))


def text_room(limits: Iterable[int]) -> int:
    return ESCAPE_SIZE * sum(limits)


@checked_part
def lower(byte: int) -> int:
    return byte | 0x20 if _UPPER_A <= byte <= _UPPER_Z else byte


@checked_part
def append_byte(texts: Texts, text: int, byte: int) -> int:
    """A string must stay printable ASCII, so `byte` is not straight from a packet."""
    at = texts.used[0]
    if at == len(texts.buffer) or text & SIZE_MASK == SIZE_MASK:
        return text
    texts.buffer[at] = byte
    texts.used[0] = at + 1
    return (text or at << SIZE_BITS) + 1


@checked_part
def append_printable(texts: Texts, text: int, byte: int) -> int:
    """One byte of a packet, as \\xNN if it is not printable ASCII."""
    if _SPACE <= byte < _DELETE:
        return append_byte(texts, text, byte)
    for part in (_BACKSLASH, _X, np.int64(HEX_DIGITS[byte >> 4]), np.int64(HEX_DIGITS[byte & 15])):
        text = append_byte(texts, text, part)
    return text


@checked_part
def _append_escaping(texts: Texts, text: int, data: np.ndarray) -> int:
    for at in range(len(data)):
        text = append_printable(texts, text, u8(data, at))
    return text


@checked_part
def append_text(texts: Texts, text: int, data: np.ndarray) -> int:
    """A stretch of a packet, which the caller has cut to its field's limit."""
    for at in range(len(data)):
        if not _SPACE <= u8(data, at) < _DELETE:
            return _append_escaping(texts, text, data)
    return append_raw(texts, text, data)


@checked_part
def append_name(texts: Texts, text: int, data: np.ndarray) -> int:
    """As `append_text`, in lower case."""
    start, text = texts.used[0], append_text(texts, text, data)
    added = texts.buffer[start : texts.used[0]]
    for at in range(len(added)):
        added[at] = lower(u8(added, at))
    return text


@checked_part
def append_raw(texts: Texts, text: int, data: np.ndarray) -> int:
    """Bytes as they are, for a binary field."""
    at = texts.used[0]
    size = copy_bytes(texts.buffer[at:], data[: SIZE_MASK - (text & SIZE_MASK)])
    texts.used[0] = at + size
    return (text or at << SIZE_BITS) + size if size else text
