"""`flowguard train`: from labelled data and a recipe to a model folder."""

import shutil
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flowguard.evaluation import plots
from flowguard.evaluation.folds import read_corpus
from flowguard.evaluation.leaks import check_leaks
from flowguard.evaluation.metrics import save_metrics
from flowguard.evaluation.splits import Split, spread
from flowguard.model.folder import Model, load_model, make_folder, save_model
from flowguard.pipeline.watcher import Watcher
from flowguard.runtime.files import writing
from flowguard.training import stages
from flowguard.training.calibration import ATTACK_SHARE, FALSE_ALARMS
from flowguard.training.card import write_card
from flowguard.training.cross_validation import CrossValidation
from flowguard.training.evaluate import score
from flowguard.training.labelled import LabelledFlows, ReadRequest
from flowguard.training.loop import CPU, History
from flowguard.training.preparation import Prepared, prepare
from flowguard.training.recipe import Recipe
from flowguard.training.resuming import Checkpoint, fingerprint
from flowguard.training.screening import with_screen
from flowguard.training.trainer import Trainer

CHECKPOINTS = ".checkpoints"
GENERAL_SUMMARY = "Any network's captures and flow exports, judged by behaviour and technique."


@dataclass(frozen=True)
class Run:
    name: str
    recipe: Recipe
    out: Path
    watcher: Watcher
    device: torch.device = CPU
    resume: bool = False

    def start(self) -> Path:
        """The folder for unfinished work, which is emptied unless the run resumes."""
        make_folder(self.out)
        folder = self.out / CHECKPOINTS
        with writing(folder):
            if self.resume:
                found = any(folder.rglob("*.safetensors"))
                self.watcher.notice(
                    f"resuming the run in {self.out}" if found else "no run to resume, so starting one"
                )
            elif folder.exists():
                shutil.rmtree(folder)
            folder.mkdir(exist_ok=True)
        return folder

    def finish(self, model: Model, metrics: dict[str, Any], card: str, **context: Any) -> dict[str, Any]:
        save_model(replace(model, card=write_card(card, model, metrics, **context)), self.out)
        save_metrics(self.out, metrics)
        shutil.rmtree(self.out / CHECKPOINTS, ignore_errors=True)
        return metrics


def train_on_split(
    run: Run, flows: LabelledFlows, split: Split, summary: str, credits: list[str]
) -> dict[str, Any]:
    """Leaves the model, its metrics and its plots in `run.out`, and returns the metrics."""
    run.watcher.stage("Preparing")
    data = prepare(flows, split, run.recipe)
    measured_on, held_out = ("test", data.test) if len(data.test) else ("validation", data.validation)
    run.watcher.notice(
        f"{len(data.train):,} training, {len(data.validation):,} validation and "
        f"{len(data.test):,} test rows ({split.method})"
    )
    seen = data.seen if len(data.test) else data.train
    leaks = check_leaks(flows.features, flows.labels, seen.rows, held_out.rows, data.window_order)
    if not len(data.test):
        leaks.warnings.append("there are no test rows: the scores are from rows that shaped the model")
    for warning in (*flows.notices, *(f"leak check: {line}" for line in leaks.warnings)):
        run.watcher.notice(f"warning: {warning}")

    work = run.start()
    this_run = fingerprint(run.recipe, flows.labels, spread(flows.features.values, 100_000))
    trainer = Trainer(data.recipe, data.preprocessing, run.device, run.watcher, data.inputs)
    trainer.checkpoint = lambda stage: Checkpoint(work / f"{stage}.safetensors", this_run)
    network = trainer.new_network()
    stages.pretrain_on_split(trainer, network, data.train, data.validation)
    calibration = stages.fit_on_split(trainer, network, data.train, data.validation)

    run.watcher.stage("Measuring")
    model = Model(
        run.name, network, data.preprocessing, flows.classes, flows.inputs, data.window_order, calibration
    )
    save_model(model, work)  # and read back, so that what is measured is what is saved
    model = replace(load_model(work), summary=summary)
    model = with_screen(model, data.train, run.recipe.training.seed, run.device, run.watcher)
    metrics = score(model, held_out, flows.classes, run.device) | {
        "model": run.name,
        "measured_on": measured_on,
        "data": {
            "files": [Path(path).name for path in flows.paths],
            "training_files": flows.file_names(split.train),
            "split": split.method,
            **{part: len(getattr(data, part)) for part in ("train", "validation", "test")},
        },
        "leaks": asdict(leaks),
        "recipe": {"name": run.recipe.name, **data.recipe.settings()},
        "history": {stage: asdict(history) for stage, history in trainer.histories.items()},
    }
    _plot(run.out, metrics, data, trainer.histories)
    return run.finish(model, metrics, "split", credits=credits)


def train_on_scenes(run: Run, folder: Path, request: ReadRequest, cache: Path | None) -> dict[str, Any]:
    """Measure the recipe out of fold, set thresholds on those scores, then fit it on every fold."""
    corpus = read_corpus(folder, request.options, run.watcher)
    work = run.start()
    validation = CrossValidation(corpus, request.home, run.recipe, cache or work, run.device, run.watcher)
    origins = defaultdict(set)
    for recorded in corpus:
        origins[recorded.recording.publisher].add(recorded.recording.origin)
    flows = sum(len(recorded.rows) for recorded in corpus)
    measured = validation.measure()
    model = replace(validation.fit_on_every_fold(), summary=GENERAL_SUMMARY)
    metrics = measured | {
        "budget": asdict(run.recipe.spent),
        "data": {"recordings": len(corpus), "flows": flows, "publishers": sorted(origins)},
        "recipe": {"name": run.recipe.name, **replace(run.recipe, network=model.network.config).settings()},
    }
    return run.finish(
        model,
        metrics,
        "general",
        parameters=sum(weights.numel() for weights in model.network.parameters()),
        targets=FALSE_ALARMS,
        attack_share=ATTACK_SHARE,
        origins=origins,
    )


def _plot(folder: Path, metrics: dict[str, Any], data: Prepared, histories: dict[str, History]) -> None:
    parts = {"training": data.train, "validation": data.validation, "test": data.test}
    classes = data.recipe.network.classes
    counts = {name: np.bincount(part.labels, minlength=classes).tolist() for name, part in parts.items()}
    plots.plot_scores(folder, metrics, counts)
    final_losses = histories.get(stages.FINAL, History()).losses
    plots.plot_training(folder / "training-curves.png", final_losses, **asdict(histories[stages.TRAINING]))
    autoencoder = folder / "autoencoder-loss.png"
    autoencoder.unlink(missing_ok=True)  # an earlier run's
    if stages.PRETRAINING in histories:
        plots.plot_autoencoder(autoencoder, **asdict(histories[stages.PRETRAINING]))
