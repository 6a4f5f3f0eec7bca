"""How a model input is declared: its scale, which stores it in one byte, and its plain words.

A byte per value keeps an hour of dense traffic in memory, and makes a flood's flows identical,
so that they are scored once.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.runtime.compiling import kernel

MISSING = 255


@kernel
def _round(values: np.ndarray, steps: np.float32, codes: np.ndarray) -> None:
    for at in range(len(values)):
        code = min(max(values[at] * steps + np.float32(0.5), np.float32(0)), np.float32(MISSING - 1))
        codes[at] = np.int32(code if values[at] == values[at] else np.float32(MISSING))


@dataclass(frozen=True)
class Scale:
    steps: float  # codes per unit, or per e-fold if logarithmic
    logarithmic: bool = False

    def encode(self, values: np.ndarray) -> np.ndarray:
        values = np.ascontiguousarray(values, np.float32)
        if self.logarithmic:  # `clip` is twice as fast as `maximum`
            values = values.clip(0, np.inf)
            np.log1p(values, out=values)
        codes = np.empty(values.shape, np.uint8)
        values = values.reshape(-1)
        values.flags.writeable = False  # as Arrow's are; each kind of array would be compiled for
        _round(values, np.float32(self.steps), codes.reshape(-1))
        return codes

    def codebook(self) -> np.ndarray:
        values = np.arange(MISSING + 1) / self.steps
        values[MISSING] = np.nan
        return (np.expm1(values) if self.logarithmic else values).astype(np.float32)


WHOLE = Scale(1)
SHARE = Scale(50)
RATIO = Scale(12)
COUNT = Scale(10, logarithmic=True)
SIZE = Scale(30, logarithmic=True)  # fine enough to tell a 40-byte packet from a 44-byte one


@dataclass(frozen=True)
class Feature:
    name: str
    scale: Scale
    phrase: str  # a format string for the value; empty if it would mean nothing to an analyst
    levels: tuple[str, ...] = ()  # a category's; the phrase then takes the level's name
    is_finding: bool = False  # a yes or no; the phrase then tells of a yes, and takes no value
    untold: tuple[str, ...] = ()  # levels that are no evidence, and so are never given as a reason


@dataclass(frozen=True)
class Statistic:
    """A summary of the flows around a flow."""

    scale: Scale
    phrase: str
    kind: str  # count, extent, distinct, total, mean, or typical (the geometric mean)
    lag: int = 0  # how many earlier flows each flow's value looks at


@dataclass(frozen=True)
class Grouping:
    """Which flows are summarised together: those that agree on `by`, within each span of time."""

    name: str
    phrase: str
    by: tuple[str, ...]
    spans: Mapping[str, str]  # the names of each span's statistics


def floats(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column as the inputs are computed: float32, with NaN for missing."""
    return column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
