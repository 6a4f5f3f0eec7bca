"""What one flow says of others: a DNS answer names a later connection, and a DHCP request names a host.

An announcement is a text under a key, which holds for a stretch of time. Packets and logs both make them.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.hashing import SEED, mix

MAX_PER_PACKET = 32
MAX_HELD = 1 << 22  # of one kind; past this, the quarter that ends first is forgotten

ANNOUNCEMENT = np.dtype(
    [("kind", np.int64), ("key", np.uint64), ("since", np.int64), ("until", np.int64), ("text", np.int64)]
)


class Outbox(NamedTuple):
    """Where a packet's parser announces. Before each packet, the meter leaves room for MAX_PER_PACKET."""

    entries: np.ndarray  # ANNOUNCEMENT
    used: np.ndarray  # int64 [1]


def announcement_kind(name: str) -> int:
    return zlib.crc32(name.encode())


@checked_part
def address_key(high: Any, low: Any, detail: Any) -> Any:
    """A key for an address's halves and one more number, such as a port or another key. Takes arrays too."""
    return mix(mix(mix(np.uint64(SEED), high), low), detail)


@checked_part
def announce(outbox: Outbox, kind: int, key: Any, since: int, until: int, text: int) -> None:
    """Times are in microseconds, and `text` is a reference into the meter's texts.

    A flow leaves the meter once it has been idle for the time-out, so `since` can reach back no further.
    """
    if outbox.used[0] < len(outbox.entries):
        entry = outbox.entries[outbox.used[0]]
        entry.kind, entry.key, entry.since, entry.until, entry.text = kind, key, since, until, text
        outbox.used[0] += 1


class Announcements:
    """All that the inputs of one timeline have announced so far."""

    def __init__(self) -> None:
        self._kinds: dict[int, _Held] = {}

    def add(self, kind: int, keys: np.ndarray, since: np.ndarray, until: np.ndarray, texts: pa.Array) -> None:
        """Each call should cover one stretch of time. A null text announces nothing."""
        said = np.asarray(texts.is_valid())
        if said.any():
            self._kinds.setdefault(kind, _Held()).add(keys[said], since[said], until[said], texts.drop_null())

    def __contains__(self, kind: int) -> bool:
        return kind in self._kinds

    def find(self, kind: int, keys: np.ndarray, times: np.ndarray) -> pa.Array:
        """For each key, the latest text that was announced by its time, if that still holds."""
        return self._kinds[kind].find(keys, times) if kind in self else pa.nulls(len(keys), pa.string())


class _Held:
    """One kind's announcements, sorted by key and then by `since`. `text` is a place in `_texts`."""

    def __init__(self) -> None:
        self._columns = {name: np.empty(0, ANNOUNCEMENT[name]) for name in ("key", "since", "until", "text")}
        self._texts = pa.array([], pa.string())

    def add(self, keys: np.ndarray, since: np.ndarray, until: np.ndarray, texts: pa.Array) -> None:
        encoded = texts.dictionary_encode()
        order = np.lexsort((since, keys))
        keys, since, until = keys[order], since[order], until[order]
        text = encoded.indices.to_numpy()[order].astype(np.int64) + len(self._texts)
        # Most announcements repeat the one before, which then only holds for longer.
        repeats = (keys[1:] == keys[:-1]) & (text[1:] == text[:-1]) & (since[1:] <= until[:-1])
        firsts = np.flatnonzero(np.append(True, ~repeats))
        new = {
            "key": keys[firsts],
            "since": since[firsts],
            "until": np.maximum.reduceat(until, firsts),
            "text": text[firsts],
        }
        places = self._places(new["key"], new["since"])
        self._columns = {name: np.insert(held, places, new[name]) for name, held in self._columns.items()}
        self._texts = pa.concat_arrays([self._texts, encoded.dictionary])
        if len(self._columns["key"]) > MAX_HELD:
            self._forget_earliest()

    def find(self, keys: np.ndarray, times: np.ndarray) -> pa.Array:
        held = self._columns
        latest = self._places(keys, times) - 1
        holds = (latest >= 0) & (held["key"][latest] == keys) & (held["until"][latest] >= times)
        return self._texts.take(pa.array(held["text"][latest], mask=~holds))

    def _places(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        places = np.empty(len(keys), np.int64)
        _search(self._columns["key"], self._columns["since"], keys.copy(), times.copy(), places)
        return places

    def _forget_earliest(self) -> None:
        kept = np.sort(np.argpartition(self._columns["until"], -(MAX_HELD * 3 // 4))[-(MAX_HELD * 3 // 4) :])
        self._columns = {name: held[kept] for name, held in self._columns.items()}
        encoded = pc.dictionary_encode(self._columns["text"])
        self._texts = self._texts.take(encoded.dictionary)
        self._columns["text"] = encoded.indices.to_numpy().astype(np.int64)


@checked_kernel
def _search(
    keys: np.ndarray, times: np.ndarray, wanted_keys: np.ndarray, wanted_times: np.ndarray, places: np.ndarray
) -> None:
    """`numpy.searchsorted` from the right, on two columns."""
    for row in range(len(places)):
        low, high = 0, len(keys)
        while low < high:
            middle = (low + high) // 2
            key = keys[middle]
            if key < wanted_keys[row] or (key == wanted_keys[row] and times[middle] <= wanted_times[row]):
                low = middle + 1
            else:
                high = middle
        places[row] = low
