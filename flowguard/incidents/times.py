"""When flows start and end, and how many there are over time."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from flowguard.flows import MICROSECONDS, numbers

# A damaged record may claim any time. These limits keep it printable in every format.
LONGEST = 1e9  # seconds
LATEST = 253_402_300_799 * MICROSECONDS  # the end of the year 9999
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Bin widths in microseconds, from a millisecond up. Each divides the next, so bins can be merged exactly.
STEPS = tuple(
    int(seconds * 1e6)
    for seconds in (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 21_600, 86_400, 864_000, 8_640_000, 8.64e10)
)
MAX_BINS = 10_000


def flow_times(flows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's start and end in microseconds; 0 stands in for a missing start or duration."""
    start = numbers(flows, "start", 0)
    seconds = np.clip(np.nan_to_num(flows["duration"].to_numpy()), 0, LONGEST)
    end = start + np.rint(seconds * MICROSECONDS).astype(np.int64)
    return np.minimum(start, LATEST), np.minimum(end, LATEST)


def to_datetime(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else EPOCH + timedelta(microseconds=microseconds)


@dataclass
class FlowHistogram:
    """Flows counted by their start, in a bounded number of bins."""

    step: int = STEPS[0]
    first: int | None = None  # earliest start, in microseconds
    last: int | None = None  # latest start
    end: int | None = None  # latest end
    counts: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.int64))  # all flows; flagged

    def add(self, flows: pa.Table, flagged: np.ndarray) -> None:
        timed = np.asarray(flows["start"].is_valid())
        if not timed.any():
            return
        start, end, flagged = (values[timed] for values in (*flow_times(flows), flagged))
        old_times = self._bin_starts()
        self.first = first = int(start.min(initial=start[0] if self.first is None else self.first))
        self.last = last = int(start.max(initial=first if self.last is None else self.last))
        self.end = int(end.max(initial=last if self.end is None else self.end))
        self.step = next(step for step in STEPS if last // step - first // step < MAX_BINS)
        origin, size = first // self.step, last // self.step - first // self.step + 1
        bins = start // self.step - origin
        self.counts = np.stack(
            [
                np.bincount(new, minlength=size) + np.bincount(old_times // self.step - origin, old, size)
                for new, old in zip((bins, bins[flagged]), self.counts, strict=True)
            ]
        ).astype(np.int64)

    def _bin_starts(self) -> np.ndarray:
        return ((self.first or 0) // self.step + np.arange(self.counts.shape[1])) * self.step

    def binned(self, bins: int) -> np.ndarray:
        """All flows and flagged flows, [2, bins], in equal parts of the time from `first` to `end`."""
        first, end = self.first or 0, self.end or 0
        elapsed = (self._bin_starts() - first) / max(end - first, 1)
        places = np.clip(elapsed * bins, 0, bins - 1).astype(np.intp)
        return np.stack([np.bincount(places, row, bins) for row in self.counts]).astype(np.int64)
