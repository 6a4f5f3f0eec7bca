"""Eq. 32 to 35."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts [true class, predicted class]."""
    return np.bincount(labels.astype(np.int64) * classes + predicted, minlength=classes**2).reshape(
        classes, -1
    )


def per_class(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """A ratio of 0 to 0 is 0."""
    hits, support, predicted = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    return {
        "precision": hits / predicted.clip(1),
        "recall": hits / support.clip(1),
        "f1": 2 * hits / (support + predicted).clip(1),
        "support": support,
    }


def macro_f1(matrix: np.ndarray) -> float:
    scores = per_class(matrix)
    return float(scores["f1"][scores["support"] > 0].mean())


def measure(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Macro averages are over the classes that have rows, so that every model is averaged over the same."""
    matrix = confusion(labels, predicted, len(classes))
    scores = per_class(matrix)
    present = scores["support"] > 0
    attack, flagged = (values != list(classes).index("benign") for values in (labels, predicted))
    return {
        "rows": len(labels),
        "accuracy": float(matrix.trace() / len(labels)),
        "macro_f1": macro_f1(matrix),
        "precision": float(scores["precision"][present].mean()),
        "recall": float(scores["recall"][present].mean()),
        "attacks_flagged": float(flagged[attack].mean()) if attack.any() else None,
        "benign_flagged": float(flagged[~attack].mean()) if not attack.all() else None,
        "per_class": {
            name: {key: values[at].item() for key, values in scores.items()}
            for at, name in enumerate(classes)
        },
        "confusion": matrix.tolist(),
    }
