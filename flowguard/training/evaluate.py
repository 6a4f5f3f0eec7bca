"""`flowguard evaluate`: measure a saved model on labelled flows, but never silently on its training data."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from flowguard.classes import SUSPICIOUS
from flowguard.errors import InputError
from flowguard.evaluation.folds import read_corpus
from flowguard.evaluation.labels import align
from flowguard.evaluation.metrics import METRICS, measure
from flowguard.evaluation.recordings import labels_folder, read_labels
from flowguard.evaluation.splits import split_official
from flowguard.model.catalog import model_folder
from flowguard.model.folder import Model
from flowguard.model.verdicts import judge
from flowguard.pipeline.watcher import Watcher
from flowguard.training.cross_validation import CrossValidation
from flowguard.training.datasets import DATASETS, find_files, is_official_pair
from flowguard.training.examples import Examples
from flowguard.training.labelled import ReadRequest, read_labelled
from flowguard.training.recipe import FITTED, FULL_EPOCHS, RECIPES, Recipe, override


def training_record(folder: Path, model: Model) -> dict[str, Any]:
    """A model's metrics.json, whose `data` names the `publishers` and `training_files` that it has seen."""
    try:
        record = json.loads((folder / METRICS).read_bytes())
        return {**record, "data": dict(record["data"])}
    except (OSError, ValueError, KeyError, TypeError):
        pass
    # Only general and its tuned copies have thresholds, and earlier releases tuned without keeping a record.
    general = model_folder("general")
    if model.calibration.thresholds and folder != general:
        return {"tuned_from": "general", "data": training_record(general, model)["data"]}
    return {"data": {}}


def seen_publishers(record: dict[str, Any], path: Path) -> set[str]:
    """Those publishers of the recordings at `path` that the model was trained on."""
    folder = labels_folder(path)
    publishers = {recording.publisher for recording in read_labels(folder)} if folder else set()
    return publishers.intersection(record["data"].get("publishers", ()))


def recorded_recipe(record: dict[str, Any], seeds: int, epochs: int | None) -> Recipe:
    """The recipe that made a general model, for a run of this size."""
    settings = {
        section: {key: value for key, value in values.items() if key not in FITTED}
        for section, values in record.get("recipe", {}).items()
        if section != "name"
    }
    teachers = 1 if epochs else settings.get("general", {}).get("teachers", 1)  # older models had one
    size = {
        "training": {"seed": 0, "epochs": epochs or FULL_EPOCHS},
        "general": {"seeds": seeds, "teachers": teachers},
    }
    return override(override(RECIPES["general"], settings), size)


def evaluate_recipe(
    recipe: Recipe,
    path: Path,
    request: ReadRequest,
    cache: Path | None,
    device: torch.device,
    watcher: Watcher,
) -> dict[str, Any]:
    """Train anew for each fold, on the other folds."""
    corpus = read_corpus(path, request.options, watcher)
    with tempfile.TemporaryDirectory(prefix="flowguard-") as scratch:
        return CrossValidation(
            corpus, request.home, recipe, cache or Path(scratch), device, watcher
        ).measure()


def evaluate_model(
    model: Model, path: Path, request: ReadRequest, device: torch.device, watcher: Watcher
) -> dict[str, Any]:
    """In a folder of benchmarks, a model takes its own data set, and of the official pair, the test."""
    watcher.stage("Evaluating")
    files = find_files(model.name, path) if model.name in DATASETS and path.is_dir() else [path]
    data = replace(request.data, inputs=model.inputs)
    flows = read_labelled(files, replace(request, data=data, preprocessing=model.preprocessing))
    rows = split_official(flows.files, data).test if is_official_pair(files) else np.arange(len(flows.labels))
    examples = flows.examples(rows, model.window_order, model.network.config.window)
    if not len(examples):
        raise InputError(f"{path}: no row has a label")
    for notice in flows.notices:
        watcher.notice(f"warning: {notice}")
    about = {"model": model.name, "data": {"files": flows.file_names(rows)}}
    return score(model, examples, flows.classes, device) | about


def score(model: Model, examples: Examples, classes: Sequence[str], device: torch.device) -> dict[str, Any]:
    """With the verdicts that a scan gives. A label that the model has no class for counts against it."""
    verdicts, _ = judge(examples.logits(model, device), model.classes, model.calibration)
    known = [*model.classes, *([SUSPICIOUS] if model.calibration.clear_share else [])]
    positions, all_classes = align(classes, known)
    return measure(positions[examples.labels], pc.index_in(verdicts, pa.array(known)).to_numpy(), all_classes)
