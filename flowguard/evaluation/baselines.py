"""Boosted trees on the same folds, to show what the context, the scenes and the network each add."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from flowguard.features.behaviour import CATALOGUE
from flowguard.features.values import FLOW_FEATURES

# Each baseline's columns, and whether it trains on the network's scenes or on the recordings as they are.
BASELINES = {
    "trees, per-flow features": (len(FLOW_FEATURES), False),
    "trees with context": (len(CATALOGUE), False),
    "trees with context, on the network's scenes": (len(CATALOGUE), True),
}
TREES = 150


def tree_odds(codes: np.ndarray, is_attack: np.ndarray, judged: np.ndarray, seed: int) -> np.ndarray:
    """The log-odds of attack for the `judged` codes, from trees fitted on the others."""
    trees = HistGradientBoostingClassifier(
        max_iter=TREES,
        max_leaf_nodes=63,
        max_features=0.4,
        l2_regularization=1,
        early_stopping=False,
        random_state=seed,
    )
    return trees.fit(codes, is_attack).decision_function(judged)
