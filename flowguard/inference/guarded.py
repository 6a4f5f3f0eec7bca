"""A network on a GPU, which is not taken on trust: drivers, graph capture and float16 can all fail."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from flowguard.features.windows import compact
from flowguard.inference.devices import DeviceUse

CHECKED_WINDOWS = 256
# float16 moves a logit by a few hundredths. A wrong kernel moves it by whole units.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 0.1, 0.02
SHOWN_CAUSE = 200  # characters


class Network(Protocol):
    batch: int  # windows worth giving it in one call

    def __call__(self, rows: np.ndarray, windows: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Way:
    """One way to run a network."""

    name: str  # for notices
    device: str
    build: Callable[[], Network]


class GuardedNetwork:
    """Takes the first of the ways that works, and the next whenever that one fails or disagrees.

    A way's first block is compared with `reference`, the CPU's float32. The last way is trusted.
    """

    def __init__(self, ways: Sequence[Way], reference: Callable[[], Network], batch: int) -> None:
        self.batch, self.use = batch, DeviceUse()
        self._ways, self._reference = list(ways), reference
        self._network: Network | None = None  # of the first way that is left, once it has been checked
        self._lock = threading.Lock()

    def __call__(self, rows: np.ndarray, windows: np.ndarray) -> np.ndarray:
        while True:
            with self._lock:
                way, is_last = self._ways[0], len(self._ways) == 1
            try:
                logits = self._checked(way, rows, windows)(rows, windows)
                if not (is_last or np.isfinite(logits).all()):
                    raise ArithmeticError("it gave NaN or infinity")
            except Exception as error:  # PyTorch reports a device's faults with many types
                if is_last:
                    raise
                self._give_up(way, error)
            else:
                self.use.devices.add(way.device)
                return logits

    def _checked(self, way: Way, rows: np.ndarray, windows: np.ndarray) -> Network:
        with self._lock:
            if way is not self._ways[0]:
                raise LookupError("another thread has given this way up")
            if self._network is None:
                network = way.build()
                if len(self._ways) > 1:
                    _compare(network, self._reference(), rows, windows)
                self._network = network
            return self._network

    def _give_up(self, way: Way, error: Exception) -> None:
        with self._lock:
            if way is self._ways[0]:
                self._ways, self._network = self._ways[1:], None
                cause = (str(error).strip() or type(error).__name__).splitlines()[0][:SHOWN_CAUSE]
                self.use.notices.append(f"{way.name} failed ({cause}), so {self._ways[0].name} took over")


def _compare(network: Network, reference: Network, rows: np.ndarray, windows: np.ndarray) -> None:
    held, windows = compact(windows[:: -(-len(windows) // CHECKED_WINDOWS)])
    found, expected = network(rows[held], windows), reference(rows[held], windows)
    if not np.allclose(found, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE):
        raise ArithmeticError(f"its logits differ from the CPU's by {np.abs(found - expected).max():.2g}")
