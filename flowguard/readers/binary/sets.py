"""NetFlow and IPFIX messages cut into sets, and sets into records."""

from dataclasses import dataclass

import numpy as np

from flowguard.flows import MICROSECONDS
from flowguard.readers.binary.messages import Batch
from flowguard.readers.binary.signatures import (
    FIRST_DATA_SET,
    IPFIX,
    IPFIX_HEADER,
    SET_HEADER,
    V5,
    V5_HEADER,
    V9,
    V9_HEADER,
)
from flowguard.readers.binary.templates import VARIABLE, Layout
from flowguard.readers.binary.words import Words
from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.hashing import combine
from flowguard.runtime.words import be16, u8

_LONG_LENGTH = 255  # two more bytes give it
_V5_RATE_BITS = 0x3FFF
_ANY_PADDING = 3  # bytes; longer padding is zeros

SET = np.dtype(
    [
        *((name, np.int64) for name in ("id", "at", "end", "order", "input", "kind", "rate")),
        ("is_cut", np.int64),
        ("exported", np.float64),  # microseconds since 1970
        ("boot", np.float64),  # likewise, when the exporter's uptime was zero; NaN if that is unknown
        ("sender_high", np.uint64),
        ("sender_low", np.uint64),
        ("stream", np.uint64),  # a key of the sender, version and observation domain
        ("session", np.uint64),  # and of the sender's port too
    ]
)


def find_sets(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The sets, and whether each message is damaged. A version 5 message is one set."""
    words, messages = batch.words, batch.messages
    found = np.empty((messages["captured"].sum() // SET_HEADER + 1, 5), np.int64)
    is_damaged = np.zeros(len(messages), bool)
    owner, *places = found[: _walk_sets(words.data, messages, found, is_damaged)].T
    sets = _headers(words, messages)[owner]
    sets["id"], sets["at"], sets["end"], sets["is_cut"] = places
    sets["order"] = sets["order"] << 16 | sets["at"] - messages["at"][owner]
    return sets, is_damaged


def _headers(words: Words, messages: np.ndarray) -> np.ndarray:
    at, kind, headers = messages["at"], messages["kind"], np.zeros(len(messages), SET)
    for name in ("order", "input", "kind", "sender_high", "sender_low"):
        headers[name] = messages[name]
    seconds = words.unsigned(at + np.where(kind == IPFIX, 4, 8), 4).astype(np.float64)
    fraction = np.where(kind == V5, words.unsigned(at + 12, 4) // 1000 % MICROSECONDS, 0)
    headers["exported"] = np.where(seconds > 0, seconds * MICROSECONDS + fraction, messages["time"])
    headers["boot"] = np.where(kind == IPFIX, np.nan, headers["exported"] - 1000 * words.unsigned(at + 4, 4))
    headers["rate"] = np.where(kind == V5, words.unsigned(at + 22, 2) & _V5_RATE_BITS, 0)
    domain = np.where(kind == V5, 0, words.unsigned(at + np.where(kind == IPFIX, 12, 16), 4))
    headers["stream"] = combine(messages["sender_high"], messages["sender_low"], kind, domain)
    headers["session"] = combine(headers["stream"], messages["port"])
    return headers


@checked_part
def _has_content(data: np.ndarray, at: int, end: int) -> bool:
    while at < end and u8(data, at) == 0:
        at += 1
    return at < end


@checked_kernel
def _walk_sets(data: np.ndarray, messages: np.ndarray, found: np.ndarray, is_damaged: np.ndarray) -> int:
    count = 0
    for number in range(len(messages)):
        message = messages[number]
        seen, end = message.at + message.captured, message.at + message.size
        at = message.at + (V9_HEADER if message.kind == V9 else IPFIX_HEADER)
        if message.kind == V5:
            at = message.at + V5_HEADER - SET_HEADER
        while at + SET_HEADER <= seen:
            name, length = (
                (FIRST_DATA_SET, end - at) if message.kind == V5 else (be16(data, at), be16(data, at + 2))
            )
            if length < SET_HEADER or at + length > end:
                is_damaged[number] = _has_content(data, at, seen)
                break
            found[count, 0], found[count, 1], found[count, 2] = number, name, at + SET_HEADER
            found[count, 3], found[count, 4] = min(at + length, seen), at + length > seen
            count, at = count + 1, at + length
    return count


@dataclass(frozen=True)
class Records:
    """Those of one layout."""

    words: Words
    layout: Layout
    sets: np.ndarray
    owner: np.ndarray  # each record's place in `sets`
    runs: np.ndarray  # where each of its runs starts: [record, run]

    def __len__(self) -> int:
        return len(self.owner)

    def of_set(self, name: str) -> np.ndarray:
        return self.sets[name][self.owner]

    def unsigned(self, element: int) -> np.ndarray | None:
        field = self.layout.fields.get(element)
        if field is None or not 1 <= field.length <= 8:
            return None
        return self.words.unsigned(self.runs[:, field.run] + field.offset, field.length)

    def number(self, *elements: int) -> np.ndarray:
        """Of these elements, the first that is not zero. NaN if the layout has none of them."""
        found = np.full(len(self), np.nan)
        for element in elements:
            if (values := self.unsigned(element)) is not None:
                found = np.where(found > 0, found, values)
        return found

    def address(self, element: int, size: int) -> np.ndarray | None:
        field = self.layout.fields.get(element)
        if field is None or field.length != size:
            return None
        return self.words.addresses(self.runs[:, field.run] + field.offset, size)

    def span(self, element: int) -> tuple[np.ndarray, np.ndarray]:
        """Where a field of any length starts, and its size."""
        field = self.layout.fields[element]
        start = self.runs[:, field.run] + field.offset
        if field.length != VARIABLE:
            return start, np.full(len(self), field.length)
        start = start + np.where(self.words.data[start] == _LONG_LENGTH, 3, 1)
        return start, self.runs[:, field.run + 1] - start


def find_records(words: Words, layout: Layout, sets: np.ndarray) -> tuple[Records, np.ndarray]:
    """Also whether each set does not fit the layout. Such a set gives no records."""
    most = int(np.sum((sets["end"] - sets["at"]) // layout.shortest)) + 1
    owner, runs = np.empty(most, np.int64), np.empty((most, len(layout.runs)), np.int64)
    misfits = np.zeros(len(sets), bool)
    count = _walk_records(words.data, sets, layout.runs, owner, runs, misfits)
    return Records(words, layout, sets, owner[:count], runs[:count]), misfits


@checked_part
def _record_end(data: np.ndarray, at: int, end: int, lengths: np.ndarray, starts: np.ndarray) -> int:
    """Past `end` if the record does not fit."""
    for run in range(len(lengths)):
        if run:
            if at >= end:
                return end + 1
            is_long = u8(data, at) == _LONG_LENGTH
            at += 3 + be16(data, at + 1) if is_long else 1 + u8(data, at)
        starts[run] = at
        at += lengths[run]
    return at


@checked_kernel
def _walk_records(
    data: np.ndarray,
    sets: np.ndarray,
    lengths: np.ndarray,
    owner: np.ndarray,
    runs: np.ndarray,
    misfits: np.ndarray,
) -> int:
    count = 0
    for number in range(len(sets)):
        at, end, before = sets[number].at, sets[number].end, count
        while True:
            following = _record_end(data, at, end, lengths, runs[count])
            if following > end:
                break
            owner[count] = number
            count, at = count + 1, following
        if end - at > _ANY_PADDING and not sets[number].is_cut and _has_content(data, at, end):
            misfits[number], count = True, before
    return count
