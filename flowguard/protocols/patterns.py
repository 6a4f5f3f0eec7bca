"""Signs that regular expressions find in a batch of texts, and how they become columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Null matches nothing."""
    if texts.null_count == len(texts):  # Arrow would compile the pattern, and try it on each null
        return np.zeros(len(texts), bool)
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def bits_where(condition: np.ndarray, sign: int) -> np.ndarray:
    return np.where(condition, int(sign), 0)


def matched_bits(texts: pa.Array, patterns: Mapping[Any, str], are_rare: bool = True) -> np.ndarray:
    """The bits whose patterns each text holds. If they `are_rare`, one pass clears the texts with none."""
    distinct = texts.dictionary_encode(null_encoding="encode")
    any_pattern = "|".join(f"(?:{pattern})" for pattern in patterns.values())
    rows = np.arange(len(distinct.dictionary))
    if are_rare:
        rows = rows[matches(distinct.dictionary, any_pattern)]
    holders, bits = distinct.dictionary.take(rows), np.zeros(len(distinct.dictionary), np.int64)
    for sign, pattern in patterns.items():
        bits[rows] |= bits_where(matches(holders, pattern), sign)
    return bits[distinct.indices.to_numpy()]


def first_matched(texts: pa.Array, patterns: Mapping[str, str]) -> pa.Array:
    """The name of the first pattern that each text holds, or null."""
    distinct = texts.dictionary_encode()
    found = np.array([matches(distinct.dictionary, pattern) for pattern in patterns.values()])
    firsts = pa.array(found.argmax(axis=0), mask=~found.any(axis=0))
    return pa.array(list(patterns)).take(firsts).take(distinct.indices)


def known_where(known: pa.Array, values: np.ndarray) -> pa.Array:
    """The values, null wherever `known` is."""
    return pa.array(values, mask=np.asarray(known.is_null()))
