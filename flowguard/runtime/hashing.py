"""The package's one hash, for tables and ids. It is quick and well mixed, but keeps no secret.

`scramble` and `mix` take unsigned 64-bit arrays in Python, and single values in compiled code.
Published ids are made from them, so their results must never change.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import folded_product

SEED = 0x9E3779B97F4A7C15
_BLOCK = 1 << 15  # rows, which stay in the cache through a hash's many steps


@checked_part
def scramble(values: Any) -> Any:
    """SplitMix64's finaliser: one-to-one, and zero stays zero."""
    values = values ^ (values >> np.uint64(30))
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


@checked_part
def mix(state: Any, value: Any) -> Any:
    """Fold one more integer into a hash."""
    return scramble(np.uint64(state) + np.uint64(value))


@checked_part
def stir(state: Any, value: Any) -> np.uint64:
    """As `mix`, in a third of the time, for compiled code alone. Its hashes are compared, and never kept."""
    return folded_product(np.uint64(state) ^ np.uint64(value), np.uint64(SEED))


@checked_part
def placed(place: Any, byte: Any) -> Any:
    """What one byte of a text adds to its hash. The terms do not wait for each other, so a sum is quick."""
    return mix(1, place << 8 | byte)


def combine(*columns: np.ndarray, seed: int = SEED) -> np.ndarray:
    """One key per row, from integer columns."""
    key = np.full(len(columns[0]), seed, np.uint64)
    for at in range(0, len(key), _BLOCK):
        block = slice(at, at + _BLOCK)
        for column in columns:
            key[block] = mix(key[block], column[block])
    return key


def text_keys(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A key per string. Null counts as empty."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    encoded = texts.dictionary_encode(null_encoding="encode")
    _, offset_buffer, data = encoded.dictionary.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(encoded.dictionary) + 1)
    places = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    terms = placed(places, np.frombuffer(data, np.uint8, offsets[-1]))
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    return np.diff(running[offsets])[encoded.indices.to_numpy()]
