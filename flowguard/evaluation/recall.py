"""Recall on unseen networks, on a table with one row per scored flow.

Its columns: `publisher`, `fold`, `label`, `weight`, and `odds` (higher is more like an attack).
"""

import numpy as np
import pandas as pd

from flowguard.classes import LABELS
from flowguard.simulation.rows import BENIGN

GROUP_WEIGHT = 200  # the most that one publisher's flows of one class weigh
HEADLINE_FALSE_ALARMS = 0.001
RESAMPLES = 200


def flow_weights(flows: pd.DataFrame) -> np.ndarray:
    """Each publisher's flows of a class weigh at most GROUP_WEIGHT together, so no recording dominates."""
    sizes = flows.groupby(["publisher", "label"])["label"].transform("size").to_numpy()
    return np.minimum(sizes, GROUP_WEIGHT) / sizes


def threshold(flows: pd.DataFrame, false_alarms: float) -> float:
    """The lowest odds that at most that share of the benign weight exceeds."""
    benign = flows[flows["label"] == BENIGN].sort_values("odds", ascending=False)
    return _threshold(benign["odds"].to_numpy(), benign["weight"].to_numpy(), false_alarms)


def _threshold(descending: np.ndarray, weights: np.ndarray, false_alarms: float) -> float:
    above = np.searchsorted(np.cumsum(weights), false_alarms * weights.sum(), side="right")
    return float(descending[min(above, len(descending) - 1)])


def flagged_shares(labels: np.ndarray, weights: np.ndarray, flagged: np.ndarray) -> dict[str, float]:
    """The weighted share flagged, of each class that is present, and its mean over the attack classes."""
    total, caught = (np.bincount(labels, values, len(LABELS)) for values in (weights, weights * flagged))
    shares = {name: float(caught[label] / total[label]) for label, name in enumerate(LABELS) if total[label]}
    recalls = [share for name, share in shares.items() if name != LABELS[BENIGN]]
    return shares | ({"mean": float(np.mean(recalls))} if recalls else {})


def headline(flows: pd.DataFrame, false_alarms: float = HEADLINE_FALSE_ALARMS) -> dict[str, float]:
    return flagged_shares(flows["label"], flows["weight"], flows["odds"] > threshold(flows, false_alarms))


def interval(flows: pd.DataFrame) -> tuple[float, float]:
    """The middle 95% of the headline's mean, over publishers drawn with replacement."""
    flows = flows.sort_values("odds", ascending=False)
    publishers, names = pd.factorize(flows["publisher"])
    odds, labels, weights = (flows[name].to_numpy() for name in ("odds", "label", "weight"))
    benign = labels == BENIGN
    means = []
    for draws in np.random.default_rng(0).multinomial(len(names), [1 / len(names)] * len(names), RESAMPLES):
        drawn = weights * draws[publishers]
        limit = _threshold(odds[benign], drawn[benign], HEADLINE_FALSE_ALARMS)
        means.append(flagged_shares(labels, drawn, odds > limit).get("mean", np.nan))
    low, high = np.nanpercentile(means, [2.5, 97.5])
    return float(low), float(high)
