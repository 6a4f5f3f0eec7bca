"""From examples and a split to what the loop consumes: fitted preprocessing, rows and windows."""

from dataclasses import dataclass, replace

import numpy as np

from flowguard.errors import InputError, UsageError
from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.model.config import NetworkConfig
from flowguard.model.folder import WindowOrder
from flowguard.training.batches import Rows
from flowguard.training.config import Recipe
from flowguard.training.examples import Examples
from flowguard.training.sampling import Sampler
from flowguard.training.splits import Split, spread
from flowguard.training.value_tests import with_value_tests

FITTING_ROWS = 500_000
BALANCED_DRAWS = 30_000
HIDE_EVERY = 4  # training rows
TRANSFORM_BLOCK = 8192
CACHED_VALUES = 1 << 27  # up to this many inputs (512 MiB) are computed once; more, batch by batch


@dataclass(frozen=True)
class Part:
    """The labelled rows of one part of the split. Windows index all the examples."""

    windows: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, examples: Examples, rows: np.ndarray, order: str, length: int) -> "Part":
        labelled = examples.labels[rows] >= 0
        return cls(examples.windows(rows, order, length)[labelled], examples.labels[rows][labelled])

    @property
    def rows(self) -> np.ndarray:
        return self.windows[:, -1]

    def thinned(self, limit: int) -> "Part":
        return Part(spread(self.windows, limit), spread(self.labels, limit))

    def joined(self, other: "Part") -> "Part":
        return Part(
            np.concatenate([self.windows, other.windows]), np.concatenate([self.labels, other.labels])
        )


@dataclass(frozen=True)
class TransformedRows:
    features: Features
    preprocessing: Preprocessing

    def __getitem__(self, indexes: np.ndarray | slice) -> np.ndarray:
        return self.preprocessing.transform(self.features.take(indexes))


@dataclass(frozen=True)
class Prepared:
    preprocessing: Preprocessing
    rows: Rows
    shape: NetworkConfig
    window_order: WindowOrder
    train: Part
    validation: Part
    test: Part


def prepare(examples: Examples, split: Split, recipe: Recipe) -> Prepared:
    order = recipe.data.windows
    if order == "input" and examples.inputs == "behaviour":
        order = "client"  # as a scan makes them
    if order == "client" and examples.timeline is None:
        order = "alone"
    window = 1 if order == "alone" else recipe.network.window
    train, validation, test = (
        Part.of(examples, rows, order, window) for rows in (split.train, split.validation, split.test)
    )
    _require_enough(train, validation)
    optional = [name.strip().lower() for name in recipe.data.optional]
    if optional:
        examples = replace(examples, features=_hidden(examples.features, optional, train.rows[::HIDE_EVERY]))
    preprocessing = replace(_fit_preprocessing(examples, train, recipe), optional=optional)
    shape = replace(recipe.network, width=preprocessing.width, classes=len(examples.classes), window=window)
    return Prepared(
        preprocessing, _rows(examples.features, preprocessing), shape, order, train, validation, test
    )


def _require_enough(train: Part, validation: Part) -> None:
    if not len(train.labels) or not len(validation.labels):
        raise InputError("the data has too few labelled rows to split into training and validation")
    if train.labels.all():
        raise InputError("no training row is labelled benign (or normal, background or 0)")
    if not train.labels.any():
        raise InputError(
            "every training row is benign; to fit a model to ordinary traffic, use flowguard tune"
        )


def _hidden(features: Features, names: list[str], rows: np.ndarray) -> Features:
    if features.codebook is not None or not set(names) <= set(features.names):
        raise UsageError("[data] optional must name fields that the model reads")
    values = features.values.copy()
    values[rows[:, None], [features.names.index(name) for name in names]] = np.nan
    return replace(features, values=values)


def _fit_preprocessing(examples: Examples, train: Part, recipe: Recipe) -> Preprocessing:
    """Fitted to training rows in the mix that batches will have, so a rare class's ports get levels too."""
    if recipe.training.balance:
        sampler = Sampler(train.labels, len(examples.classes), recipe.training)
        drawn = train.rows[sampler.balanced(BALANCED_DRAWS, np.random.default_rng(recipe.training.seed))]
    else:
        drawn = spread(train.rows, FITTING_ROWS)
    preprocessing = Preprocessing.fit(examples.features.take(drawn))
    rows, weights = np.unique(spread(drawn, BALANCED_DRAWS), return_counts=True)
    return with_value_tests(
        preprocessing, examples.features.take(rows), examples.labels[rows], weights, recipe.data.value_tests
    )


def _rows(features: Features, preprocessing: Preprocessing) -> Rows:
    rows = TransformedRows(features, preprocessing)
    if len(features) * preprocessing.width > CACHED_VALUES:
        return rows
    cached = np.empty((len(features), preprocessing.width), np.float32)
    for start in range(0, len(features), TRANSFORM_BLOCK):
        cached[start : start + TRANSFORM_BLOCK] = rows[start : start + TRANSFORM_BLOCK]
    return cached
