"""What a scan is asked to do."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flowguard.addresses import Network
from flowguard.errors import UsageError
from flowguard.model.calibration import SENSITIVITIES
from flowguard.readers.inputs import ReadOptions

AUTO = "auto"


@dataclass(frozen=True)
class Settings:
    reading: ReadOptions = field(default_factory=ReadOptions)
    model: str | Path = AUTO
    device: str = AUTO
    sensitivity: str = "normal"
    home: tuple[Network, ...] = ()  # if none is given, each timeline's is inferred
    keep_all: bool = False  # report benign flows too
    each: bool = False  # the inputs are unrelated recordings
    allow: Path | None = None
    indicators: tuple[Path, ...] = ()
    evidence: Path | None = None
    output: Path | None = None  # where the caller will write the result
    jobs: int | None = None  # threads that score; by default one per core
    cluster: str | None = None  # the address of a Dask scheduler
    screen: bool = True  # clear plainly benign flows without the whole network

    def __post_init__(self) -> None:
        if self.sensitivity not in SENSITIVITIES:
            raise UsageError(f"unknown sensitivity {self.sensitivity!r}: use {', '.join(SENSITIVITIES)}")
        if self.reading.meter not in ("builtin", "nfstream"):
            raise UsageError(f"unknown meter {self.reading.meter!r}: use builtin or nfstream")
        if self.jobs is not None and self.jobs < 1:
            raise UsageError("--jobs must be at least 1")
        if self.evidence and self.evidence.exists() and not self.evidence.is_dir():
            raise UsageError(f"--evidence takes a folder, and {self.evidence} is a file")


def home_networks(texts: Sequence[str] | None) -> tuple[Network, ...]:
    """The ranges given to --home-net, each perhaps a list with commas."""
    if not texts:
        return ()
    try:
        return tuple(ipaddress.ip_network(part.strip(), False) for text in texts for part in text.split(","))
    except ValueError as error:
        raise UsageError(f"--home-net takes a range such as 10.0.0.0/8: {error}") from error
