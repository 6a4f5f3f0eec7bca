"""Scaling fitted on training rows and saved with a model, as plain numbers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from flowguard.errors import ModelError
from flowguard.features.table import Features
from flowguard.runtime.compiling import kernel

MAX_LEVELS = 32  # the most frequent 31, and one for any other
CLIP = 5.0  # standard deviations


@dataclass(frozen=True)
class Preprocessing:
    """Gives each flow its z-scores, its missing-value flags, a one-hot block per category, and its tests."""

    numbers: list[str]
    means: list[float]  # of log1p
    deviations: list[float]
    # A missing number becomes its mean. Numbers that go missing together share the first one's flag.
    flagged: list[str]
    levels: dict[str, list[str]]
    optional: list[str] = field(default_factory=list)  # fields that an input may lack altogether
    # Yes-or-no tests on numbers, as (feature, value). A network finds a sharp edge or one telling value,
    # such as an exploit's size in bytes, far sooner with these than from a z-score.
    above: list[tuple[str, float]] = field(default_factory=list)
    equal: list[tuple[str, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not len(self.numbers) == len(self.means) == len(self.deviations):
            raise ValueError("its preprocessing lists differ in length")
        if not (np.isfinite(self.means).all() and np.greater(self.deviations, 0).all()):
            raise ValueError("its preprocessing needs finite means and positive deviations")

    @classmethod
    def fit(cls, features: Features) -> "Preprocessing":
        values = features.decoded()
        numbers, means, deviations, levels = [], [], [], {}
        patterns: dict[bytes, str] = {}
        for name, column in zip(features.names, values.T, strict=True):
            known = np.isfinite(column)
            if name in features.levels:
                counts = np.bincount(column[known].astype(np.int64))
                frequent = np.argsort(-counts, kind="stable")[: min(MAX_LEVELS - 1, np.count_nonzero(counts))]
                levels[name] = [features.levels[name][level] for level in frequent]
                continue
            logs = _signed_log(column[known].astype(np.float64)) if known.any() else np.zeros(1)
            numbers.append(name)
            means.append(float(logs.mean()))
            deviations.append(float(logs.std()) if logs.std() > 1e-6 else 1.0)
            if not known.all():
                patterns.setdefault(np.packbits(known).tobytes(), name)
        return cls(numbers, means, deviations, list(patterns.values()), levels)

    @cached_property
    def _cache(self) -> dict[str | int, Any]:
        """Look-up tables, by a category's name or a codebook's id. Not a field, so it is not saved."""
        return {}

    @property
    def sources(self) -> list[str]:
        """For each input of the network, the feature that it comes from."""
        one_hot = [name for name, levels in self.levels.items() for _ in range(len(levels) + 1)]
        return [*self.numbers, *self.flagged, *one_hot, *(name for name, _ in self.above + self.equal)]

    @property
    def width(self) -> int:
        return len(self.sources)

    def transform(self, features: Features) -> np.ndarray:
        """The network's inputs: float32 [flows, width]."""
        if features.codebook is None:
            return self._transform_values(features, features.values)
        # A byte has 256 values: transform those once, and look each flow up.
        key = id(features.codebook)  # the entry holds the codebook, so that its id cannot be reused
        if key not in self._cache:
            table = np.ascontiguousarray(self._transform_values(features, features.codebook).T)
            self._cache[key] = table, self._columns(features, self.sources), features.codebook
        table, columns, _ = self._cache[key]
        return _look_up(np.ascontiguousarray(features.values), table, columns)

    def _transform_values(self, features: Features, values: np.ndarray) -> np.ndarray:
        self._columns(features, [*self.numbers, *self.levels])  # so that one error names all that is absent
        numbers = values[:, self._columns(features, self.numbers)]
        scores = (_signed_log(numbers) - np.array(self.means)) / np.array(self.deviations)
        blocks = [
            np.where(np.isfinite(numbers), np.clip(scores, -CLIP, CLIP), 0),
            ~np.isfinite(values[:, self._columns(features, self.flagged)]),
        ]
        for name, kept in self.levels.items():
            (column,) = self._columns(features, [name])
            slots = self._slots_of(name, features.levels.get(name, ()))
            given = np.fmin(values[:, column], len(slots) - 1).astype(np.int64)  # missing counts as other
            blocks.append(np.eye(len(kept) + 1, dtype=bool)[slots[given]])
        for tests, compare in ((self.above, np.greater), (self.equal, np.equal)):
            tested = values[:, self._columns(features, [name for name, _ in tests])]
            blocks.append(compare(tested, np.array([value for _, value in tests], np.float32)))
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def _slots_of(self, name: str, given: tuple[str, ...]) -> np.ndarray:
        """Each given level's place in the one-hot block, then a missing one's. Kept, as ports have many."""
        known, slots = self._cache.get(name, (None, None))
        if known is not given:
            position = {level: at for at, level in enumerate(self.levels[name])}
            slots = np.array([*(position.get(level, len(position)) for level in given), len(position)])
            self._cache[name] = (given, slots)
        return np.asarray(slots)

    @staticmethod
    def _columns(features: Features, names: list[str]) -> np.ndarray:
        position = {name: at for at, name in enumerate(features.names)}
        if absent := [name for name in dict.fromkeys(names) if name not in position]:
            raise ModelError(f"the model needs fields that the input lacks: {', '.join(absent[:8])}")
        return np.array([position[name] for name in names], np.int64)


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


@kernel
def _look_up(codes: np.ndarray, table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    inputs = np.empty((len(codes), len(columns)), np.float32)
    for row in range(len(codes)):
        for at in range(len(columns)):
            inputs[row, at] = table[at, codes[row, columns[at]]]
    return inputs
