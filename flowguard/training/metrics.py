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
    return float(per_class(matrix)["f1"][occurring(matrix)].mean())


def occurring(matrix: np.ndarray) -> np.ndarray:
    """Macro averages are over the classes among the labels or the verdicts, as in scikit-learn."""
    return (matrix + matrix.T).any(axis=0)


def measure(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    matrix = confusion(labels, predicted, len(classes))
    scores = per_class(matrix)
    present = occurring(matrix)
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
