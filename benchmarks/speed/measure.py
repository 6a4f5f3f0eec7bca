"""Whole processes, timed."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
FLOWGUARD = (sys.executable, "-m", "flowguard")
RSS_UNIT = 1 if sys.platform == "darwin" else 1024
SAMPLING_INTERVAL = 0.1  # seconds

Command = Sequence[object]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float  # peak resident memory, with that of its children
    output: str  # stdout and stderr

    @property
    def cells(self) -> list[str]:
        return [f"{self.seconds:.2f}", f"{self.cpu_seconds:.1f}", f"{self.gigabytes:.2f}"]


COST_COLUMNS = ("Seconds", "CPU seconds", "Peak GB")


def measure(*command: object, runs: int = 1) -> Cost:
    return race({"": command}, runs)[""]


def race(commands: Mapping[str, Command], runs: int = 3) -> dict[str, Cost]:
    """Each command's run of median time. They take turns, so that a slow spell of the machine hits all."""
    rounds = [{name: _once(command) for name, command in commands.items()} for _ in range(runs)]
    return {
        name: sorted((costs[name] for costs in rounds), key=lambda cost: cost.seconds)[runs // 2]
        for name in commands
    }


def _bring_into_page_cache(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(1 << 20)
        while file.readinto(buffer):
            pass


def _once(words: Command) -> Cost:
    """It starts in an empty folder, which takes whatever it writes."""
    for word in words:
        if isinstance(word, Path) and word.is_file():
            _bring_into_page_cache(word)
    command = [str(word) for word in words]
    search = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search)}
    environment.pop("OMP_NUM_THREADS", None)  # Arrow heeds it too, and only some of the peers do
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory(prefix="flowguard-speed-") as folder, tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=environment)
        with ThreadPoolExecutor(1) as pool:
            together = pool.submit(_peak_with_children, psutil.Process(process.pid))
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read().decode(errors="replace")
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}:\n{output[-2000:]}")
    peak = max(usage.ru_maxrss * RSS_UNIT, together.result())
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1e9, output)


def _peak_with_children(process: psutil.Process) -> int:
    """Bytes, sampled until it ends. The children's files are left out: they are mostly its own libraries."""
    peak = 0
    while process.is_running():
        with suppress(psutil.Error):
            own, *others = (one.memory_info() for one in (process, *process.children(recursive=True)))
            peak = max(peak, own.rss + sum(other.rss - getattr(other, "shared", 0) for other in others))
        time.sleep(SAMPLING_INTERVAL)
    return peak


def at_least(ratio: float, target: float | None = None) -> str:
    return f"{ratio:.2f}" + ("" if target is None else _against(ratio >= target, f"at least {target:g}"))


def at_most(value: float, target: float) -> str:
    return f"{value:.2f}{_against(value <= target, f'at most {target:g}')}"


def _against(met: bool, target: str) -> str:
    return f" (target {target}: {'met' if met else '**missed**'})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _processor_info() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""


def processor_has_bfloat16() -> bool:
    """Asking PyTorch would raise this process's peak memory, which its children inherit."""
    return "avx512_bf16" in _processor_info()


def machine() -> str:
    names = [line for line in _processor_info().splitlines() if "model name" in line]
    processor = names[0].split(":")[1].strip() if names else platform.processor()
    return (
        f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"PyTorch {version('torch')}, {datetime.now(UTC):%Y-%m-%d}."
    )
