"""Signs that regular expressions find in a batch of texts, and how they become columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Null matches nothing."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def bits_where(condition: np.ndarray, sign: int) -> np.ndarray:
    return np.where(condition, int(sign), 0)


def matched_bits(texts: pa.Array, patterns: Mapping[Any, str]) -> np.ndarray:
    """The bits whose patterns each text holds. One pass clears the texts that hold none."""
    rows = np.flatnonzero(matches(texts, "|".join(f"(?:{pattern})" for pattern in patterns.values())))
    bits = np.zeros(len(texts), np.int64)
    if len(rows):
        distinct = texts.take(rows).dictionary_encode()
        found = [bits_where(matches(distinct.dictionary, one), sign) for sign, one in patterns.items()]
        bits[rows] = np.bitwise_or.reduce(found)[distinct.indices.to_numpy()]
    return bits


def first_matched(texts: pa.Array, patterns: Mapping[str, str]) -> pa.Array:
    """The name of the first pattern that each text holds, or null."""
    distinct = texts.dictionary_encode()
    found = [pc.if_else(matches(distinct.dictionary, one), name, None) for name, one in patterns.items()]
    return pc.coalesce(*found).take(distinct.indices)


def known_where(known: pa.Array, values: np.ndarray) -> pa.Array:
    """The values, null wherever `known` is."""
    return pa.array(values, mask=np.asarray(known.is_null()))
