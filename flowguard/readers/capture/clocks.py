"""A look ahead through several captures, to put those that share conversations on one clock."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from flowguard.errors import InputError
from flowguard.readers.capture.containers import BLOCK_BYTES, read_frames
from flowguard.readers.capture.decoder import Decoder
from flowguard.readers.capture.packets import NANOSECONDS
from flowguard.readers.capture.skew import MARK, MAX_SKEW, marks, skew
from flowguard.readers.sources import Source

SEARCH_BYTES = 256 << 20  # read in all without finding a skew, so that rotated files are not read twice
_SAMPLE_PACKETS = 1 << 14
_SAMPLE_TIME, _LEAST_SAMPLE = 600 * NANOSECONDS, 256  # clocks drift, so only sparse traffic gets longer
_NEVER = 2**63 - 1
_NEIGHBOURS = 4  # earlier files with which one is compared


@dataclass(eq=False)
class Clock:
    source: Source
    first: int  # these times are the file's own
    last: int | None = None  # if it was read to its end
    shift: int = 0  # to be added to its times
    requests: int = 0  # in its sample
    group: list["Clock"] = field(default_factory=list)  # those that it is in step with, and itself


def set_clocks(clocks: Sequence[Clock]) -> None:
    """Fill in each one's `shift`, and tell it in the report."""
    search = _Search()
    earlier: list[Clock] = []
    for clock in sorted(clocks, key=lambda clock: clock.first):
        clock.group = [clock]
        earlier = [each for each in earlier if each.last is None or each.last + MAX_SKEW >= clock.first]
        if earlier and search.bytes_left > 0:
            search.align(clock, earlier[-_NEIGHBOURS:][::-1])
        earlier.append(clock)
    for group in (clock.group for clock in clocks if clock is clock.group[0]):
        # Which clock is right cannot be known. Flows start with the clients' packets, so those keep theirs.
        kept = max(group, key=lambda clock: (clock.requests, -clock.source.index))
        base = kept.shift
        for clock in group:
            clock.shift -= base
            if clock.shift:
                way = "behind" if clock.shift > 0 else "ahead of"
                clock.source.report.notice(
                    f"its clock is {abs(clock.shift) / NANOSECONDS:.6f} s {way} that of "
                    f"{kept.source.report.path}, so its times were corrected"
                )


class _Search:
    def __init__(self) -> None:
        self.bytes_left: float = SEARCH_BYTES
        self._decoder = Decoder()

    def align(self, clock: Clock, others: list[Clock]) -> None:
        own = self._sample(clock, 0, _NEVER)
        own = own[(own["time"] - clock.first <= _SAMPLE_TIME) | (np.arange(len(own)) < _LEAST_SAMPLE)]
        if not len(own):
            return
        ways = np.union1d(own["way"], own["way_back"])
        start, end = int(own["time"].min()) - MAX_SKEW, int(own["time"].max()) + MAX_SKEW
        for other in others:
            theirs = self._sample(other, start, end, ways)
            ahead = skew(theirs, own)
            if ahead is None:
                continue
            if np.isin(own["way"], theirs["way"]).mean() < 0.5:  # else they are copies, and rank alike
                clock.requests, other.requests = int(own["opens"].sum()), int(theirs["opens"].sum())
            clock.shift, clock.group = other.shift - ahead, other.group
            clock.group.append(clock)
            if ahead:
                self.bytes_left = np.inf
            return

    def _sample(self, clock: Clock, start: int, end: int, ways: np.ndarray | None = None) -> np.ndarray:
        """The marks of a file's first packets between two times, in these directions or in any."""
        parts = [np.zeros(0, MARK)]
        wanted = _SAMPLE_PACKETS if ways is None else 16 * _SAMPLE_PACKETS  # those may begin long before
        for data, packets in self._frames(clock):
            times = packets["time"]
            if times.max() >= start:
                self._decoder.decode(data, packets, clock.source.index)
                found = marks(data, packets[(times >= start) & (times <= end)])
                parts.append(found if ways is None else found[np.isin(found["way"], ways)])
                wanted -= len(parts[-1])
            if wanted <= 0 or times.min() > end:
                break
        return np.concatenate(parts)

    def _frames(self, clock: Clock) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        last = clock.first
        with suppress(InputError), clock.source.open() as stream:  # the real pass reports any damage
            for data, packets in read_frames(stream, clock.source.head):
                if self.bytes_left <= 0:
                    return
                self.bytes_left -= BLOCK_BYTES
                last = max(last, int(packets["time"].max()))
                yield data, packets
        clock.last = last
