"""Boosted trees on the network's own examples, to show what the network adds."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

TREES = {"max_iter": 150, "max_leaf_nodes": 63, "max_features": 0.4, "l2_regularization": 1}


def tree_odds(codes: np.ndarray, is_attack: np.ndarray, judged: np.ndarray, seed: int) -> np.ndarray:
    """The log-odds of attack for the `judged` codes, from trees fitted on the others."""
    trees = HistGradientBoostingClassifier(**TREES, early_stopping=False, random_state=seed)
    return trees.fit(codes, is_attack).decision_function(judged)
