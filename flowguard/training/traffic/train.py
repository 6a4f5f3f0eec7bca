"""Build the general model from a folder of labelled recordings."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from flowguard.model.folder import make_folder, save_model
from flowguard.pipeline.watcher import Watcher
from flowguard.training.evaluation import save_metrics
from flowguard.training.run import CHECKPOINTS
from flowguard.training.traffic import fitting, thresholds
from flowguard.training.traffic.card import write_card
from flowguard.training.traffic.corpus import Labelled, read_corpus
from flowguard.training.traffic.fitting import Budget
from flowguard.training.traffic.study import Study
from flowguard.training.traffic.trials import PLAIN

SUMMARY = "Any network's captures and flow exports, judged by behaviour."
FULL_SEEDS = 3


def train_general(
    data: Path,
    out: Path,
    seed: int,
    epochs: int | None,
    resume: bool,
    device: torch.device,
    watcher: Watcher,
    cache: Path | None = None,
) -> dict[str, Any]:
    """Measure the recipe out of fold, set thresholds on those scores, then fit it on every fold.

    A run with `epochs` given is an experiment, and takes one seed where the full one takes three.
    """
    corpus = read_corpus(data, watcher)
    make_folder(out)
    if not resume:
        shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    seeds, budget = range(seed, seed + (1 if epochs else FULL_SEEDS)), Budget.of(epochs)
    study = Study(corpus, cache or out / CHECKPOINTS, seeds, budget, device, watcher)
    logits = study.logits()
    metrics = study.report(logits) | {"budget": asdict(budget), "data": _described(corpus)}

    watcher.stage("Training on every fold")
    model = study.workshop.fit(seed, None)
    model = fitting.with_decoder(
        model, study.workshop.training(seed, None), 2 * budget.autoencoder_steps, seed
    )
    plain = (study.flows["trial"] == PLAIN).to_numpy()
    calibration = thresholds.calibrate(
        pd.concat([study.flows[plain]] * len(seeds)), np.concatenate([values[plain] for values in logits])
    )
    model = replace(model, calibration=calibration, summary=SUMMARY)
    save_model(
        replace(model, card=write_card(model, metrics, [labelled.recording for labelled in corpus])), out
    )
    save_metrics(out, metrics)
    shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    return metrics


def _described(corpus: Sequence[Labelled]) -> dict[str, Any]:
    return {
        "recordings": len(corpus),
        "flows": sum(len(labelled.rows) for labelled in corpus),
        "publishers": sorted({labelled.recording.publisher for labelled in corpus}),
    }
