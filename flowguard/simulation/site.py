"""A simulated network: its hosts, its clock, and the random draws that every activity uses."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from flowguard.addresses import IPV4_MAPPED
from flowguard.features.services import SERVICE_PORTS

T = TypeVar("T")

MAX_FLOWS = 2500  # of one activity; only a rare large one goes past it
PRIVATE_BASE = 10 << 24
PUBLIC_RANGE = (11 << 24, 100 << 24)
# A program may take a port that is meant for something else.
BORROWED_PORTS = [port for ports in SERVICE_PORTS.values() for port in ports if port > 1024]


def ipv4(values: Any) -> np.ndarray:
    """Addresses as `addresses.halves` gives them."""
    words = np.zeros((np.size(values), 2), np.uint64)
    words[:, 1] = np.asarray(values, np.uint64) | np.uint64(IPV4_MAPPED)
    return words


class Site:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.length = self.wide(20, 7200) if self.chance(0.6) else 7200.0  # of the recording, in seconds
        self.limit = MAX_FLOWS * (12 if self.chance(0.02) else 1)
        # Activities share these hosts, so that one host does many things.
        self.desktops = self.inside(self.count(1, 6))
        self.servers = self.inside(self.count(1, 3))
        self.resolver = self.inside(1) if self.chance(0.6) else self.outside(1)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def wide(self, low: float, high: float, size: int | None = None) -> Any:
        """Uniform in the logarithm."""
        return np.exp(self.rng.uniform(np.log(low), np.log(max(low, high)), size))

    def count(self, low: float, high: float) -> int:
        return int(self.wide(low, high + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.rng.integers(len(options)))]

    def weighted(self, weights: Sequence[float]) -> int:
        """A position, drawn in proportion to its weight."""
        return int(np.searchsorted(np.cumsum(weights), self.rng.random() * sum(weights)))

    def around(self, typical: Any, spread: float, size: int) -> np.ndarray:
        """Log-normal values."""
        return typical * np.exp(self.rng.normal(0, spread, size))

    def among(self, options: Any, size: int, skew: float = 0) -> np.ndarray:
        """Draws from the options, favouring the first ones as `skew` grows."""
        options = np.asarray(options)
        return options[(len(options) * self.rng.random(size) ** (1 + skew)).astype(np.intp)]

    def odd_port(self) -> int:
        return int(self.rng.integers(1024, 32768 if self.chance(0.7) else 65536))

    def port(self, usual: Sequence[int], odd: float = 0.15) -> int:
        if self.chance(odd):
            if self.chance(0.12):
                return self.pick(BORROWED_PORTS)
            return int(self.rng.integers(1, 1024)) if self.chance(0.15) else self.odd_port()
        return self.pick(usual)

    def inside(self, count: int) -> np.ndarray:
        return self.subnet(count, inside=True)

    def outside(self, count: int) -> np.ndarray:
        return ipv4(self.rng.integers(*PUBLIC_RANGE, count) & ~0xFF | self.rng.integers(1, 255, count))

    def subnet(self, count: int, inside: bool) -> np.ndarray:
        """Consecutive addresses."""
        first = PRIVATE_BASE + self.rng.integers(1 << 23) if inside else self.rng.integers(*PUBLIC_RANGE)
        steps = np.arange(count)
        return ipv4((first & ~0xFF) + steps // 254 * 256 + steps % 254 + 1)

    def hosts(self, count: int, inside: float) -> np.ndarray:
        """New hosts, which are all inside with that probability."""
        return self.inside(count) if self.chance(inside) else self.outside(count)

    def client(self, inside: float = 0.9) -> np.ndarray:
        return self._host(self.desktops, inside)

    def server(self, inside: float = 0.7) -> np.ndarray:
        return self._host(self.servers, inside)

    def fleet(self, count: int) -> np.ndarray:
        """A known desktop, and its neighbours."""
        return np.concatenate([self.client(1), self.inside(count - 1)])

    def _host(self, known: np.ndarray, inside: float) -> np.ndarray:
        if not self.chance(inside):
            return self.outside(1)
        return self.among(known, 1) if self.chance(0.7) else self.inside(1)

    def arrivals(self, count: int, gap: float | None = None) -> np.ndarray:
        """Independent start times, `gap` apart on average or else spread over the recording."""
        count = min(count, self.limit)
        return self.placed(np.cumsum(self.rng.exponential(gap or self.length / count, count)))

    def beats(self, period: float, jitter: float, least: int = 1) -> np.ndarray:
        """Start times on a timer, for the whole recording and at least `least` times."""
        count = min(max(int(self.length / period), least), self.limit)
        return self.placed(np.cumsum(period * (1 + jitter * self.rng.uniform(-1, 1, count))))

    def followed_up(self, starts: np.ndarray) -> np.ndarray:
        """At times, some of the calls are followed at once by another, which carries their result."""
        again = starts[self.rng.random(len(starts)) < self.pick((0, 0, 0, 0.15, 0.5, 1))]
        return np.sort(np.append(starts, again + self.around(self.wide(0.005, 2), 0.5, len(again))))

    def looping(self, count: int, gap: float) -> np.ndarray:
        """Start times of a program's loop, from evenly spaced to bursts and pauses."""
        gaps = self.around(gap, self.wide(0.01, 2.5), count)
        if self.chance(0.3):
            gaps[np.arange(len(gaps)) % self.count(2, 100) > 0] *= self.wide(1e-3, 0.3)
        return self.placed(np.cumsum(gaps))

    def queued(self, durations: np.ndarray, workers: int, pause: float, spread: float) -> np.ndarray:
        """Start times of a tool whose workers each open a connection once their last one is done."""
        turns = np.resize(
            durations + self.around(pause, spread, len(durations)), (-(-len(durations) // workers), workers)
        )
        starts = np.cumsum(turns, axis=0) - turns + self.rng.random(workers) * self.wide(1e-3, 1)
        return self.placed(starts.ravel()[: len(durations)])

    def placed(self, starts: np.ndarray) -> np.ndarray:
        """The times moved to somewhere in the recording."""
        return starts - starts.min() + self.rng.uniform(0, max(self.length - np.ptp(starts), 0))
