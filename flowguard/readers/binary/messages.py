"""Export messages in batches: a capture's datagrams, or the messages of an IPFIX file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flowguard.errors import InputError
from flowguard.protocols.ip import UDP_HEADER
from flowguard.readers.binary.fragments import Fragments
from flowguard.readers.binary.signatures import IPFIX, IPFIX_HEADER, KINDS, OTHER, spot_datagrams
from flowguard.readers.binary.words import Words
from flowguard.readers.capture.packets import FIRST_FRAGMENT, Block
from flowguard.readers.capture.timeline import reread_blocks
from flowguard.readers.inputs import Progress
from flowguard.readers.sources import Source
from flowguard.runtime.compiling import checked_kernel
from flowguard.runtime.hashing import mix
from flowguard.runtime.splicing import copy_ranges
from flowguard.runtime.words import be16, be64, u8

BATCH_BYTES = 4 << 20

MESSAGE = np.dtype(
    [
        ("at", np.int64),
        ("captured", np.int64),
        ("size", np.int64),  # as it was sent
        ("time", np.int64),  # of its capture, in microseconds
        ("order", np.int64),  # rises from each message to the next
        ("sender_high", np.uint64),
        ("sender_low", np.uint64),
        ("port", np.int64),  # the sender's; in an IPFIX file, whatever sets one file apart
        ("fragments", np.uint64),  # what the rest of it has in common; 0 if it is not fragmented
        ("input", np.int64),
        ("kind", np.int64),
    ]
)


@dataclass(frozen=True)
class Batch:
    words: Words
    messages: np.ndarray  # MESSAGE

    def only(self, *kinds: int) -> "Batch":
        return Batch(self.words, self.messages[np.isin(self.messages["kind"], kinds)])


def captured_batches(captures: Sequence[Source]) -> Iterator[Batch]:
    """The captures are one timeline, so a template in one rotated file serves the next."""
    counts = np.zeros((max(source.index for source in captures) + 1, KINDS), np.int64)
    waiting, order = _Waiting(), 0
    for block in reread_blocks(captures):
        kinds = np.empty(len(block.packets), np.int8)
        spot_datagrams(block.data, block.packets, kinds, counts)
        waiting.add(block, kinds, order)
        order += len(kinds)
        if waiting.size >= BATCH_BYTES:
            yield waiting.take(is_last=False)
    yield waiting.take(is_last=True)


class _Waiting:
    """The datagrams of the next batch, copied out of blocks that the capture reader reuses."""

    def __init__(self) -> None:
        self._data, self._messages = [np.zeros(0, np.uint8)], [np.zeros(0, MESSAGE)]
        self._fragments = Fragments()
        self._recent = np.zeros(0, np.uint64)
        self._bytes = 0

    @property
    def size(self) -> int:
        return self._bytes + self._fragments.new_bytes

    def add(self, block: Block, kinds: np.ndarray, order: int) -> None:
        keys = self._fragments.add(block)
        rows = np.flatnonzero(kinds != OTHER)
        packets, messages = block.packets[rows], np.zeros(len(rows), MESSAGE)
        start = packets["at"] + packets["payload_at"]
        messages["size"] = (block.data[start - 4].astype(np.int64) << 8 | block.data[start - 3]) - UDP_HEADER
        messages["captured"] = np.minimum(packets["ip_end"] - packets["payload_at"], messages["size"])
        messages["time"], messages["order"] = packets["time"] // 1000, order + rows
        messages["sender_high"], messages["sender_low"] = packets["src_high"], packets["src_low"]
        messages["port"], messages["input"] = packets["src_port"], packets["input"]
        messages["fragments"], messages["kind"] = (
            keys[rows] * (packets["fragment"] == FIRST_FRAGMENT),
            kinds[rows],
        )
        self._append(block.data, start, messages)

    def take(self, is_last: bool) -> Batch:
        messages = np.concatenate(self._messages)
        rows = np.flatnonzero(messages["fragments"])
        joined, starts, sizes = self._fragments.join(messages["fragments"][rows], messages["time"][rows])
        is_longer = sizes - UDP_HEADER > messages["captured"][rows]
        longer = rows[is_longer]
        messages["at"][longer] = self._bytes + starts[is_longer] + UDP_HEADER
        messages["captured"][longer] = np.minimum(sizes[is_longer] - UDP_HEADER, messages["size"][longer])
        words = Words(*self._data, joined)
        # One that lacks fragments gets one more batch in which they may come.
        waits = (messages["fragments"] != 0) & (messages["captured"] < messages["size"]) & (not is_last)
        waits[: len(self._messages[0])] = False
        self._data, self._messages, self._bytes = [], [], 0
        self._append(words.data, messages["at"][waits], messages[waits])
        return Batch(words, self._without_copies(words, messages[~waits]))

    def _append(self, data: np.ndarray, starts: np.ndarray, messages: np.ndarray) -> None:
        copied, offsets = copy_ranges(data, starts, messages["captured"])
        messages["at"] = self._bytes + offsets[:-1]
        if len(messages) or not self._messages:
            self._data.append(copied)
            self._messages.append(messages)
        self._bytes += len(copied)

    def _without_copies(self, words: Words, messages: np.ndarray) -> np.ndarray:
        """Messages are numbered, so one that is the same throughout was recorded, or sent, twice.

        The capture reader's test looks only at the first bytes, in which a burst of exports can be alike.
        """
        hashes = np.empty(len(messages), np.uint64)
        _hash_messages(words.data, messages, hashes)
        distinct, first = np.unique(hashes, return_index=True)
        is_cut = messages["captured"] < messages["size"]  # its number may be lost, and it must be counted
        kept = np.union1d(first[~np.isin(distinct, self._recent)], np.flatnonzero(is_cut))
        self._recent = distinct
        return messages[kept]


@checked_kernel
def _hash_messages(data: np.ndarray, messages: np.ndarray, hashes: np.ndarray) -> None:
    for number in range(len(messages)):
        message = messages[number]
        hashed = mix(mix(message.sender_high, message.sender_low), message.size)
        at, end = message.at, message.at + message.captured
        while at + 8 <= end:
            hashed, at = mix(hashed, be64(data, at)), at + 8
        while at < end:
            hashed, at = mix(hashed, u8(data, at)), at + 1
        hashes[number] = hashed


def file_batches(source: Source, progress: Progress | None) -> Iterator[Batch]:
    """RFC 5655: messages end to end. Raises InputError if the rest of the file is unreadable."""
    rest, passed = np.zeros(0, np.uint8), 0
    own_port = source.stretch.input_number if source.stretch else source.index
    with source.open(progress) as stream:
        while chunk := stream.read(BATCH_BYTES):
            words = Words(rest, np.frombuffer(chunk, np.uint8))
            data = words.data[: len(rest) + len(chunk)]
            bounds = np.zeros(len(data) // IPFIX_HEADER + 1, np.int64)
            count, is_damaged = find_messages(data, bounds)
            messages = np.zeros(count, MESSAGE)
            messages["at"], messages["order"] = bounds[:count], passed + bounds[:count]
            messages["captured"] = messages["size"] = np.diff(bounds[: count + 1])
            messages["port"], messages["input"], messages["kind"] = own_port, source.index, IPFIX
            yield Batch(words, messages)
            rest, passed = data[bounds[count] :], passed + int(bounds[count])
            if is_damaged:
                raise InputError(f"damaged message (at byte {passed:,})")
    if len(rest):
        raise InputError(f"the file ends in the middle of a message (at byte {passed:,})")


@checked_kernel
def find_messages(data: np.ndarray, bounds: np.ndarray) -> tuple[int, bool]:
    """Gives the count of whole messages, and whether what follows them is no message."""
    count = at = 0
    while at + IPFIX_HEADER <= len(data):
        size = be16(data, at + 2)
        if be16(data, at) != 10 or size < IPFIX_HEADER:
            return count, True
        if at + size > len(data):
            break
        count, at = count + 1, at + size
        bounds[count] = at
    return count, False
