"""What one flow says of others: a DNS answer names a later connection, and a DHCP request names a host.

An announcement is a text under a key, which holds for a stretch of time. Packets and logs both make them.
"""

import copy
import zlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.protocols.nulls import at_rows
from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.hashing import SEED, mix

MAX_PER_PACKET = 1024  # more than the addresses in an opening's worth of DNS answers, each announced twice
MAX_HELD = 1 << 22  # of one kind; past this, the quarter that ends first is forgotten

SECOND = 1_000_000  # times are in microseconds
MINUTE, DAY, FOREVER = 60 * SECOND, 86_400 * SECOND, 1 << 62
# A flow stays in the meter for at least the idle time-out. So whatever is announced within this much of its
# start is known when it is linked, however flows are batched.
FORESIGHT = 100 * SECOND

ANNOUNCEMENT = np.dtype(
    [("kind", np.int64), ("key", np.uint64), ("since", np.int64), ("until", np.int64), ("text", np.int64)]
)
NOTE = np.dtype([("key", np.uint64), ("value", np.int64), ("time", np.int64)])
_NOTES, _REPEAT_AFTER = 1 << 18, 10 * MINUTE

# Keys are hashes, so their first bits cut them into even parts, and a search looks through only one.
_PART_BITS = 14
_PART_SHIFT = np.uint64(64 - _PART_BITS)


class Outbox(NamedTuple):
    """Where a packet's parser announces. Before each packet, the meter leaves room for MAX_PER_PACKET."""

    entries: np.ndarray  # ANNOUNCEMENT
    used: np.ndarray  # int64 [1]
    notes: np.ndarray  # NOTE: what parsers remember from one flow to another

    @classmethod
    def empty(cls, size: int) -> "Outbox":
        return cls(np.empty(size, ANNOUNCEMENT), np.zeros(1, np.int64), np.zeros(_NOTES, NOTE))


class Announced(NamedTuple):
    """Many announcements of one kind, as a log's rows make them: the arguments of `Announcements.add`."""

    kind: int
    keys: np.ndarray
    since: np.ndarray
    until: np.ndarray
    texts: pa.Array


def announcement_kind(name: str) -> int:
    return zlib.crc32(name.encode())


@checked_part
def address_key(high: Any, low: Any, detail: Any) -> Any:
    """A key for an address's halves and one more number, such as a port or another key. Takes arrays too."""
    return mix(mix(mix(np.uint64(SEED), high), low), detail)


def address_halves(flows: pa.Table, side: str) -> np.ndarray:
    """The high halves and the low halves of one side's addresses, for `address_key`."""
    return addresses.halves(flows[f"{side}_ip"]).T


def flow_starts(flows: pa.Table) -> np.ndarray:
    return np.asarray(flows["start"].cast(pa.int64()).fill_null(0))


def connection_starts(flows: pa.Table) -> np.ndarray:
    """Earlier than a flow's own start, if a time-out cut its connection."""
    ages = np.asarray(flows["connection_age"].fill_null(0))
    return flow_starts(flows) - np.rint(ages * SECOND).astype(np.int64)


@checked_part
def packet_time(packet: Any) -> int:
    return packet.time // 1000


@checked_part
def note_of(outbox: Outbox, kind: int, key: Any) -> Any:
    """The note under a key, which starts as zeros. Room is limited, so any call may wipe another."""
    hashed = mix(key, kind)
    note = outbox.notes[np.int64(hashed) & (len(outbox.notes) - 1)]
    if note.key != hashed:
        note.key, note.value, note.time = hashed, 0, 0
    return note


@checked_part
def is_news(note: Any, value: int, time: int) -> bool:
    """Note a value, and give whether to announce it: a repeat is announced only now and then."""
    if note.value == value and 0 <= time - note.time < _REPEAT_AFTER:
        return False
    note.value, note.time = value, time
    return True


@checked_part
def announce(outbox: Outbox, kind: int, key: Any, since: int, until: int, text: int) -> None:
    """`text` is a reference into the meter's texts, and `since` reaches back by FORESIGHT at the most.

    An announcement that ends before it begins only withdraws the one before it.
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

    def so_far(self) -> "Announcements":
        """A copy that later ones do not reach, for another thread to search. It shares the arrays."""
        earlier = Announcements()
        earlier._kinds = {kind: copy.copy(held) for kind, held in self._kinds.items()}
        return earlier

    def as_table(self) -> pa.Table:
        """With the columns of ANNOUNCEMENT, and the texts themselves. There must be at least one."""
        return pa.concat_tables(held.as_table(kind) for kind, held in self._kinds.items())

    def __contains__(self, kind: int) -> bool:
        return kind in self._kinds

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def is_complete(self, kind: int, times: np.ndarray) -> np.ndarray:
        """Whether none that might hold at each time has been forgotten for lack of room."""
        return times > (self._kinds[kind].forgotten_until if kind in self else -FOREVER)

    def find(self, kind: int, keys: np.ndarray, times: np.ndarray, ahead: int = 0) -> pa.Array:
        """For each key, the latest text that was announced by its time, if that still holds.

        Failing that, the next one, if it comes within `ahead`: at most FORESIGHT.
        """
        if kind not in self:
            return pa.nulls(len(keys), pa.string())
        return self._kinds[kind].find(keys, times, ahead)


class _Held:
    """One kind's announcements, sorted by key and then by `since`. `text` is a place in `_texts`.

    Adding makes new arrays, and leaves the old ones as they were for any copy that holds them.
    """

    def __init__(self) -> None:
        self._columns = {name: np.empty(0, ANNOUNCEMENT[name]) for name in ("key", "since", "until", "text")}
        self._texts = pa.array([], pa.string())
        self._part_starts = _part_starts(self._columns["key"])
        self.forgotten_until = -FOREVER

    def add(self, keys: np.ndarray, since: np.ndarray, until: np.ndarray, texts: pa.Array) -> None:
        encoded = texts.dictionary_encode()
        order = np.lexsort((since, keys))
        keys, since, until = keys[order], since[order], until[order]
        text = encoded.indices.to_numpy()[order].astype(np.int64) + len(self._texts)
        # Most announcements repeat the one before, and only change when it ends.
        repeats = (keys[1:] == keys[:-1]) & (text[1:] == text[:-1])
        repeats &= since[1:] <= np.minimum(until[:-1], until[1:])
        firsts = np.flatnonzero(np.append(True, ~repeats))
        new = {
            "key": keys[firsts],
            "since": since[firsts],
            "until": until[np.append(firsts[1:], len(keys)) - 1],
            "text": text[firsts],
        }
        places = self._places(new["key"], new["since"])
        self._columns = {name: np.insert(held, places, new[name]) for name, held in self._columns.items()}
        self._texts = pa.concat_arrays([self._texts, encoded.dictionary])
        self._part_starts = self._part_starts + _part_starts(new["key"])
        if len(self._columns["key"]) > MAX_HELD:
            self._forget_earliest()

    def find(self, keys: np.ndarray, times: np.ndarray, ahead: int) -> pa.Array:
        held, chosen = self._columns, self._places(keys, times)
        columns = held["key"], held["since"], held["until"], held["text"]
        _choose(*columns, keys.copy(), times.copy(), ahead, chosen)
        return at_rows(self._texts, chosen)

    def as_table(self, kind: int) -> pa.Table:
        texts = self._texts.take(self._columns["text"])
        return pa.table(self._columns | {"text": texts, "kind": np.full(len(texts), kind)})

    def _places(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        held, places = self._columns, np.empty(len(keys), np.int64)
        _search(held["key"], held["since"], self._part_starts, keys.copy(), times.copy(), places)
        return places

    def _forget_earliest(self) -> None:
        kept = np.sort(np.argpartition(self._columns["until"], -(MAX_HELD * 3 // 4))[-(MAX_HELD * 3 // 4) :])
        self._columns = {name: held[kept] for name, held in self._columns.items()}
        self._part_starts = _part_starts(self._columns["key"])
        self.forgotten_until = max(self.forgotten_until, int(self._columns["until"].min()))
        encoded = pc.dictionary_encode(self._columns["text"])
        self._texts = self._texts.take(encoded.dictionary)
        self._columns["text"] = encoded.indices.to_numpy().astype(np.int64)


def _part_starts(keys: np.ndarray) -> np.ndarray:
    """How many of the keys lie before each part, and in all."""
    return np.cumsum(np.bincount((keys >> _PART_SHIFT).view(np.int64) + 1, minlength=(1 << _PART_BITS) + 1))


@checked_kernel
def _search(
    keys: np.ndarray,
    times: np.ndarray,
    part_starts: np.ndarray,
    wanted_keys: np.ndarray,
    wanted_times: np.ndarray,
    places: np.ndarray,
) -> None:
    """`numpy.searchsorted` from the right, on two columns."""
    for row in range(len(places)):
        part = np.int64(wanted_keys[row] >> _PART_SHIFT)
        low, high = part_starts[part], part_starts[part + 1]
        while low < high:
            middle = (low + high) // 2
            key = keys[middle]
            if key < wanted_keys[row] or (key == wanted_keys[row] and times[middle] <= wanted_times[row]):
                low = middle + 1
            else:
                high = middle
        places[row] = low


@checked_kernel
def _choose(
    keys: np.ndarray,
    since: np.ndarray,
    until: np.ndarray,
    texts: np.ndarray,
    wanted_keys: np.ndarray,
    times: np.ndarray,
    ahead: int,
    places: np.ndarray,
) -> None:
    """Turn each place from `_search` into the text of the announcement before it, or at it, or into -1."""
    for row in range(len(places)):
        at, key, time = places[row], wanted_keys[row], times[row]
        if at > 0 and keys[at - 1] == key and until[at - 1] >= time:
            places[row] = texts[at - 1]
        elif at < len(keys) and keys[at] == key and since[at] <= min(time + ahead, until[at]):
            places[row] = texts[at]
        else:
            places[row] = -1
