"""Check every target of the CUDA path, and time whole scans with and without it.

    python -m benchmarks.gpu TRAFFIC [--flows N] [--model NAME|DIR]

TRAFFIC is any input of 100,000 flows or so; `python -m benchmarks.inputs` builds one. It is replayed, at a
new speed each time, until there are enough flows. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.speed.measure import FLOWGUARD, at_least, at_most, machine, race, table
from benchmarks.speed.network import Network, Workload, agreement, plain
from flowguard.features.behaviour import MARGIN
from flowguard.features.windows import compact
from flowguard.flows import MICROSECONDS, numbers
from flowguard.inference.blocked import GPU_BLOCK, placed
from flowguard.inference.guarded import GuardedNetwork
from flowguard.inference.scorer import fast_network
from flowguard.model.catalog import model_folder
from flowguard.readers.flow_file import save_flows
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table

CUDA = torch.device("cuda")
NETWORK_FLOWS, LATENCY_RUNS = 1 << 19, 500
FASTEST = 2  # times the traffic's own speed
SCANS = {"no screen": ["--no-screen"], "screen": [], "no screen, `--jobs 2`": ["--no-screen", "--jobs", "2"]}


def replayed(flows: pa.Table, count: int) -> Iterator[pa.Table]:
    random, starts = np.random.default_rng(0), numbers(flows, "start", 0)
    begin, offsets = starts.min(), starts - starts.min()
    for written in range(0, count, len(flows)):
        moved = begin + (offsets / random.uniform(1, FASTEST)).astype(np.int64)
        column = pa.array(moved, flows["start"].type)
        yield flows.set_column(flows.column_names.index("start"), "start", column).slice(0, count - written)
        begin = moved.max() + MARGIN * MICROSECONDS


def latency(work: Workload, network: Network) -> float:
    """Median milliseconds for one window, from host memory and back. As in a scan, it fills a block."""
    held, window = compact(work.windows[-1:])
    rows = work.rows[held]
    times = []
    for _ in range(LATENCY_RUNS):
        began = time.perf_counter()
        network(rows, window)
        times.append(time.perf_counter() - began)
    return 1000 * float(np.median(times))


def network_alone(path: Path) -> str:
    work = Workload.of(str(path), NETWORK_FLOWS)
    network = fast_network(work.model.network, CUDA)
    fast, on_gpu = work.run(network, network.batch, time.perf_counter)
    slow, _ = work.run(plain(placed(work.model.network, CUDA, torch.float32)), GPU_BLOCK, time.perf_counter)
    _, on_cpu = work.run(plain(work.model.network), GPU_BLOCK, time.perf_counter)
    assert isinstance(network, GuardedNetwork)
    if network.use.notices:
        raise SystemExit("\n".join(network.use.notices))
    rows = [
        ["Verdicts shared with the CPU's float32", agreement(on_gpu, on_cpu)],
        ["Million flows a second (the target is an H100's)", at_least(fast / 1e6, 5)],
        ["Times the plain batched module", at_least(fast / slow, 2)],
        ["Milliseconds for one window", at_most(latency(work, network), 0.3)],
    ]
    return table([torch.cuda.get_device_name(), "Measured"], rows)


def whole_scans(name: str, path: Path, model: Path, options: list[str]) -> list[str]:
    scan = (*FLOWGUARD, "scan", path, "--model", model, "-o", "result.json", *options)
    costs = race({device: (*scan, "--device", device) for device in ("cpu", "cuda")}, runs=1)
    if "took over" in costs["cuda"].output:
        raise SystemExit(costs["cuda"].output)
    return [name, *(f"{cost.seconds:.1f}" for cost in costs.values())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traffic")
    parser.add_argument("--flows", type=int, default=2_000_000)
    parser.add_argument("--model", default="general", help="for the whole scans")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA device here")
    model, (flows, _) = (
        model_folder(arguments.model).resolve(),
        read_table([arguments.traffic], ReadOptions()),
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = {count: Path(folder) / f"{count}.parquet" for count in (1000, arguments.flows)}
        for count, path in paths.items():
            with path.open("wb") as stream:
                save_flows(replayed(flows, count), [arguments.traffic], [], stream, "parquet")
        small, large = paths.values()
        print(machine(), report := network_alone(large), sep="\n\n", end="\n\n", flush=True)
        rows = [whole_scans("1,000 flows, no screen", small, model, SCANS["no screen"])]
        for name, options in SCANS.items():
            rows.append(whole_scans(f"{arguments.flows:,} flows, {name}", large, model, options))
    print(table(["A whole scan", "Seconds on the CPU", "With CUDA"], rows))
    sys.exit("**missed**" in report)


if __name__ == "__main__":
    main()
