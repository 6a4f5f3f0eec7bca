"""Score a saved model on labelled flows, with the verdicts that a scan gives."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flowguard.classes import SUSPICIOUS
from flowguard.errors import InputError
from flowguard.features.windows import compact
from flowguard.inference.scorer import Scorer
from flowguard.model.folder import Model, make_folder
from flowguard.model.verdicts import judge
from flowguard.runtime.files import atomic_output
from flowguard.training import plots
from flowguard.training.datasets import DATASETS, find_files, is_official_pair
from flowguard.training.examples import Examples, Request, read_examples
from flowguard.training.labels import align
from flowguard.training.metrics import measure
from flowguard.training.preparation import Part
from flowguard.training.splits import split_official

METRICS = "metrics.json"


def evaluate(
    model: Model, path: Path, request: Request, device: torch.device
) -> tuple[dict[str, Any], Examples]:
    """In a folder of benchmarks, a model takes its own data set, and of the official pair, the test."""
    files = find_files(model.name, path) if model.name in DATASETS and path.is_dir() else [path]
    data = replace(request.data, inputs=model.inputs)
    examples = read_examples(files, replace(request, data=data, preprocessing=model.preprocessing))
    rows = (
        split_official(examples.files, data).test
        if is_official_pair(files)
        else np.arange(len(examples.labels))
    )
    part = Part.of(examples, rows, model.window_order, model.network.config.window)
    if not len(part.labels):
        raise InputError(f"{path}: no row has a label")
    names = [Path(examples.paths[at]).name for at in np.unique(examples.files[rows])]
    return score(model, examples, part, device) | {"model": model.name, "data": {"files": names}}, examples


def score(model: Model, examples: Examples, part: Part, device: torch.device) -> dict[str, Any]:
    """A label that the model has no class for counts against it."""
    rows, windows = compact(part.windows)
    logits = Scorer(model, device).logits(examples.features.take(rows), windows, torch.get_num_threads())
    verdicts, _ = judge(logits, model.classes, model.calibration)
    known = [*model.classes, *([SUSPICIOUS] if model.calibration.clear_share else [])]
    positions, classes = align(examples.classes, known)
    predicted = np.array(
        [known.index(name) if name in known else -1 for name in verdicts.dictionary.to_pylist()]
    )
    return measure(positions[part.labels], predicted[verdicts.indices.to_numpy()], classes)


def trained_on(model_folder: Path, what: str = "training_files") -> list[str]:
    """The files, or `publishers`, that a model's training rows came from, if it recorded them."""
    try:
        return list(json.loads((model_folder / METRICS).read_bytes())["data"][what])
    except (OSError, ValueError, KeyError, TypeError):
        return []


def save_metrics(folder: Path, metrics: dict[str, Any]) -> None:
    make_folder(folder)
    with atomic_output(folder / METRICS) as file:
        file.write((json.dumps(metrics, indent=1) + "\n").encode())


def write_metrics(folder: Path, metrics: dict[str, Any], parts: dict[str, list[int]] | None = None) -> None:
    """`parts` gives each part's rows by class; the default is the rows that were scored."""
    save_metrics(folder, metrics)
    classes = list(metrics["per_class"])
    scored = {"scored": [row["support"] for row in metrics["per_class"].values()]}
    plots.plot_classes(folder / "class-distribution.png", classes, parts or scored)
    plots.plot_confusion(folder / "confusion-matrix.png", classes, metrics["confusion"])
