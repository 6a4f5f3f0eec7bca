"""Logits for many flows, fast: identical windows are scored once, and the rest in parallel batches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch

from flowguard.features.table import Features
from flowguard.features.windows import PADDING
from flowguard.model.blocked import BlockedNetwork
from flowguard.model.folded import FoldedNetwork, can_fold, has_bfloat16
from flowguard.model.folder import Model
from flowguard.model.network import FusionNet
from flowguard.model.repeats import distinct_windows

Precision = Literal["auto", "float32"]
CPU = torch.device("cpu")


def fast_network(
    network: FusionNet, device: torch.device = CPU, precision: Precision = "auto"
) -> FoldedNetwork | BlockedNetwork:
    """The quickest way to run a trained network. `auto` is the 16-bit type that the device has, if any."""
    if device.type == "cpu" and can_fold(network.config):
        return FoldedNetwork(
            network, torch.bfloat16 if precision == "auto" and has_bfloat16() else torch.float32
        )
    half = precision == "auto" and device.type == "cuda"
    return BlockedNetwork(network, device, torch.float16 if half else torch.float32)


class Scorer:
    """A window's logits depend on that window alone, however the flows are batched and on any threads."""

    def __init__(self, model: Model, device: torch.device = CPU, precision: Precision = "auto") -> None:
        self.model = model
        self.network = fast_network(model.network, device, precision)

    def logits(self, features: Features, windows: np.ndarray, jobs: int = 1) -> np.ndarray:
        """Float32 [windows, classes]."""
        with one_thread_each():
            return self.start(features, windows, jobs)()

    def start(
        self,
        features: Features,
        windows: np.ndarray,
        jobs: int = 1,
        progress: Callable[[float], None] = lambda _: None,
    ) -> Callable[[], np.ndarray]:
        """Begin scoring on `jobs` threads, and return the function that waits for the logits."""
        if not len(windows):
            return lambda: np.empty((0, len(self.model.classes)), np.float32)
        distinct, copies = distinct_windows(features.values, windows)

        def score(batch: np.ndarray) -> np.ndarray:
            torch.set_num_threads(1)  # OpenMP keeps this per thread
            logits = self._score(features, batch)
            progress(len(batch) * len(windows) / len(distinct))
            return logits

        size = self.network.batch
        batches = _in_threads(score, [distinct[at : at + size] for at in range(0, len(distinct), size)], jobs)
        return lambda: np.concatenate(list(batches))[copies]

    def _score(self, features: Features, windows: np.ndarray) -> np.ndarray:
        encoded = pa.array(np.append(np.int32(PADDING), windows)).dictionary_encode()  # padding comes first
        rows = self.model.preprocessing.transform(features.take(np.asarray(encoded.dictionary)[1:]))
        return self.network(rows, np.asarray(encoded.indices)[1:].reshape(windows.shape) - 1)


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Batches run side by side, which is faster than splitting each small product among the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _in_threads(function: Callable[[Any], Any], items: list[Any], jobs: int) -> Iterator[Any]:
    if jobs == 1 or len(items) == 1:
        return map(function, items)
    from joblib import Parallel, delayed

    parallel = Parallel(jobs, backend="threading", return_as="generator", batch_size=1)
    return iter(parallel(map(delayed(function), items)))
