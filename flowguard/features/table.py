"""Named inputs for a model, one row per flow, before any fitted scaling."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Features:
    names: tuple[str, ...]
    # [flows, names]: floats with NaN for missing, or bytes that index the codebook.
    values: np.ndarray
    # The columns that are categories. Their values are positions in these lists.
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # [256, names]: what each byte stands for in each column.
    codebook: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice) -> "Features":
        return replace(self, values=self.values[rows])

    def decoded(self) -> np.ndarray:
        """The values in their own units: floats [flows, names], NaN for missing."""
        if self.codebook is None:
            return self.values
        return self.codebook[self.values, np.arange(len(self.names))]
