"""What cases, leads and a list of indicators add to a scan.

    python -m benchmarks.cases [ORDINARY...] [--incidents N] [--entries N]

The first scan is of the example's attacks, cut short and repeated on different hosts: few flows for each
incident, which is the worst case. Any ORDINARY inputs are scanned too. Times are the processor time of
the whole command, with its kernels already compiled. The exit status is 1 if a target is missed.
"""

import argparse
import functools
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import flowguard
from flowguard.cli.main import main as command_line
from flowguard.cli.main import run
from flowguard.incidents import collector
from flowguard.incidents.conversations import ConversationLog
from flowguard.incidents.indicator_list import load_indicators
from flowguard.incidents.leads import LeadLog
from flowguard.reports.formats import json as json_format

EXAMPLE = Path(__file__).parents[1] / "examples" / "office.pcap"
FLOWS_PER_PAIR = 40
MOST_SHARE, MOST_SECONDS = 0.10, 2.0
PARTS = [
    (ConversationLog, "add"),
    (collector, "build_cases"),
    (collector, "nominate"),
    (LeadLog, "add"),
    (LeadLog, "finish"),
    (json_format, "case_record"),
]


@contextmanager
def timing_the_parts() -> Iterator[list[float]]:
    spent: list[float] = []

    def timed(function: Callable) -> Callable:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            began = time.thread_time()
            try:
                return function(*arguments, **options)
            finally:
                spent.append(time.thread_time() - began)

        return wrapper

    with ExitStack() as stack:
        for owner, name in PARTS:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        yield spent


def timed_scan(inputs: list[Path], output: Path) -> tuple[float, float]:
    """In a new process: the seconds of the whole command, and those of cases and leads."""
    with timing_the_parts() as spent, suppress(SystemExit):
        sys.argv = ["flowguard", "scan", *map(str, inputs), "--incidents", "-o", str(output)]
        command_line()
    return time.process_time(), sum(spent)


def share_of_cases(name: str, inputs: list[Path], output: Path) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        whole, own = pool.submit(timed_scan, inputs, output).result()
    document = json.loads(output.read_text())
    flows = sum(one["flows"] for one in document["inputs"])
    counts = f"{flows:,} | {len(document['incidents']):,} | {len(document['cases']):,}"
    print(f"| {name} | {counts} | {whole - own:.1f} s | {own:.2f} s | {own / (whole - own):.1%} |")
    return own / (whole - own)


def many_incidents(folder: Path, count: int) -> Path:
    path = folder / "many.parquet"
    run(["convert", str(EXAMPLE), "-o", str(path)])
    flows = pd.read_parquet(path, dtype_backend="pyarrow").sort_values("start")
    incidents = flowguard.scan(EXAMPLE).incidents
    sources = [ip for incident in incidents for ip in incident.sources]
    flows = flows[flows["src_ip"].isin(sources)].groupby(["src_ip", "dst_ip"]).head(FLOWS_PER_PAIR)
    flows = flows[flows["dst_ip"].isin([ip for incident in incidents for ip in incident.targets])]
    copies = -(-count // len(incidents))
    copy = np.repeat(np.arange(copies), len(flows))
    flows = flows.iloc[np.tile(np.arange(len(flows)), copies)].reset_index(drop=True)
    for end in ("src_ip", "dst_ip"):
        network = flows[end].astype(str).str.startswith("192.168.").map({True: "10", False: "45"})
        host = flows[end].astype(str).str.rpartition(".")[2]
        flows[end] = network + pd.Series([f".{one >> 8}.{one & 255}." for one in copy.tolist()]) + host
    flows.to_parquet(path)
    return path


def lists_of_indicators(count: int) -> dict[str, str]:
    numbers = np.random.default_rng(0).integers(1 << 24, 223 << 24, count // 2).tolist()
    ips = [f"{one >> 24}.{one >> 16 & 255}.{one >> 8 & 255}.{one & 255}" for one in numbers]
    names = [f"host-{one:x}.example.net" for one in numbers]
    patterns = [f"[ipv4-addr:value = '{ip}']" for ip in ips] + [
        f"[domain-name:value = '{one}']" for one in names
    ]
    objects = [
        {"type": "indicator", "id": f"indicator--{at}", "pattern": one} for at, one in enumerate(patterns)
    ]
    return {
        "Plain": "\n".join(ips + names),
        "Defanged": "\n".join(ips + names).replace(".", "[.]"),
        "CSV": "seen,indicator,note\n" + "\n".join(f'2024-01-01,{one},"a, b"' for one in ips + names),
        "STIX": json.dumps({"type": "bundle", "objects": objects}),
    }


def seconds_to_load(path: Path, name: str, content: str) -> float:
    path.write_text(content)
    began = time.process_time()
    load_indicators([path])
    seconds = time.process_time() - began
    print(f"| {name} | {seconds:.2f} s |")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ordinary", type=Path, nargs="*")
    parser.add_argument("--incidents", type=int, default=5000)
    parser.add_argument("--entries", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        many = many_incidents(folder, arguments.incidents)
        print(
            "| Traffic | Flows | Incidents | Cases | The rest | Cases and leads | Added |\n"
            + "|---" * 7
            + "|"
        )
        shares = [share_of_cases("Many incidents", [many], folder / "result.json")]
        if arguments.ordinary:
            shares.append(share_of_cases("Ordinary", arguments.ordinary, folder / "result.json"))
        print(f"\n| {arguments.entries:,} indicators | To load |\n|---|---|")
        lists = lists_of_indicators(arguments.entries)
        seconds = [seconds_to_load(folder / "list", *one) for one in lists.items()]
    return int(max(shares) > MOST_SHARE or max(seconds) > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
