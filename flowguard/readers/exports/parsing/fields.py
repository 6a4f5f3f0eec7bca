"""Find the wanted fields in lines that differ in their fields. Each line ends in a line break."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.readers.exports.parsing.blocks import ParsedRows, count_lines, cut_at
from flowguard.runtime.compiling import checked_kernel

BEFORE_KEY = " ,;|\t>["
_BREAK, _QUOTE, _BACKSLASH, _EQUALS, _COMMA, _SPACE = b'\n"\\=, '
_PAST_KEY, _NO_KEY, _AT_SIGN = -1, 0, 1  # states of the search for keys; the others are the ends of keys
_WORTH_COMPILING = 1 << 19  # bytes; fewer are done before numba has been imported
_bytes_seen = 0


def values_of_keys(block: bytes, keys: Sequence[str]) -> ParsedRows:
    """A value is in quotes, or runs up to the next key, as in CEF. Of a repeated key, the first counts."""
    spans, is_cut = _unfilled(block, len(keys))
    _run(_find_pairs, block, *_key_search(tuple(keys)), spans, is_cut)
    return _rows(block, keys, spans, is_cut)


def values_at_places(
    block: bytes, names: Sequence[str], kinds: np.ndarray, columns: np.ndarray, widths: np.ndarray
) -> ParsedRows:
    """By kind of line, `columns` has the name's number at each place, and `widths` the fewest values."""
    spans, is_cut = _unfilled(block, len(names))
    _run(_find_places, block, kinds, columns, widths, spans, is_cut)
    return _rows(block, names, spans, is_cut)


def _unfilled(block: bytes, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each value starts and ends, by column and line; and whether each line was cut."""
    count = count_lines(block)
    return np.zeros((columns, count, 2), np.int32), np.zeros(count, bool)


def _run(kernel: Any, block: bytes, *arrays: np.ndarray) -> None:
    global _bytes_seen
    _bytes_seen += len(block)
    if _bytes_seen > _WORTH_COMPILING:
        kernel(np.frombuffer(block, np.uint8), *arrays)
    else:
        kernel.function(block, *arrays)


def _rows(block: bytes, names: Sequence[str], spans: np.ndarray, is_cut: np.ndarray) -> ParsedRows:
    lines = np.flatnonzero(~is_cut)
    places = pa.array(2 * lines)
    columns = {}
    for name, own in zip(names, spans, strict=True):
        is_absent = own[lines, 1] == 0
        if is_absent.all():
            columns[name] = pa.nulls(len(lines), pa.string())
        elif own[:, 1].all():
            columns[name] = cut_at(block, own.ravel()).take(places)
        else:
            bounds = np.maximum.accumulate(own.ravel())
            columns[name] = cut_at(block, bounds).take(pa.array(2 * lines, mask=is_absent))
    damaged = dict.fromkeys(np.flatnonzero(is_cut).tolist(), "cut short")
    return ParsedRows(pa.table(columns), lines, len(is_cut), damaged)


@lru_cache(maxsize=4)
def _key_search(keys: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The state that each byte leads to from each state, and the key that each state has spelled, or -1.

    Keys are read backwards from their sign, so that the values need only be passed over.
    """
    states, backwards = {b"": _AT_SIGN}, [key.encode()[::-1] for key in keys]
    for key in backwards:
        for length in range(1, len(key) + 1):
            states.setdefault(key[:length], len(states) + 1)
    steps = np.full((len(states) + 1, 256), _NO_KEY, np.int32)
    for ending, state in states.items():
        if ending:
            steps[states[ending[:-1]], ending[-1]] = state
    steps[:, list(BEFORE_KEY.encode())] = _PAST_KEY
    spelled = np.full(len(steps), -1)
    spelled[[states[key] for key in backwards]] = np.arange(len(keys))
    return steps, spelled


@checked_kernel
def _find_pairs(
    text: np.ndarray, steps: np.ndarray, spelled: np.ndarray, spans: np.ndarray, is_cut: np.ndarray
) -> None:
    at = 0
    for line in range(len(is_cut)):
        line_start, column = at, -1  # `column` is that of the value that has no end yet
        is_cut[line] = True
        while True:
            passed = at
            while text[at] != _EQUALS and text[at] != _BREAK:
                at += 1
            if text[at] == _BREAK:
                break
            state, key_start = _AT_SIGN, at
            while key_start > passed and (state != _NO_KEY or column >= 0):
                following = steps[state, text[key_start - 1]]
                if following == _PAST_KEY:
                    break
                state, key_start = following, key_start - 1
            is_key = key_start > passed or passed == line_start
            at += 1
            if column >= 0 and (not is_key or text[at - 2] == _BACKSLASH):
                continue  # the sign is a part of that value
            if column >= 0:
                spans[column, line, 1] = key_start - 1
            column, start = spelled[state] if is_key else -1, at
            is_cut[line] = False
            if column >= 0 and spans[column, line, 1]:
                column = -1
            if text[at] == _QUOTE:  # it may come from traffic, and must not pass for the log's own fields
                at += 1
                while text[at] != _QUOTE and text[at] != _BREAK:
                    at += 2 if text[at] == _BACKSLASH and text[at + 1] != _BREAK else 1
                is_cut[line] = text[at] == _BREAK
                if column >= 0:
                    spans[column, line, 0], spans[column, line, 1] = start + 1, at
                column = -1
            elif column >= 0:
                spans[column, line, 0] = start
        if column >= 0:
            spans[column, line, 1] = at
        at += 1


@checked_kernel
def _find_places(
    text: np.ndarray,
    kinds: np.ndarray,
    columns: np.ndarray,
    widths: np.ndarray,
    spans: np.ndarray,
    is_cut: np.ndarray,
) -> None:
    at = 0
    for line in range(len(is_cut)):
        place, goes_on = 0, True
        while goes_on:
            while text[at] == _SPACE:
                at += 1
            start, margin = at, int(text[at] == _QUOTE)
            is_quoted = False
            while text[at] != _BREAK and (is_quoted or text[at] != _COMMA):
                is_quoted ^= margin == 1 and text[at] == _QUOTE
                at += 1
            column = columns[kinds[line], place] if place < columns.shape[1] else -1
            margin &= text[at - 1] == _QUOTE
            if column >= 0 and at - start > 2 * margin:
                spans[column, line, 0], spans[column, line, 1] = start + margin, at - margin
            place, goes_on = place + 1, text[at] != _BREAK
            at += 1
        is_cut[line] = place < widths[kinds[line]]
