"""What exporters say now and then, and which holds until they say otherwise: templates, rates, boot times."""

import numpy as np
import pyarrow as pa

MAX_KEYS = 1 << 18
UNKNOWN = -1


def latest_before(keys: np.ndarray, orders: np.ndarray, asked: np.ndarray, when: np.ndarray) -> np.ndarray:
    """For each asked key, the last place in `keys` that has it and whose order is not after `when`, or -1."""
    every_key = np.concatenate([keys, asked])
    merged = np.lexsort((np.concatenate([orders, when]), every_key))
    latest = merged[np.maximum.accumulate(np.where(merged < len(keys), np.arange(len(merged)), 0))]
    found = np.empty(len(merged), np.int64)
    found[merged] = np.where((latest < len(keys)) & (every_key[latest] == every_key[merged]), latest, -1)
    return found[len(keys) :]


class Statements:
    """Whole numbers by key. Past the limit of keys, new ones stay unknown."""

    def __init__(self) -> None:
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}

    def note(self, keys: np.ndarray, values: np.ndarray) -> None:
        """They are in the order in which they were said."""
        for known, step in ((self._first, 1), (self._last, -1)):
            distinct, places = np.unique(keys[::step], return_index=True)
            for key, value in zip(distinct.tolist(), values[::step][places].tolist(), strict=True):
                is_news = known is self._last if key in known else len(known) < MAX_KEYS
                if is_news:
                    known[key] = value

    def as_table(self) -> pa.Table:
        """What holds now."""
        keys, values = pa.array(self._last, pa.uint64()), pa.array(self._last.values(), pa.int64())
        return pa.table({"key": keys, "value": values})

    def first(self, keys: np.ndarray) -> np.ndarray:
        return _looked_up(self._first, keys)

    def last(self, keys: np.ndarray) -> np.ndarray:
        return _looked_up(self._last, keys)

    def in_force(
        self, keys: np.ndarray, orders: np.ndarray, values: np.ndarray, asked: np.ndarray, when: np.ndarray
    ) -> np.ndarray:
        """Note a batch's statements, and give the value that held for each asked key at its moment."""
        said = latest_before(keys, orders, asked, when)
        found = np.where(said >= 0, np.append(values, UNKNOWN)[said], self.last(asked))
        in_order = np.argsort(orders, kind="stable")
        self.note(keys[in_order], values[in_order])
        return found


def _looked_up(known: dict[int, int], keys: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(keys, return_inverse=True)
    return np.array([known.get(key, UNKNOWN) for key in distinct.tolist()], np.int64)[places]
