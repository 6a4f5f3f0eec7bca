"""Finding things in a turn's bytes, in compiled code. None of these reads past the bytes' end."""

import numpy as np

from flowguard.protocols.texts import lower
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import bytes_before, u8

_NEWLINE, _RETURN, _ZERO, _NINE = b"\n\r09"
_MAX_DIGITS = 15

_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
BASE64_VALUES = np.array([_ALPHABET.find(byte) for byte in range(256)], np.int8)  # -1 for any other byte


def literal(text: bytes) -> np.ndarray:
    """Bytes as a constant that compiled code can compare with."""
    return np.frombuffer(text, np.uint8)


def word_list(*words: bytes) -> np.ndarray:
    """Lower-case words for `which_word`: each after its size."""
    return literal(b"".join(bytes([len(word)]) + word for word in words))


@checked_part
def has_at(data: np.ndarray, at: int, wanted: np.ndarray) -> bool:
    if at < 0 or at + len(wanted) > len(data):
        return False
    matched = 0
    while matched < len(wanted) and u8(data, at + matched) == u8(wanted, matched):
        matched += 1
    return matched == len(wanted)


@checked_part
def find(data: np.ndarray, start: int, wanted: np.ndarray) -> int:
    """Where the bytes next stand, or -1."""
    at = max(start, 0)
    while at + len(wanted) <= len(data):
        at += bytes_before(data[at:], u8(wanted, 0))
        if has_at(data, at, wanted):
            return at
        at += 1
    return -1


@checked_part
def which_word(data: np.ndarray, at: int, words: np.ndarray) -> int:
    """The place in a `word_list` of the first word that stands at `at`, in any case; or -1."""
    if not 0 <= at < len(data):
        return -1
    number, place, first = 0, 0, lower(u8(data, at))
    while place < len(words):
        size, matched = u8(words, place), 1
        if u8(words, place + 1) == first and at + size <= len(data):
            while matched < size and lower(u8(data, at + matched)) == u8(words, place + 1 + matched):
                matched += 1
            if matched == size:
                return number
        number, place = number + 1, place + 1 + size
    return -1


@checked_part
def line_at(data: np.ndarray, start: int) -> tuple[int, int]:
    """Where the line's text ends, and where the next line starts: -1 if this one is cut short."""
    at = start + bytes_before(data[start:], _NEWLINE)
    if at >= len(data):
        return len(data), -1
    return at - (at > start and u8(data, at - 1) == _RETURN), at + 1


@checked_part
def decimal_at(data: np.ndarray, start: int) -> tuple[int, int]:
    """The number that stands at `start`, or -1; and where its digits end."""
    value, at = 0, start
    while 0 <= at < min(len(data), start + _MAX_DIGITS) and _ZERO <= u8(data, at) <= _NINE:
        value, at = 10 * value + u8(data, at) - _ZERO, at + 1
    return value if at > start else -1, at
