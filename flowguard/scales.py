"""How a behaviour feature is stored in one byte, and how it reads in plain words.

A byte per value keeps an hour of dense traffic in memory, and makes a flood's flows identical,
so that they are scored once.
"""

from dataclasses import dataclass

import numpy as np

MISSING = 255


@dataclass(frozen=True)
class Scale:
    steps: float  # codes per unit, or per e-fold if logarithmic
    logarithmic: bool = False

    def encode(self, values: np.ndarray) -> np.ndarray:
        codes = np.maximum(values, 0, dtype=np.float32)
        if self.logarithmic:
            np.log1p(codes, out=codes)
        codes *= self.steps
        codes += 0.5
        np.minimum(codes, MISSING - 1, out=codes)
        return np.fmin(codes, MISSING, out=codes).astype(np.uint8)  # only NaN is still above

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
    phrase: str  # a format string for the value
    levels: tuple[str, ...] = ()  # a category's; the phrase then takes the level's name
