"""Choose the yes-or-no tests on numbers that the preprocessing adds to the z-scores."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import rel_entr
from sklearn.ensemble import RandomForestClassifier

from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features

TREES = 12
MIN_ROWS = 3  # that share a value before it may have a test of its own


def with_value_tests(
    preprocessing: Preprocessing, features: Features, labels: np.ndarray, weights: np.ndarray, count: int
) -> Preprocessing:
    """Adds up to `count` tests of each kind. The rows given must be training rows."""
    names = preprocessing.numbers
    if not count or not names:
        return preprocessing
    values = features.decoded()[:, [features.names.index(name) for name in names]].clip(-1e30, 1e30)
    forest = RandomForestClassifier(
        TREES, criterion="entropy", max_features=0.3, min_samples_leaf=2, bootstrap=True, random_state=0
    ).fit(values, labels, sample_weight=weights)

    telling: Counter[tuple[int, float]] = Counter()
    for column, importance in enumerate(forest.feature_importances_):
        for value, information in _telling_values(values[:, column], labels, weights, count):
            telling[column, value] = importance * information**0.5
    above, equal = (
        [(names[column], value) for (column, value), _ in (+scores).most_common(count)]
        for scores in (_cut_gains(forest), telling)
    )
    return replace(preprocessing, above=above, equal=equal)


def _cut_gains(forest: RandomForestClassifier) -> Counter[tuple[int, float]]:
    """The entropy that each (column, threshold) removes, over the whole forest."""
    gains: Counter[tuple[int, float]] = Counter()
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        entropy = tree.impurity * tree.weighted_n_node_samples
        gain = entropy - entropy[tree.children_left] - entropy[tree.children_right]
        cuts = (tree.feature >= 0) & np.isfinite(tree.threshold)  # infinity splits off missing values
        for column, threshold, removed in zip(
            tree.feature[cuts], tree.threshold[cuts], gain[cuts], strict=True
        ):
            gains[int(column), float(np.float32(threshold))] += removed
    return gains


def _telling_values(
    column: np.ndarray, labels: np.ndarray, weights: np.ndarray, count: int
) -> list[tuple[float, float]]:
    """The values whose rows' classes differ most from the prior, each with the information it carries."""
    values, positions, rows = np.unique(column, return_inverse=True, return_counts=True)
    table = np.zeros((len(values), labels.max() + 1))
    np.add.at(table, (positions, labels), weights)
    expected = table.sum(axis=1, keepdims=True) * table.sum(axis=0) / table.sum()
    information = rel_entr(table, expected).sum(axis=1).clip(0) * (rows >= MIN_ROWS) * np.isfinite(values)
    return [(float(values[at]), information[at]) for at in np.argsort(-information, kind="stable")[:count]]
