"""What a scan is asked to do."""

import ipaddress
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.errors import UsageError
from flowguard.model.calibration import SENSITIVITIES
from flowguard.pipeline.period import ALWAYS, Period
from flowguard.readers.inputs import InputReport, ReadOptions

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
    state: Path | None = None  # the folder in which a run leaves what the next one needs
    period: Period = ALWAYS

    def __post_init__(self) -> None:
        if self.sensitivity not in SENSITIVITIES:
            raise UsageError(f"unknown sensitivity {self.sensitivity!r}: use {', '.join(SENSITIVITIES)}")
        if self.reading.meter not in ("builtin", "nfstream"):
            raise UsageError(f"unknown meter {self.reading.meter!r}: use builtin or nfstream")
        if self.jobs is not None and self.jobs < 1:
            raise UsageError("--jobs must be at least 1")
        if self.evidence and self.evidence.exists() and not self.evidence.is_dir():
            raise UsageError(f"--evidence takes a folder, and {self.evidence} is a file")
        if self.state:
            self._check_state()

    def _check_state(self) -> None:
        refusals = {
            "--each": (self.each, "a state follows one timeline; give each recording a folder of its own"),
            "--until": (self.period.until != ALWAYS.until, "later flows would be read and never reported"),
            "--evidence": (self.evidence, "a run sees only the new packets; scan again with --since instead"),
        }
        for option, (is_given, why) in refusals.items():
            if is_given:
                raise UsageError(f"--state cannot be used with {option}: {why}")

    def described(self, device: str, reports: list[InputReport], inferred: Iterable[str]) -> dict[str, Any]:
        """The settings that shape the result, for its record."""
        inferred = list(dict.fromkeys(inferred))
        usual_zone = next((report.timezone for report in reports if report.timezone), "UTC")
        return {
            "model": str(self.model),
            "device": device,
            "meter": self.reading.meter,
            "sensitivity": self.sensitivity,
            "home_net": [*map(str, self.home or PRIVATE_NETWORKS), *inferred],
            "timezone": self.reading.timezone or usual_zone,
            "mapping": self.reading.mapping and str(self.reading.mapping),
            "allow": self.allow and str(self.allow),
            "all": self.keep_all,
            "each": self.each,
            "home_net_inferred": inferred,
            "indicators": list(map(str, self.indicators)),
            "state": self.state and str(self.state),
            **self.period.limits(),
            "screen": self.screen,
        }


def home_networks(texts: Sequence[str] | None) -> tuple[Network, ...]:
    """The ranges given to --home-net, each perhaps a list with commas."""
    if not texts:
        return ()
    try:
        return tuple(ipaddress.ip_network(part.strip(), False) for text in texts for part in text.split(","))
    except ValueError as error:
        raise UsageError(f"--home-net takes a range such as 10.0.0.0/8: {error}") from error
