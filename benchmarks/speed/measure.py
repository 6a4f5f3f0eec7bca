"""Whole processes, timed."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]
FLOWGUARD = (sys.executable, "-m", "flowguard")
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float  # peak resident memory of the largest process
    output: str  # stdout and stderr

    @property
    def cells(self) -> list[str]:
        return [f"{self.seconds:.2f}", f"{self.cpu_seconds:.1f}", f"{self.gigabytes:.2f}"]


COST_COLUMNS = ("Seconds", "CPU seconds", "Peak GB")


def measure(*command: object, runs: int = 1) -> Cost:
    """The run of median time. Each starts in an empty folder, which takes whatever it writes."""
    costs = sorted(
        (_once([str(word) for word in command]) for _ in range(runs)), key=lambda cost: cost.seconds
    )
    return costs[runs // 2]


def _once(command: list[str]) -> Cost:
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory(prefix="flowguard-speed-") as folder, tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read().decode(errors="replace")
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}:\n{output[-2000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT / 1e9, output)


def at_least(ratio: float, target: float | None = None) -> str:
    return f"{ratio:.1f}" + ("" if target is None else _against(ratio >= target, f"at least {target:g}"))


def at_most(value: float, target: float) -> str:
    return f"{value:.2f}{_against(value <= target, f'at most {target:g}')}"


def _against(met: bool, target: str) -> str:
    return f" (target {target}: {'met' if met else '**missed**'})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    processor = names[0].split(":")[1].strip() if names else platform.processor()
    return (
        f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"PyTorch {version('torch')}, {datetime.now(UTC):%Y-%m-%d}."
    )
