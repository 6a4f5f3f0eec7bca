"""Eq. 32 to 35, and the file that keeps a run's figures."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from flowguard.classes import BENIGN
from flowguard.model.folder import make_folder
from flowguard.runtime.files import atomic_output

METRICS = "metrics.json"


def measure(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Macro averages are over the classes among the labels or the verdicts. A ratio of 0 to 0 is 0."""
    every = np.arange(len(classes))
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels, predicted, average="macro", zero_division=0
    )
    by_class = precision_recall_fscore_support(labels, predicted, labels=every, zero_division=0)
    scores = dict(zip(("precision", "recall", "f1", "support"), by_class, strict=True))
    scores["support"] = scores["support"].astype(int)
    attack, flagged = (values != list(classes).index(BENIGN) for values in (labels, predicted))
    return {
        "rows": len(labels),
        "accuracy": float((labels == predicted).mean()),
        "macro_f1": float(f1),
        "precision": float(precision),
        "recall": float(recall),
        "attacks_flagged": float(flagged[attack].mean()) if attack.any() else None,
        "benign_flagged": float(flagged[~attack].mean()) if not attack.all() else None,
        "per_class": {
            name: {key: values[at].item() for key, values in scores.items()}
            for at, name in enumerate(classes)
        },
        "confusion": confusion_matrix(labels, predicted, labels=every).tolist(),
    }


def save_metrics(folder: Path, metrics: dict[str, Any]) -> None:
    make_folder(folder)
    with atomic_output(folder / METRICS) as file:
        file.write((json.dumps(metrics, indent=1) + "\n").encode())
