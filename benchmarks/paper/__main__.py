"""Run the paper's experiments, then write their tables and figures.

    python -m benchmarks.paper --data DIR

Each finished run is saved under --work, and is not run again.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path

import torch

from benchmarks.paper.experiments import Bench
from benchmarks.paper.report import Results, write_report
from flowguard.runtime.files import atomic_output
from flowguard.training.datasets import data_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of benchmark files")
    parser.add_argument("--work", type=Path, default=Path("runs/paper"), help="where finished runs are kept")
    parser.add_argument("--docs", type=Path, default=Path("docs"), help="where the report goes")
    parser.add_argument("--steps", type=int, default=300, help="in each of a run's four epochs")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    work = options.work / f"{options.steps}-steps"
    work.mkdir(parents=True, exist_ok=True)

    results: Results = defaultdict(list)
    for dataset, method, seed, function in Bench(data_path(options.data), options.steps).runs():
        saved = work / f"{dataset} {method} {seed}.json"
        if not saved.exists():
            started = time.process_time()
            result = function(dataset) | {"seconds": time.process_time() - started}
            with atomic_output(saved) as file:
                file.write(json.dumps(result).encode())
        result = json.loads(saved.read_text())
        print(f"{saved.stem}: macro-F1 {result['macro_f1']:.3f}, {result['seconds']:.0f} s", flush=True)
        results[dataset, method].append(result)
    write_report(dict(results), options.docs, options.steps)


if __name__ == "__main__":
    main()
