"""`--since` and `--until`: the flows that are judged. All others are only their context."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from flowguard.errors import InputError, UsageError
from flowguard.flows import numbers

EARLIEST, LATEST = -(1 << 62), 1 << 62
FIRST_TIME = 10**14  # microseconds: in 1973. A smaller number is no count of seconds, but perhaps a date.


@dataclass(frozen=True)
class Period:
    """A flow is in it if it starts at `since` or later, and before `until`. Both are in microseconds."""

    since: int = EARLIEST
    until: int = LATEST

    @property
    def is_limited(self) -> bool:
        return self != ALWAYS

    def holds(self, flows: pa.Table) -> np.ndarray:
        if not self.is_limited:
            return np.ones(len(flows), bool)
        starts = numbers(flows, "start", LATEST)  # a flow without a time is in no range
        return (starts >= self.since) & (starts < self.until)

    def limits(self) -> dict[str, str | None]:
        """As a result's settings have them."""
        limits = {"since": self.since, "until": self.until}
        return {name: None if at in (EARLIEST, LATEST) else spelled(at) for name, at in limits.items()}

    def __str__(self) -> str:
        return " ".join(f"{name} {time}" for name, time in self.limits().items() if time)


ALWAYS = Period()


def spelled(microseconds: int) -> str:
    return f"{np.datetime64(microseconds, 'us')}".removesuffix(".000000") + "Z"


def period_of(since: str | datetime | None, until: str | datetime | None, zone: str | None) -> Period:
    """A time that names no zone is in `zone`, or else in UTC."""
    period = Period(
        EARLIEST if since is None else _time("--since", str(since), zone),
        LATEST if until is None else _time("--until", str(until), zone),
    )
    if period.since >= period.until:
        raise UsageError(f"--since must be before --until, but the range is {period}")
    return period


def _time(option: str, text: str, zone: str | None) -> int:
    from flowguard.readers.exports.times import Clock, check_zone

    check_zone(zone)
    clock, advice = Clock(zone), "write it as 2024-03-09 or '2024-03-09 14:30'"
    try:
        (time,), _ = clock.read(pa.array([text.strip()]))
    except InputError as error:
        raise UsageError(f"{option}: {str(error).rpartition(': ')[0]}; {advice}") from error
    if clock.dateless or np.isnan(time) or (text.strip().isdigit() and time < FIRST_TIME):
        raise UsageError(f"{option} takes a date, with a time if you like, and not {text!r}; {advice}")
    return int(time)
