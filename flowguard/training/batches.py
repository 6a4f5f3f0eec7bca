"""A batch: each distinct flow once, and windows that point at them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

# A CPU compiles a bfloat16 kernel for each new matrix shape, so batches are made to share a few.
ROW_MULTIPLE = 32


class Rows(Protocol):
    """A float32 matrix, or something that computes the rows asked for."""

    def __getitem__(self, indexes: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Batch:
    rows: Tensor  # [m, width]
    windows: Tensor  # [b, T] indexes into rows, -1 for padding
    labels: Tensor  # classes [b], or soft targets [b, C]
    weights: Tensor | None = None  # [b]

    def to(self, device: torch.device) -> "Batch":
        weights = None if self.weights is None else self.weights.to(device)
        return Batch(self.rows.to(device), self.windows.to(device), self.labels.to(device), weights)


def distinct_rows(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that `windows` use (some repeated, to round their number up), and the windows over those."""
    used = np.unique(windows[windows >= 0])
    local = np.where(windows >= 0, np.searchsorted(used, windows), -1)
    spare = np.linspace(0, len(used) - 1, -len(used) % ROW_MULTIPLE).astype(np.int64)
    return np.concatenate([used, used[spare]]), local


def gather(rows: Rows, windows: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Batch:
    """The batch for `windows` [b, T], which index the whole of `rows`."""
    used, local = distinct_rows(windows)
    return Batch(
        torch.as_tensor(rows[used], dtype=torch.float32),
        torch.from_numpy(local),
        torch.as_tensor(labels, dtype=torch.float32 if labels.ndim == 2 else torch.int64),
        None if weights is None else torch.as_tensor(weights, dtype=torch.float32),
    )
