"""The network alone, on one core: python -m benchmarks.speed.network CAPTURE"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.speed.measure import at_least, table
from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.features.behaviour import describe
from flowguard.features.windows import compact
from flowguard.inference.devices import has_bfloat16
from flowguard.inference.repeats import distinct_windows, first_copies_of
from flowguard.inference.scorer import fast_network
from flowguard.model.catalog import open_model
from flowguard.model.folder import Model
from flowguard.model.network import FusionNet
from flowguard.model.verdicts import judge
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table

FLOWS = 65_536
PLAIN_BATCH = 256  # the plain module's fastest on a CPU

Batch = tuple[np.ndarray, np.ndarray]
Network = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Workload:
    """A capture's flows as the general model's inputs, each client's together. Repeats are left in."""

    model: Model
    rows: np.ndarray
    windows: np.ndarray

    @classmethod
    def of(cls, capture: str, limit: int) -> "Workload":
        model, (flows, _) = open_model("general"), read_table([capture], ReadOptions())
        flows = flows.slice(0, limit).sort_by([("src_ip", "ascending"), ("start", "ascending")])
        features, windows = describe(flows, PRIVATE_NETWORKS)
        return cls(model, model.preprocessing.transform(features), windows)

    def batches(self, size: int) -> list[Batch]:
        parts = (compact(self.windows[at : at + size]) for at in range(0, len(self.windows), size))
        return [(self.rows[held], windows) for held, windows in parts]

    def run(self, network: Network, size: int, clock: Callable[[], float]) -> tuple[float, np.ndarray]:
        """Flows in a second of this clock, and each flow's verdict."""
        batches = self.batches(size)
        network(*batches[0])
        began = clock()
        logits = np.concatenate([network(*batch) for batch in batches])
        rate = len(logits) / (clock() - began)
        return rate, np.asarray(judge(logits, self.model.classes, self.model.calibration)[0].indices)


def plain(network: FusionNet) -> Network:
    """The float32 module's own forward pass, which encodes each flow of a batch once."""
    device = next(network.parameters()).device

    @torch.inference_mode()
    def run(rows: np.ndarray, windows: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(rows).to(device), torch.from_numpy(windows).to(device)).cpu().numpy()

    return run


def agreement(verdicts: np.ndarray, expected: np.ndarray) -> str:
    share = float(np.mean(verdicts == expected))
    return f"{share:.3%} (target 99.9%: {'met' if share >= 0.999 else '**missed**'})"


def main() -> None:
    torch.set_num_threads(1)
    work = Workload.of(sys.argv[1], FLOWS)
    slow, expected = work.run(plain(work.model.network), PLAIN_BATCH, time.process_time)
    rows = [["plain module, float32", f"{slow:,.0f}", "", ""]]
    paths = {"in blocks, float32": fast_network(work.model.network, precision="float32")}
    if has_bfloat16():
        paths["in blocks, bfloat16"] = fast_network(work.model.network)
    for name, network in paths.items():
        rate, verdicts = work.run(network, network.batch, time.process_time)
        rows.append([name, f"{rate:,.0f}", at_least(rate / slow), agreement(verdicts, expected)])
    print(f"{len(expected):,} flows of the ordinary capture on one core, with no screen, repeats included.\n")
    print(table(["Network", "Flows per CPU second", "Times the plain module", "Same verdict"], rows))
    hours = Workload.of(sys.argv[1], sys.maxsize)
    distinct, copies = distinct_windows(first_copies_of(hours.rows), hours.windows)
    print(
        f"\nOf the capture's first {len(copies):,} windows, {len(distinct) / len(copies):.1%} are distinct."
    )


if __name__ == "__main__":
    main()
