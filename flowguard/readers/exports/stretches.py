"""Records in groups: number the groups, cut them at silences, and sum them up."""

import numpy as np


def numbered(keys: np.ndarray) -> np.ndarray:
    """The distinct keys, numbered from zero in ascending order."""
    return np.unique(keys, return_inverse=True)[1]


def stable_order(keys: np.ndarray) -> np.ndarray:
    """`argsort`. Sorting keys that hold their own places is several times as quick, where both fit."""
    bits = len(keys).bit_length()
    if not len(keys) or (int(keys.max()) - int(keys.min())) >> (63 - bits):
        return np.argsort(keys, kind="stable")
    return np.sort((keys - keys.min()) << bits | np.arange(len(keys))) & ((1 << bits) - 1)


def stretches(keys: np.ndarray, start: np.ndarray, end: np.ndarray, silence: int) -> np.ndarray:
    """A number from zero that the records of one key share, until a longer silence than this."""
    by_start, by_end = np.lexsort((start, keys)), np.lexsort((end, keys))
    begins = np.zeros(len(keys), bool)
    # The first n records have all ended before the next starts if the nth end lies before that start.
    begins[1:] = (np.diff(keys[by_start]) != 0) | (start[by_start][1:] - end[by_end][:-1] > silence)
    numbers = np.empty(len(keys), np.int64)
    numbers[by_start] = np.cumsum(begins)
    return numbers


def total(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each record, the sum over its group. Here and below, groups are small numbers."""
    return np.bincount(groups, values)[groups]


def most(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    largest = np.full(groups.max(initial=0) + 1, np.iinfo(np.int64).min)
    np.maximum.at(largest, groups, values.astype(np.int64))
    return largest[groups]


def least(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return -most(groups, -values.astype(np.int64))


def is_first(groups: np.ndarray) -> np.ndarray:
    """Marks one record of each group, the one that comes first."""
    places = np.arange(len(groups))
    return places == least(groups, places)
