"""What a reader is told, and the account it gives of each input."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Progress = Callable[[int], None]  # called with the number of bytes newly consumed


@dataclass(frozen=True)
class ReadOptions:
    meter: Literal["builtin", "nfstream"] = "builtin"
    timezone: str | None = None  # of times that name no zone; by default, what is usual for the tool
    mapping: Path | None = None
    keep_fields: bool = False  # carry an export's own columns along, under FIELD_PREFIX


@dataclass
class InputReport:
    """A record is a packet or a row. Each one read is used, or skipped under a named reason."""

    path: str
    format: str | None = None
    model: str | None = None
    error: str | None = None
    records_used: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    flows: int = 0
    alerts: int = 0
    partial: bool = False
    notices: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    timezone: str | None = None  # this machine's, if the input's local times were taken in it
    packets: int = field(default=0, compare=False)  # of a capture, even where its records are exports

    @property
    def records_read(self) -> int:
        return self.records_used + sum(self.skipped.values())

    def skip(self, reason: str, count: int) -> None:
        if count:
            self.skipped[reason] = self.skipped.get(reason, 0) + count

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def limit(self, text: str) -> None:
        """Say why attacks in this input may be missed, in a few words for the result's headline.

        They follow "limited:", as in "the traffic is sampled". The details belong in a notice.
        """
        if text not in self.limits:
            self.limits.append(text)
