"""What each training step sees. A step's batch depends on its number alone, so a run can resume."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.training.examples import Examples
from flowguard.training.recipe import TrainingConfig

# A CPU compiles a bfloat16 kernel for each new matrix shape, so batches are made to share a few.
ROW_MULTIPLE = 32
NOISE_ROWS = 1 << 14  # drawn once; each batch takes a stretch of them


@dataclass(frozen=True)
class LazyInputs:
    """The network's inputs, computed when they are asked for."""

    features: Features
    preprocessing: Preprocessing

    def __getitem__(self, indexes: np.ndarray | slice) -> np.ndarray:
        return self.preprocessing.transform(self.features.take(indexes))


NetworkInputs = LazyInputs | np.ndarray  # float32 [flows, width]


@dataclass(frozen=True)
class Batch:
    """Each distinct flow once, and windows that point at them."""

    rows: Tensor  # [m, width]
    windows: Tensor  # [b, T] indexes into rows, -1 for padding
    labels: Tensor  # as in Examples


def window_tensors(inputs: NetworkInputs, windows: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows that `windows` use (some repeated, to round their number up), and the windows over those."""
    used = np.unique(windows[windows >= 0])
    local = np.where(windows >= 0, np.searchsorted(used, windows), -1)
    spare = np.linspace(0, len(used) - 1, -len(used) % ROW_MULTIPLE).astype(np.int64)
    rows = inputs[np.concatenate([used, used[spare]])]
    return torch.as_tensor(rows, dtype=torch.float32, device=device), torch.as_tensor(local, device=device)


class ExampleSampler:
    """Draws examples by weight if `weighted`, else by class with `balance`, else in shuffled passes."""

    def __init__(self, examples: Examples, training: TrainingConfig, weighted: bool = False) -> None:
        self.examples, self.training, self.weighted = examples, training, weighted
        self._pass = (-1, np.empty(0, np.intp))  # the number and order of the latest pass
        if weighted:
            self._cumulative = np.cumsum(examples.weights, dtype=np.float64)
        else:
            self._counts = np.bincount(examples.labels)
            self._by_class = np.argsort(examples.labels, kind="stable")

    def class_shares(self, classes: int = 0) -> np.ndarray:
        """In proportion to how often each class is drawn."""
        if self.weighted:
            return np.bincount(self.examples.labels, self.examples.weights, classes)
        sizes = np.where(self._counts > 0, self._counts ** (1 - self.training.balance), 0)
        return np.pad(sizes / sizes.sum(), (0, max(classes - len(sizes), 0)))

    def draw(self, step: int, random: np.random.Generator) -> np.ndarray:
        """One batch's positions among the examples."""
        size = self.training.batch_size
        if self.weighted:
            return np.searchsorted(self._cumulative, np.sort(random.random(size)) * self._cumulative[-1])
        if self.training.balance:
            classes = random.choice(len(self._counts), size, p=self.class_shares())
            firsts = self._counts.cumsum() - self._counts
            return self._by_class[firsts[classes] + random.integers(self._counts[classes])]
        number, start = divmod(step * size, len(self.examples))
        return self._shuffled(number).take(np.arange(start, start + size), mode="wrap")

    def _shuffled(self, number: int) -> np.ndarray:
        """The order of one pass through the examples."""
        if self._pass[0] != number:
            rows, run = len(self.examples), self.training.run_length
            starts = run * np.random.default_rng([self.training.seed, number]).permutation(-(-rows // run))
            order = (starts[:, None] + np.arange(run)).ravel()
            self._pass = (number, order[order < rows])
        return self._pass[1]


def batches(
    sampler: ExampleSampler, inputs: NetworkInputs, numbers: int, length: int, seed: int, device: torch.device
) -> Callable[[int], Batch]:
    """Step to batch, of windows cut to their last `length` flows. The first `numbers` inputs get noise."""
    examples, training = sampler.examples, sampler.training
    noise_rows = max(NOISE_ROWS, 2 * training.batch_size * length) if training.input_noise else 0
    noise = torch.randn(noise_rows, numbers, generator=torch.Generator().manual_seed(seed)).to(device)

    def batch_at(step: int) -> Batch:
        random = np.random.default_rng([seed, step])
        drawn = sampler.draw(step, random)
        rows, windows = window_tensors(inputs, examples.windows[drawn, -length:], device)
        if training.input_noise:
            offset = random.integers(len(noise) - len(rows))
            rows[:, :numbers] += training.input_noise * noise[offset : offset + len(rows)]
        kind = torch.int64 if examples.labels.ndim == 1 else torch.float32
        return Batch(rows, windows, torch.as_tensor(examples.labels[drawn], dtype=kind, device=device))

    return batch_at
