"""Recall on unseen networks, on a table with one row for each scored flow, or for each recording.

Its columns: `publisher`, `label`, `weight`, and `odds` (higher is more like an attack) or `flagged`.
"""

import numpy as np
import pandas as pd

from flowguard.classes import LABELS
from flowguard.simulation.rows import BENIGN

# The most that one publisher's flows, or recordings, of one class weigh together.
GROUP_WEIGHT, RECORDINGS_WEIGHT = 200, 10
HEADLINE_FALSE_ALARMS = 0.001  # of flows
RESAMPLES = 500


def flow_weights(flows: pd.DataFrame, most: int = GROUP_WEIGHT) -> np.ndarray:
    """Each publisher's rows of a class weigh at most `most` together, so that none dominates."""
    sizes = flows.groupby(["publisher", "label"], observed=True)["label"].transform("size").to_numpy()
    return np.minimum(sizes, most) / sizes


def by_recording(flows: pd.DataFrame) -> pd.DataFrame:
    """A row for each ordinary recording, and for each class in the others, as alarming as its worst flow."""
    counted = flows[(flows["label"] != BENIGN) | flows["ordinary"]]
    worst = {name: "max" for name in ("odds", "flagged") if name in flows}
    recordings = counted.groupby(["recording", "label"]).agg({"publisher": "first", **worst}).reset_index()
    return recordings.assign(weight=flow_weights(recordings, RECORDINGS_WEIGHT))


def threshold(rows: pd.DataFrame, false_alarms: float) -> float:
    """The lowest odds that at most that share of the benign weight exceeds."""
    benign = rows[rows["label"] == BENIGN].sort_values("odds", ascending=False)
    weights = benign["weight"].to_numpy()
    above = np.searchsorted(np.cumsum(weights), false_alarms * weights.sum(), side="right")
    return float(benign["odds"].to_numpy()[min(above, len(benign) - 1)])


def flagged_shares(rows: pd.DataFrame) -> dict[str, float]:
    """The weighted share flagged, of each class that is present, and its mean over the attack classes."""
    labels, weights = rows["label"], rows["weight"]
    total, caught = (np.bincount(labels, own, len(LABELS)) for own in (weights, weights * rows["flagged"]))
    shares = {name: float(caught[label] / total[label]) for label, name in enumerate(LABELS) if total[label]}
    recalls = [share for name, share in shares.items() if name != LABELS[BENIGN]]
    return shares | ({"mean": float(np.mean(recalls))} if recalls else {})


def headline(rows: pd.DataFrame, false_alarms: float = HEADLINE_FALSE_ALARMS) -> dict[str, float]:
    """The shares at one threshold for all the rows."""
    return flagged_shares(rows.assign(flagged=rows["odds"] > threshold(rows, false_alarms)))


def intervals(rows: pd.DataFrame) -> dict[str, dict[str, float]]:
    """The middle 95% of each flagged share, over publishers drawn with replacement."""
    publishers, names = pd.factorize(rows["publisher"])
    draws = np.random.default_rng(0).multinomial(len(names), [1 / len(names)] * len(names), RESAMPLES)
    shares = pd.DataFrame(
        flagged_shares(rows.assign(weight=rows["weight"] * own[publishers])) for own in draws
    )
    return {"low": shares.quantile(0.025).to_dict(), "high": shares.quantile(0.975).to_dict()}
