"""From labelled flows and a split to what the trainer needs: examples, and fitted preprocessing."""

from dataclasses import dataclass, replace

import numpy as np

from flowguard.errors import InputError, UsageError
from flowguard.evaluation.splits import Split, spread
from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.model.folder import WindowOrder
from flowguard.training.batches import ExampleSampler, LazyInputs, NetworkInputs
from flowguard.training.examples import Examples
from flowguard.training.labelled import LabelledFlows
from flowguard.training.recipe import Recipe
from flowguard.training.value_tests import with_value_tests

FITTING_ROWS = 500_000
BALANCED_DRAWS = 30_000
HIDE_EVERY = 4  # training rows
TRANSFORM_BLOCK = 8192
CACHED_VALUES = 1 << 27  # up to this many inputs (512 MiB) are computed once; more, batch by batch


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe  # with the network's width, classes and window as the data has them
    preprocessing: Preprocessing
    inputs: NetworkInputs
    window_order: WindowOrder
    train: Examples
    validation: Examples
    test: Examples

    @property
    def seen(self) -> Examples:
        return Examples.concat([self.train, self.validation])


def prepare(flows: LabelledFlows, split: Split, recipe: Recipe) -> Prepared:
    order = recipe.data.windows
    if order == "input" and flows.inputs == "behaviour":
        order = "client"  # as a scan makes them
    if order == "client" and flows.timeline is None:
        order = "alone"
    window = 1 if order == "alone" else recipe.network.window
    train, validation, test = (
        flows.examples(rows, order, window) for rows in (split.train, split.validation, split.test)
    )
    _require_enough(train, validation)
    optional = [name.strip().lower() for name in recipe.data.optional]
    features = _hidden(flows.features, optional, train.rows[::HIDE_EVERY]) if optional else flows.features
    preprocessing = replace(_fit_preprocessing(features, flows.labels, train, recipe), optional=optional)
    shape = replace(recipe.network, width=preprocessing.width, classes=len(flows.classes), window=window)
    inputs = _inputs(features, preprocessing)
    return Prepared(replace(recipe, network=shape), preprocessing, inputs, order, train, validation, test)


def _require_enough(train: Examples, validation: Examples) -> None:
    if not len(train) or not len(validation):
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


def _fit_preprocessing(
    features: Features, labels: np.ndarray, train: Examples, recipe: Recipe
) -> Preprocessing:
    """Fitted to training rows in the mix that batches will have, so a rare class's ports get levels too."""
    if recipe.training.balance:
        sampler = ExampleSampler(train, replace(recipe.training, batch_size=BALANCED_DRAWS))
        drawn = train.rows[sampler.draw(0, np.random.default_rng(recipe.training.seed))]
    else:
        drawn = spread(train.rows, FITTING_ROWS)
    preprocessing = Preprocessing.fit(features.take(drawn))
    rows, weights = np.unique(spread(drawn, BALANCED_DRAWS), return_counts=True)
    return with_value_tests(
        preprocessing, features.take(rows), labels[rows], weights, recipe.data.value_tests
    )


def _inputs(features: Features, preprocessing: Preprocessing) -> NetworkInputs:
    lazy = LazyInputs(features, preprocessing)
    if len(features) * preprocessing.width > CACHED_VALUES:
        return lazy
    cached = np.empty((len(features), preprocessing.width), np.float32)
    for start in range(0, len(features), TRANSFORM_BLOCK):
        cached[start : start + TRANSFORM_BLOCK] = lazy[start : start + TRANSFORM_BLOCK]
    return cached
