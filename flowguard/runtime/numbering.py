"""Numbering the distinct keys of an array. In a flood, Arrow and pandas take several times as long."""

import secrets

import numpy as np

from flowguard.runtime.compiling import kernel
from flowguard.runtime.hashing import mix
from flowguard.runtime.words import prefetch

_FIRST_SLOTS, _GROWTH = 1 << 13, 16  # the table grows with the distinct keys, so few stay in the cache
_AHEAD = 16  # keys, whose slots are fetched from memory meanwhile
_SALT = secrets.randbits(63)  # it changes no result, and no traffic can be made to collide in the table


def dense_ids(keys: np.ndarray) -> np.ndarray:
    """For integer keys: each one's number, from 0 in order of first appearance, as int32."""
    words = np.require(keys.view(np.int64) if keys.dtype == np.uint64 else keys, np.int64, ["C", "W"])
    return _numbered(words, _SALT)


def joint_ids(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`dense_ids` of the pairs of two kinds of id."""
    return dense_ids(first.astype(np.int64) << 32 | second)


@kernel
def _numbered(keys: np.ndarray, salt: int) -> np.ndarray:
    ids, distinct = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
    row, count, size = 0, 0, _FIRST_SLOTS
    while row < len(keys):
        slots, mask = np.full(size, -1, np.int32), np.uint64(size - 1)  # open addressing; each holds an id
        for known in range(count):
            prefetch(slots, mix(salt, distinct[min(known + _AHEAD, count - 1)]) & mask)
            slot = mix(salt, distinct[known]) & mask
            while slots[slot] >= 0:
                slot = (slot + np.uint64(1)) & mask
            slots[slot] = known
        while row < len(keys) and 2 * count < size:
            prefetch(slots, mix(salt, keys[min(row + _AHEAD, len(keys) - 1)]) & mask)
            slot = mix(salt, keys[row]) & mask
            while slots[slot] >= 0 and distinct[slots[slot]] != keys[row]:
                slot = (slot + np.uint64(1)) & mask
            if slots[slot] < 0:
                slots[slot], distinct[count] = count, keys[row]
                count += 1
            ids[row] = slots[slot]
            row += 1
        room = min(_GROWTH * size, 2 * (count + len(keys) - row))
        while size < room:
            size *= 2
    return ids
