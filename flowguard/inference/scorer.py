"""Logits for many flows, fast: identical windows are scored once, and the rest in parallel batches."""

from collections.abc import Callable
from threading import Event
from typing import Literal

import numpy as np
import pyarrow as pa
import torch

from flowguard.features.table import Features
from flowguard.features.windows import PADDING
from flowguard.inference.blocked import BlockedNetwork
from flowguard.inference.folded import FoldedNetwork, can_fold, has_bfloat16
from flowguard.inference.repeats import distinct_windows
from flowguard.model.folder import Model
from flowguard.model.network import FusionNet
from flowguard.runtime.parallel import in_threads, single_threaded_torch, usable_cores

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

    def logits(
        self,
        features: Features,
        windows: np.ndarray,
        jobs: int | None = 1,
        progress: Callable[[float], None] = lambda _: None,
        stop: Event | None = None,
    ) -> np.ndarray:
        """Float32 [windows, classes], on `jobs` threads (None: one per core). `stop` leaves the rest NaN."""
        if not len(windows):
            return np.empty((0, len(self.model.classes)), np.float32)
        distinct, copies = distinct_windows(features.values, windows)
        logits = np.full((len(distinct), len(self.model.classes)), np.nan, np.float32)

        def score(batch: slice) -> None:
            if not (stop and stop.is_set()):
                torch.set_num_threads(1)  # OpenMP keeps this per thread
                logits[batch] = self._score(features, distinct[batch])
                progress(len(distinct[batch]) * len(windows) / len(distinct))

        size = self.network.batch
        batches = [slice(at, at + size) for at in range(0, len(distinct), size)]
        threads = 1 if len(batches) == 1 else jobs or usable_cores()
        with single_threaded_torch():
            list(in_threads(score, batches, threads, depth=len(batches)))
        return logits[copies]

    def _score(self, features: Features, windows: np.ndarray) -> np.ndarray:
        encoded = pa.array(np.append(np.int32(PADDING), windows)).dictionary_encode()  # padding comes first
        rows = self.model.preprocessing.transform(features.take(np.asarray(encoded.dictionary)[1:]))
        return self.network(rows, np.asarray(encoded.indices)[1:].reshape(windows.shape) - 1)
