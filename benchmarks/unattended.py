"""Zeek's logs, fed an hour at a time with --state and killed at random moments, beside one whole scan.

    python -m benchmarks.unattended FOLDER [--by end|start] [--kills N] [--seed N] [--model DIR]

The logs grow by an hour before each run, and are rotated and compressed once a day. With `--by end` a
connection is logged when it ends, as Zeek does it. One process runs the command for hour after hour, to
save its start. It is sent SIGKILL at random moments, and a new one takes over. The first and the last run
are also timed as processes of their own. The exit status is 1 if a target is missed.
"""

import argparse
import difflib
import gzip
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

MOST_GROWTH = 2  # of a run's time, from the first to the last
REPEATS = 3

Logs = dict[str, tuple[bytes, dict[int, list[bytes]]]]  # by name: the header, and each hour's lines


def by_hour(folder: Path, by: str) -> Logs:
    logs: Logs = {}
    for file in sorted(folder.glob("*.log*")):
        lines = (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()).splitlines(True)
        header = b"".join(line for line in lines if line.startswith(b"#") and not line.startswith(b"#close"))
        fields = next(line for line in lines if line.startswith(b"#fields")).split()[1:]
        name, hours = file.name.removesuffix(".gz"), defaultdict(list)
        for line in (line for line in lines if not line.startswith(b"#")):
            row = dict(zip(fields, line.split(b"\t"), strict=True))
            duration = row[b"duration"] if by == "end" and name == "conn.log" else b"-"
            hours[int(float(row[b"ts"]) + float(duration.replace(b"-", b"0"))) // 3600].append(line)
        logs[name] = header, hours
    return logs


def feed(logs: Logs, hour: int, folder: Path) -> None:
    """A day's last lines are written just before its rotation, so no run sees them under the old name."""
    for name, (header, hours) in logs.items():
        file = folder / name
        with file.open("ab") as stream:
            stream.writelines([b"" if stream.tell() else header, *hours.get(hour, [])])
        if hour % 24 == 23:
            (folder / f"{name}.{hour}.gz").write_bytes(gzip.compress(file.read_bytes(), 1))
            file.unlink()


def scan(arguments: list[str]) -> tuple[int, float]:
    """The command's status, and its processor time."""
    from flowguard.cli.main import run

    began = time.process_time()
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        return run(arguments), time.process_time() - began


def process_seconds(arguments: list[str], state: Path) -> float:
    """Processor time of the command by itself, each time from a copy of the state."""
    times = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as copy:
            if state.exists():
                shutil.copytree(state, copy, dirs_exist_ok=True)
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            command = [sys.executable, "-m", "flowguard", *arguments, "--state", copy]
            subprocess.run(command, check=True, capture_output=True)
            times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]))
    return statistics.median(times)


class Runner:
    def __init__(self) -> None:
        self.kills = 0
        self._start()

    def _start(self) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process = self._pool.submit(os.getpid).result()

    def run(self, arguments: list[str]) -> float:
        status, seconds = self._pool.submit(scan, arguments).result()
        if status:
            raise SystemExit(f"the scan ended with status {status}")
        return seconds

    def run_and_kill(self, arguments: list[str], after: float) -> None:
        self.kills += not wait([self._pool.submit(scan, arguments)], after).done
        os.kill(self._process, signal.SIGKILL)
        self._pool.shutdown()
        self._start()

    def close(self) -> None:
        self._pool.shutdown()


class Siem:
    """It keeps the last version of each case and incident."""

    def __init__(self) -> None:
        self.latest: dict[str, dict[str, Any]] = {}
        self.flow_events: list[str] = []

    def take(self, output: Path) -> None:
        if output.exists():
            document = json.loads(output.read_bytes())
            self.latest |= {one["id"]: one for one in (*document["cases"], *document["incidents"])}
            self.flow_events += [flow["event_id"] for flow in document["flows"]]
            for id in document.get("state", {}).get("withdrawn", ()):
                self.latest.pop(id, None)
            output.unlink()

    def cases(self) -> list[str]:
        """Whole records. An incident stands for what it is, as its id tells when it was first seen."""
        cases = []
        for case in (one for id, one in self.latest.items() if id.startswith("case-")):
            text = json.dumps(case | {"id": None}, indent=1)
            for id in case["incidents"]:
                text = text.replace(id, f"{self.latest[id]['start']} {self.latest[id]['summary']}")
            cases.append(text)
        return sorted(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--by", choices=("end", "start"), default="end")
    parser.add_argument("--kills", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="auto")
    options = parser.parse_args()
    logs, chance = by_hour(options.folder, options.by), random.Random(options.seed)
    hours = sorted({hour for _, own in logs.values() for hour in own})
    doomed = set(chance.sample(hours[2::2], options.kills))  # never in a new process, which only starts up

    with tempfile.TemporaryDirectory() as temporary:
        folder, state, output = (Path(temporary, name) for name in ("logs", "state", "result.json"))
        folder.mkdir()
        runner, whole, fed, fresh = Runner(), Siem(), Siem(), []
        warm: list[float] = []
        command = ["scan", "--model", options.model, "-o", str(output)]
        runner.run([*command, str(options.folder)])
        whole.take(output)
        arguments = [*command, str(folder)]
        for hour in hours:
            feed(logs, hour, folder)
            if hour in (hours[0], hours[-1]):
                fresh.append(process_seconds(arguments, state))
                output.unlink()
            if hour in doomed:
                runner.run_and_kill([*arguments, "--state", str(state)], chance.uniform(0, 1.2 * warm[-1]))
                fed.take(output)
            warm.append(runner.run([*arguments, "--state", str(state)]))
            fed.take(output)
        idle, size = process_seconds(arguments, state), sum(file.stat().st_size for file in state.iterdir())
        runner.close()

    same_cases, told = fed.cases() == whole.cases(), set(fed.flow_events)
    missed, extra = set(whole.flow_events) - told, told - set(whole.flow_events)
    wanted, found = ("\n".join(siem.cases()).splitlines() for siem in (whole, fed))
    for line in difflib.unified_diff(wanted, found, "one scan", "fed", lineterm=""):
        print(line)
    print(f"{len(hours)} runs, and {runner.kills} that were killed before they ended")
    print(f"cases: {len(fed.cases())} of {len(whole.cases())}, {'the same' if same_cases else 'DIFFERENT'}")
    print(
        f"ids of cases and incidents: {len(fed.latest.keys() & whole.latest)} of {len(whole.latest)} the same"
    )
    print(
        f"flagged flows: {len(whole.flow_events):,} in one scan; fed, {len(missed)} missed, "
        f"{len(extra)} more, {len(fed.flow_events) - len(told)} repeated"
    )
    print(f"a process: {fresh[0]:.2f} s first, {fresh[1]:.2f} s last, {idle:.2f} s with nothing new")
    days = [f"{statistics.median(warm[at : at + 24]):.2f}" for at in range(0, len(warm), 24)]
    print(f"without the start, each day's median: {', '.join(days)} s")
    print(f"the state: {size / 1e6:.1f} MB")
    return int(not same_cases or bool(missed) or fresh[1] > MOST_GROWTH * fresh[0])


if __name__ == "__main__":
    sys.exit(main())
