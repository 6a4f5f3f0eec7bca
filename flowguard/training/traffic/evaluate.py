"""Evaluate a general model on labelled recordings, without scoring what it was trained on."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from flowguard.pipeline.watcher import Watcher
from flowguard.training.evaluation import trained_on
from flowguard.training.traffic.corpus import read_corpus
from flowguard.training.traffic.fitting import Budget
from flowguard.training.traffic.labels import LABELS_FILE, read_labels
from flowguard.training.traffic.study import Study


def has_seen(model_folder: Path, data: Path) -> bool:
    """Whether the model is a general one that was trained on a publisher of these recordings."""
    seen = trained_on(model_folder, "publishers")
    if not seen or not (data / LABELS_FILE).is_file():
        return False
    return any(recording.publisher in seen for recording in read_labels(data))


def evaluate_recipe(
    data: Path,
    seeds: Sequence[int],
    epochs: int | None,
    cache: Path | None,
    device: torch.device,
    watcher: Watcher,
) -> dict[str, Any]:
    """Train anew for each fold, on the other folds."""
    corpus = read_corpus(data, watcher)
    with tempfile.TemporaryDirectory(prefix="flowguard-") as scratch:
        study = Study(corpus, cache or Path(scratch), seeds, Budget.of(epochs), device, watcher)
        return study.report(study.logits())
