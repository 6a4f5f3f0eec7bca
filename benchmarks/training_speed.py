"""Time flowguard's training loop beside a plain float32 one, or measure the memory to start on a large file.

python -m benchmarks.training_speed --data DIR
python -m benchmarks.training_speed --data DIR --rows 10000000
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from flowguard.model.dropout import Dropout
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.inputs import ReadOptions
from flowguard.training.datasets import data_path, find_files, load_dataset
from flowguard.training.labelled import ReadRequest
from flowguard.training.loss import DWLF
from flowguard.training.preparation import Prepared, prepare
from flowguard.training.recipe import RECIPES, override
from flowguard.training.trainer import Stage, Trainer

STEPS = 100


def plain_loop(data: Prepared) -> None:
    """The same network and loss as a tutorial would train them: windows copied out, and torch's defaults."""
    shape, training = data.recipe.network, data.recipe.training
    network = Trainer(data.recipe, data.preprocessing).new_network()
    for module in list(network.modules()):
        if isinstance(getattr(module, "dropout", None), Dropout):
            module.dropout = nn.Dropout(shape.dropout)
    loss = DWLF(np.bincount(data.train.labels, minlength=shape.classes), data.recipe.loss)
    optimizer, random = torch.optim.Adam(network.parameters()), np.random.default_rng(0)
    windows = torch.arange(training.batch_size * shape.window).view(training.batch_size, -1)
    for _ in range(STEPS):
        drawn = random.integers(len(data.train.labels), size=training.batch_size)
        rows = torch.from_numpy(data.inputs[data.train.windows[drawn].ravel()])
        logits = network(nn.functional.dropout(rows, training.input_dropout), windows)
        optimizer.zero_grad()
        loss(logits, torch.from_numpy(data.train.labels[drawn]).long()).backward()
        optimizer.step()


def own_loop(data: Prepared, precision: str = "auto") -> None:
    recipe = override(data.recipe, {"training": {"precision": precision, "epochs": 1}})
    trainer = Trainer(recipe, data.preprocessing, inputs=data.inputs)
    trainer.classify(Stage("training", data.train, recipe.training), trainer.new_network())


def compare(data: Path) -> None:
    torch.set_num_threads(1)
    loops: list[Callable[[Prepared], None]] = [plain_loop, own_loop, partial(own_loop, precision="float32")]
    for name in ("default", "paper"):
        recipe = override(RECIPES[name], {"training": {"min_steps": STEPS, "max_steps": STEPS}})
        request = ReadRequest(recipe.data, ReadOptions(), ())
        prepared = prepare(*load_dataset("nf-unsw", data, request, Watcher()), recipe)
        seconds: list[list[float]] = [[], [], []]
        for _ in range(2):
            for kind, loop in enumerate(loops):
                started = time.process_time()
                loop(prepared)
                seconds[kind].append(time.process_time() - started)
        plain, own, float32 = (1000 * min(times) / STEPS for times in seconds)
        print(
            f"{name}: plain {plain:.1f} ms a step, flowguard {own:.1f} ms ({plain / own:.2f}x), "
            f"in float32 {float32:.1f} ms ({plain / float32:.2f}x)"
        )


def memory(data: Path, rows: int) -> None:
    """The sample, repeated, with the address columns that the published file has."""
    sample = pd.read_parquet(find_files("nf-cse", data)[0]).convert_dtypes()
    hosts = [f"172.31.{row % 7}.{row % 251}" for row in range(len(sample))]
    sample = sample.assign(IPV4_SRC_ADDR=hosts, IPV4_DST_ADDR=hosts[::-1])
    header, _, body = sample.to_csv(index=False).encode().partition(b"\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "NF-CSE-CIC-IDS2018-v2.csv"
        with path.open("wb") as file:
            file.writelines([header + b"\n", *[body] * -(-rows // len(sample))])
        (config := Path(folder) / "short.toml").write_text("[training]\nmax_steps = 30\n")
        command = ["train", "--dataset", "nf-cse", "--data", folder, "--config", str(config), "--out", folder]
        started = time.perf_counter()
        with subprocess.Popen([sys.executable, "-m", "flowguard", *command], stderr=subprocess.PIPE) as child:
            assert child.stderr is not None
            if not any(line.startswith(b"training epoch") for line in child.stderr):
                raise SystemExit("training did not start")
            child.kill()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{rows:,} rows: training after {time.perf_counter() - started:.0f} s "
        f"({usage.ru_utime + usage.ru_stime:.0f} s of CPU), peak {usage.ru_maxrss * 1024 / 1e9:.1f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of benchmark files")
    parser.add_argument("--rows", type=int, help="measure the memory for a CSV of this many rows")
    options = parser.parse_args()
    if options.rows:
        memory(data_path(options.data), options.rows)
    else:
        compare(data_path(options.data))


if __name__ == "__main__":
    main()
