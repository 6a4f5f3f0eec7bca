"""Boosted trees on the same folds, to show what the context, the scenes and the network each add."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from flowguard.features.behaviour import CATALOGUE
from flowguard.features.values import FLOW_FEATURES
from flowguard.simulation.rows import BENIGN
from flowguard.training.traffic.examples import Examples

# Each baseline's columns, and whether it trains on the network's scenes or on the recordings as they are.
BASELINES = {
    "trees, per-flow features": (len(FLOW_FEATURES), False),
    "trees with context": (len(CATALOGUE), False),
    "trees with context, on the network's scenes": (len(CATALOGUE), True),
}
TREES = 150


def tree_odds(training: Examples, judged: np.ndarray, columns: int, rows: int, seed: int) -> np.ndarray:
    """The log-odds of attack for the `judged` codes, from trees fitted on `rows` draws of the examples."""
    chosen = np.random.default_rng(seed).choice(
        len(training.labels), rows, p=training.weights / training.weights.sum(dtype=float)
    )
    trees = HistGradientBoostingClassifier(
        max_iter=TREES,
        max_leaf_nodes=63,
        max_features=0.4,
        l2_regularization=1,
        early_stopping=False,
        random_state=seed,
    )
    trees.fit(training.codes[training.windows[chosen, -1], :columns], training.labels[chosen] != BENIGN)
    return trees.decision_function(judged[:, :columns])
