"""Logits for many flows, fast: a screen clears most, repeats are scored once, and batches run in parallel."""

from collections.abc import Callable
from functools import cached_property, partial
from threading import Event
from typing import Literal

import numpy as np
import pyarrow as pa
import torch

from flowguard.features.table import Features
from flowguard.features.windows import PADDING, compact
from flowguard.inference.blocked import GPU_BATCH, BlockedNetwork
from flowguard.inference.devices import DeviceUse, has_bfloat16
from flowguard.inference.guarded import GuardedNetwork, Network, Way
from flowguard.inference.repeats import distinct_windows, first_copies_of
from flowguard.inference.screening import Screener
from flowguard.model.folder import Model
from flowguard.model.network import FusionNet
from flowguard.runtime.parallel import in_threads, single_threaded_torch, usable_cores

Precision = Literal["auto", "float32"]
CPU = torch.device("cpu")
LARGE_LATENT = 64


def fast_network(network: FusionNet, device: torch.device = CPU, precision: Precision = "auto") -> Network:
    """The quickest way to run a trained network. `auto` is the 16-bit type that the device has, if any."""
    if device.type != "cpu":
        reference = partial(fast_network, network, CPU, "float32")
        return GuardedNetwork(_ways(network, device, precision), reference, GPU_BATCH)
    # A small network, or one of single flows, is quick enough without the rounding.
    is_large = network.config.window > 1 and network.config.latent >= LARGE_LATENT
    dtype = torch.bfloat16 if precision == "auto" and is_large and has_bfloat16() else torch.float32
    return BlockedNetwork(network, CPU, dtype)


def _ways(network: FusionNet, device: torch.device, precision: Precision) -> list[Way]:
    """The fastest first, and the CPU last."""
    blocked, name = partial(BlockedNetwork, network, device), device.type.upper()
    ways = [
        Way(f"plain {name}", device.type, partial(blocked, torch.float32)),
        Way("the CPU", CPU.type, partial(fast_network, network, CPU, precision)),
    ]
    if device.type == "cuda":
        dtype = torch.float16 if precision == "auto" else torch.float32
        ways.insert(0, Way("CUDA with graphs", device.type, partial(blocked, dtype, graphs=True)))
    return ways


class Scorer:
    """A window's logits depend on that window alone, however the flows are batched and on any threads.

    With `screen`, a flow that the model's screen clears gets the screen's estimate of its logits.
    """

    def __init__(
        self, model: Model, device: torch.device = CPU, precision: Precision = "auto", screen: bool = False
    ) -> None:
        self.model, self._device, self._precision = model, device, precision
        self._screens = screen and model.screen is not None
        self._screener: Screener | None = None
        self.use = DeviceUse()

    @cached_property
    def network(self) -> Network:
        return fast_network(self.model.network, self._device, self._precision)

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
            return self._unknown(0)
        in_batches = partial(_in_batches, jobs=jobs, stop=stop)
        first_copies = first_copies_of(features.values)
        if not self._screens:
            return self._judged(features, windows, first_copies, in_batches, progress)
        logits, cleared = self._screened(features, first_copies[windows[:, -1]], in_batches)
        progress(int(np.count_nonzero(cleared)))
        if len(rest := np.flatnonzero(~cleared)):
            logits[rest] = self._judged(features, windows[rest], first_copies, in_batches, progress)
        return logits

    def _screened(
        self, features: Features, judged: np.ndarray, in_batches: Callable[..., None]
    ) -> tuple[np.ndarray, np.ndarray]:
        screener = self._screener = self._screener or Screener(self.model, features)
        rows, copies = compact(judged)
        logits, cleared = self._unknown(len(rows)), np.zeros(len(rows), bool)

        def screen(batch: slice) -> None:
            logits[batch], cleared[batch] = screener(features.values, rows[batch])

        in_batches(screen, len(rows), screener.batch)
        return logits[copies], cleared[copies]

    def _judged(
        self,
        features: Features,
        windows: np.ndarray,
        first_copies: np.ndarray,
        in_batches: Callable[..., None],
        progress: Callable[[float], None],
    ) -> np.ndarray:
        network = self.network
        distinct, copies = distinct_windows(first_copies, windows)
        logits = self._unknown(len(distinct))

        def judge(batch: slice) -> None:
            logits[batch] = network(*self._inputs(features, distinct[batch]))
            progress(len(distinct[batch]) * len(windows) / len(distinct))

        in_batches(judge, len(distinct), network.batch)
        self.use.add(network.use if isinstance(network, GuardedNetwork) else DeviceUse({CPU.type}))
        return logits[copies]

    def _inputs(self, features: Features, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        encoded = pa.array(np.append(np.int32(PADDING), windows)).dictionary_encode()  # padding comes first
        rows = self.model.preprocessing.transform(features.take(np.asarray(encoded.dictionary)[1:]))
        return rows, np.asarray(encoded.indices)[1:].reshape(windows.shape) - 1

    def _unknown(self, count: int) -> np.ndarray:
        return np.full((count, len(self.model.classes)), np.nan, np.float32)


def _in_batches(
    work: Callable[[slice], None], count: int, size: int, jobs: int | None, stop: Event | None
) -> None:
    def unless_stopped(batch: slice) -> None:
        if not (stop and stop.is_set()):
            torch.set_num_threads(1)  # OpenMP keeps this per thread
            work(batch)

    batches = [slice(at, at + size) for at in range(0, count, size)]
    threads = 1 if len(batches) == 1 else jobs or usable_cores()
    with single_threaded_torch():
        list(in_threads(unless_stopped, batches, threads, depth=len(batches)))
