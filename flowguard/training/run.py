"""`flowguard train`, from a data set's name to a model folder."""

import hashlib
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flowguard.errors import InputError
from flowguard.model.folder import Model, load_model, make_folder, save_model
from flowguard.pipeline.watcher import Watcher
from flowguard.runtime.files import writing
from flowguard.training import plots
from flowguard.training.card import write_card
from flowguard.training.config import Recipe
from flowguard.training.datasets import DATA_VARIABLE, DATASETS, find_files, is_official_pair
from flowguard.training.evaluation import score, write_metrics
from flowguard.training.examples import Examples, Request, read_examples
from flowguard.training.leaks import check_leaks
from flowguard.training.loop import CPU
from flowguard.training.preparation import Prepared, prepare
from flowguard.training.splits import Split, split_in_blocks, split_official, spread
from flowguard.training.trainer import FINAL, PRETRAINING, TRAINING, Trainer

CHECKPOINTS = ".checkpoints"


@dataclass(frozen=True)
class Run:
    name: str
    recipe: Recipe
    out: Path
    watcher: Watcher
    device: torch.device = CPU
    resume: bool = False


def load_dataset(name: str, path: Path, request: Request, watcher: Watcher) -> tuple[Examples, Split]:
    dataset = DATASETS.get(name)
    if not dataset and not path.exists():
        raise InputError(f"there is no {path}: name your labelled flows with --data or {DATA_VARIABLE}")
    files = find_files(name, path) if dataset else [path]
    watcher.stage("Reading", sum(file.stat().st_size for file in files if file.is_file()) or None)
    request = replace(request, layout=dataset.layout if dataset else None)
    examples = read_examples(files, request, watcher.advance)
    if is_official_pair(files):
        return examples, split_official(examples.files, request.data)
    return examples, split_in_blocks(len(examples.labels), request.data)


def train(run: Run, examples: Examples, split: Split, summary: str, credits: list[str]) -> dict[str, Any]:
    """Leaves the model, its metrics and its plots in `run.out`, and returns the metrics."""
    run.watcher.stage("Preparing")
    data = prepare(examples, split, run.recipe)
    measured_on, held_out = ("test", data.test) if len(data.test.labels) else ("validation", data.validation)
    description = _describe(examples, split, data)
    run.watcher.notice(
        f"{description['train']:,} training, {description['validation']:,} validation and "
        f"{description['test']:,} test rows ({split.method})"
    )
    seen = data.train.joined(data.validation) if measured_on == "test" else data.train
    leaks = check_leaks(examples, seen.rows, held_out.rows, data.window_order)
    if measured_on == "validation":
        leaks.warnings.append("there are no test rows: the scores are from rows that shaped the model")
    for warning in (*examples.notices, *(f"leak check: {line}" for line in leaks.warnings)):
        run.watcher.notice(f"warning: {warning}")

    checkpoints = _checkpoint_folder(run)
    trainer = Trainer(
        data, run.recipe, run.device, run.watcher, (checkpoints, _fingerprint(run.recipe, examples))
    )
    network = trainer.new_network()
    trainer.pretrain(network)
    calibration = trainer.fit(network)

    run.watcher.stage("Measuring")
    model = Model(
        run.name,
        network,
        data.preprocessing,
        examples.classes,
        examples.inputs,
        data.window_order,
        calibration,
    )
    save_model(model, checkpoints)  # and read back, so that what is measured is what is saved
    model = replace(load_model(checkpoints), summary=summary)
    metrics = score(model, examples, held_out, run.device) | {
        "model": run.name,
        "measured_on": measured_on,
        "data": description,
        "leaks": asdict(leaks),
        "recipe": asdict(replace(run.recipe, network=data.shape)),
        "history": {stage: asdict(history) for stage, history in trainer.histories.items()},
    }
    save_model(replace(model, card=write_card(model, metrics, credits)), run.out)
    _write_report(run.out, metrics, trainer)
    shutil.rmtree(checkpoints)
    return metrics


def _describe(examples: Examples, split: Split, data: Prepared) -> dict[str, Any]:
    names = [Path(path).name for path in examples.paths]
    return {
        "files": names,
        "training_files": [names[at] for at in np.unique(examples.files[split.train])],
        "split": split.method,
        **{part: len(getattr(data, part).labels) for part in ("train", "validation", "test")},
    }


def _checkpoint_folder(run: Run) -> Path:
    make_folder(run.out)
    folder = run.out / CHECKPOINTS
    with writing(folder):
        if folder.exists() and not run.resume:
            shutil.rmtree(folder)
        if run.resume:
            found = any(folder.glob("*.safetensors"))
            run.watcher.notice(
                f"resuming the run in {run.out}" if found else "no run to resume, so starting one"
            )
        folder.mkdir(exist_ok=True)
    return folder


def _fingerprint(recipe: Recipe, examples: Examples) -> str:
    sample = spread(examples.features.values, 100_000)
    return hashlib.sha256(repr(recipe).encode() + examples.labels.tobytes() + sample.tobytes()).hexdigest()


def _write_report(folder: Path, metrics: dict[str, Any], trainer: Trainer) -> None:
    data, histories = trainer.data, trainer.histories
    parts = {"training": data.train, "validation": data.validation, "test": data.test}
    counts = {
        name: np.bincount(part.labels, minlength=data.shape.classes).tolist() for name, part in parts.items()
    }
    write_metrics(folder, metrics, counts)
    plots.plot_training(folder / "training-curves.png", histories[TRAINING], histories.get(FINAL))
    autoencoder = folder / "autoencoder-loss.png"
    if PRETRAINING in histories:
        plots.plot_autoencoder(autoencoder, histories[PRETRAINING])
    else:
        autoencoder.unlink(missing_ok=True)  # an earlier run's
