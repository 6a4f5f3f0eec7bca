"""Flows counted over time, in a bounded number of bins."""

from dataclasses import dataclass, field

import numpy as np

# Bin widths in microseconds, from a millisecond up. Each divides the next, so bins can be merged exactly.
STEPS = tuple(
    int(seconds * 1e6)
    for seconds in (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 21_600, 86_400, 864_000, 8_640_000, 8.64e10)
)
MAX_BINS = 10_000


@dataclass
class Activity:
    step: int = STEPS[0]
    first: int | None = None  # earliest start, in microseconds
    last: int | None = None  # latest start
    end: int | None = None  # latest end
    counts: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.int64))  # all flows; flagged

    def add(self, start: np.ndarray, end: np.ndarray, flagged: np.ndarray) -> None:
        if not len(start):
            return
        old_times = self.times()
        known = [] if self.first is None else [(self.first, self.last, self.end)]
        firsts, lasts, ends = zip((int(start.min()), int(start.max()), int(end.max())), *known, strict=True)
        first, last = min(firsts), max(lasts)
        self.first, self.last, self.end = first, last, max(ends)
        self.step = next(step for step in STEPS if last // step - first // step < MAX_BINS)
        origin, size = first // self.step, last // self.step - first // self.step + 1
        bins = start // self.step - origin
        self.counts = np.stack(
            [
                np.bincount(new, minlength=size) + np.bincount(old_times // self.step - origin, old, size)
                for new, old in zip((bins, bins[flagged]), self.counts, strict=True)
            ]
        ).astype(np.int64)

    def times(self) -> np.ndarray:
        """The start of each bin."""
        return ((self.first or 0) // self.step + np.arange(self.counts.shape[1])) * self.step

    def binned(self, bins: int) -> np.ndarray:
        """All flows and flagged flows, [2, bins], in equal parts of the time from `first` to `end`."""
        places = self.place(self.times(), bins)
        return np.stack([np.bincount(places, row, bins) for row in self.counts]).astype(np.int64)

    def place(self, times: np.ndarray, bins: int) -> np.ndarray:
        """The part in which each time falls."""
        first, end = self.first or 0, self.end or 0
        return np.clip((times - first) / max(end - first, 1) * bins, 0, bins - 1).astype(np.intp)
