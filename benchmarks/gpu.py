"""Check every target of the CUDA path: python -m benchmarks.gpu CAPTURE

The capture should hold a million flows or so; `python -m benchmarks.inputs` builds one. The exit status
is 1 if a target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import flowguard
from benchmarks.speed.measure import FLOWGUARD, at_least, at_most, measure, table
from benchmarks.speed.network import Network, Workload, agreement, plain
from flowguard.features.windows import compact
from flowguard.inference.blocked import GPU_BLOCK, placed
from flowguard.inference.scorer import fast_network

FLOWS = 2_000_000
LATENCY_RUNS = 1000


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


def training_seconds(capture: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "labelled.csv"
        measure(sys.executable, "-m", "benchmarks.speed.layouts", capture, data, "labelled.csv", 50_000)
        return measure(*FLOWGUARD, "train", "--dataset", "custom", "--data", data, "--device", "cuda").seconds


def main() -> None:
    if len(sys.argv) != 2 or not torch.cuda.is_available():
        raise SystemExit(__doc__ if len(sys.argv) != 2 else "PyTorch finds no CUDA device here")
    capture, device = str(Path(sys.argv[1]).resolve()), torch.device("cuda")
    on_cpu, on_gpu = (
        flowguard.scan(capture, all=True, device=name).flows["verdict"].to_numpy() for name in ("cpu", "cuda")
    )
    work = Workload.of(capture, FLOWS)
    network = fast_network(work.model.network, device)
    fast, _ = work.run(network, network.batch, time.perf_counter)
    slow, _ = work.run(plain(placed(work.model.network, device, torch.float32)), GPU_BLOCK, time.perf_counter)
    report = table(
        [torch.cuda.get_device_name(), "Measured"],
        [
            ["Verdicts that CPU and CUDA share", agreement(on_gpu, on_cpu)],
            ["Million flows a second (the target is an H100's)", at_least(fast / 1e6, 5)],
            ["Times the plain batched module", at_least(fast / slow, 2)],
            ["Milliseconds for one window", at_most(latency(work, network), 0.3)],
            ["Seconds for a training run, which completed", f"{training_seconds(capture):.0f}"],
        ],
    )
    print(report)
    sys.exit("**missed**" in report)


if __name__ == "__main__":
    main()
