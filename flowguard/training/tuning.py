"""Fit a general model to one network, without its forgetting the attacks it knew.

The new network learns to copy the frozen one's logits on simulated scenes, which is what keeps those attacks.
Only where the frozen one is wrong about the user's own flows are its logits corrected first.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.special import logit
from torch import Tensor, nn

from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.classes import LABELS
from flowguard.errors import InputError, ModelError
from flowguard.flows import SCHEMA
from flowguard.incidents.allow import AllowList
from flowguard.model.folder import Model
from flowguard.model.verdicts import attack_odds, judge, score_of
from flowguard.pipeline.home import infer_home
from flowguard.pipeline.probes import with_probe_sizes
from flowguard.pipeline.watcher import Watcher
from flowguard.simulation.rows import BENIGN, UNKNOWN, from_table
from flowguard.simulation.scenes import SceneSources
from flowguard.training.baseline import Review, review_baseline
from flowguard.training.batches import Batch
from flowguard.training.examples import Examples
from flowguard.training.recipe import load_recipe
from flowguard.training.scenes import sample_scenes
from flowguard.training.screening import with_screen
from flowguard.training.stages import stage_of_steps, with_decoder
from flowguard.training.trainer import Trainer

STEPS_PER_EPOCH, SCENES_PER_EPOCH, DEFAULT_EPOCHS = 40, 150, 10
TUNING = {"learning_rate": 4e-4, "weight_decay": 0, "averaging": 0, "input_noise": 0}
BELOW, ABOVE = 5.0, 2.0  # how far past the threshold, in log-odds, a corrected flow is put
FALSE_ALARMS = {"low": 0.0001, "normal": 0.0005, "high": 0.003}  # the shares of its flows that may be flagged
RECALL_SPENT = 0.01  # the share of replayed attacks that raising a threshold may lose
LEAST_FLOWS = 20
LISTED_INCIDENTS = 20


def tune(
    model: Model,
    flows: pa.Table,
    attacks: Sequence[tuple[pa.Table, np.ndarray]],
    home: Sequence[Network],
    epochs: int | None,
    seed: int,
    device: torch.device,
    watcher: Watcher,
    named_normal: AllowList | None = None,
) -> tuple[Model, dict[str, Any]]:
    """The tuned model, and how many of the normal `flows` it and the old one flag.

    `attacks` are recordings, with each flow's position in LABELS. What the model is sure is an attack
    stays one, unless `named_normal` matches it.
    """
    if model.classes != LABELS[: len(model.classes)] or not model.calibration.thresholds:
        raise ModelError(f"only general, or a model made from it, can be tuned; {model.name} is neither")
    if len(flows) < LEAST_FLOWS:
        raise InputError(f"tuning needs at least {LEAST_FLOWS} flows of normal traffic, and got {len(flows)}")
    epochs, window = epochs or DEFAULT_EPOCHS, model.network.config.window
    steps, scenes = STEPS_PER_EPOCH * epochs, SCENES_PER_EPOCH * epochs
    home = home or infer_home(flows)
    watcher.stage("Scanning the normal traffic")
    every = Examples.of_flows(with_probe_sizes(flows), np.full(len(flows), BENIGN), home, window)
    before = every.logits(model, device)
    review = review_baseline(model, flows, before, named_normal)
    _tell(review, watcher)
    normal = every.take(~review.left_out)
    if len(normal) < LEAST_FLOWS:
        raise InputError(
            f"without those attacks, only {len(normal)} flows are left, and tuning needs {LEAST_FLOWS}"
        )

    watcher.stage("Simulating attacks to replay")
    replay = sample_scenes(SceneSources(), [seed], scenes, window)
    is_near = attack_odds(before, model.classes, model.calibration) > _threshold_odds(model) - BELOW
    mistaken = is_near & ~review.suspect
    # Each part: its examples, its share of the batches, and whether the frozen model is corrected on it.
    parts = [(replay, 0.4, False), (every.take(review.suspect), 0.08, False)]
    parts += [(every.take(~review.suspect), 0.08, True), (every.take(mistaken), 0.08, True)]
    parts.append((sample_scenes(SceneSources(brief=True), [seed, 3], 2 * scenes, window), 0.2, False))
    # The attacks that the user's traffic was taken for are the ones most easily forgotten.
    if resembled := tuple(np.unique(before[mistaken, 1:].argmax(axis=1) + 1).tolist()):
        alike = sample_scenes(SceneSources(simulated=resembled), [seed, 2], 2 * scenes, window)
        parts.append((alike.take(alike.labels != BENIGN), 0.7, False))
    if not review.suspect.all():
        # The user's traffic varied as another day would vary it, and simulated attacks among its hosts.
        rows = from_table(flows.select(SCHEMA.names), np.where(review.suspect, UNKNOWN, BENIGN))
        own = sample_scenes(
            SceneSources([(rows, 1)], home=(*PRIVATE_NETWORKS, *home)), [seed, 1], scenes // 5, window
        )
        parts += [(own.take(own.labels == BENIGN), 0.05, True), (own.take(own.labels != BENIGN), 0.1, False)]
    parts += [(Examples.of_flows(*attack, home, window), 0.1 / len(attacks), True) for attack in attacks]
    parts = [part for part in parts if len(part[0])]
    examples = Examples.concat(
        [replace(part, labels=_targets(model, part, corrected, device)) for part, _, corrected in parts],
        [share for _, share, _ in parts],
    )

    tuned = replace(model, network=copy.deepcopy(model.network))
    recipe = replace(load_recipe("general", seed=seed), network=model.network.config)
    copier = _Copier(tuned.network)
    stage = stage_of_steps("tuning", recipe, examples, steps, **TUNING)
    Trainer(recipe, model.preprocessing, device, watcher).run(stage, copier, copier)
    watcher.stage("Recalibrating")
    after = normal.logits(tuned, device)
    trusted = after[~review.suspect[~review.left_out]]
    tuned = _recalibrated(tuned, trusted, replay.take(replay.labels != BENIGN).logits(tuned, device))
    tuned = with_decoder(recipe, tuned, examples, 2 * steps)
    if model.screen is not None:  # a new one would have seen no real attack
        tuned = with_screen(tuned, examples, seed, device, watcher)
    scores = judge(after, model.classes, tuned.calibration)[1]
    flagged_after = int(np.count_nonzero(scores > tuned.calibration.thresholds["normal"]))
    return tuned, {
        "flows": len(normal),
        "flagged_before": int(np.count_nonzero(review.flagged & ~review.left_out)),
        "flagged_after": flagged_after,
        "left_out": int(np.count_nonzero(review.left_out)),
    }


def _threshold_odds(model: Model) -> float:
    calibration = model.calibration
    score = np.clip(calibration.thresholds["normal"], 1e-9, 1 - 1e-9)
    return float(logit(score) - calibration.intercept) / calibration.slope


def _targets(model: Model, examples: Examples, corrected: bool, device: torch.device) -> np.ndarray:
    """The frozen model's logits; if `corrected`, moved until each flow's label is its verdict.

    An attack of a class that the model lacks is only made to be flagged, as whatever it is most like.
    """
    logits = examples.logits(model, device)
    if corrected:
        attack = np.flatnonzero((examples.labels != BENIGN) & (examples.labels < len(model.classes)))
        # First the labelled class is put ahead of the other attacks, then benign is moved against them all.
        labels, second, best = examples.labels[attack], *np.sort(logits[attack, 1:], axis=1)[:, -2:].T
        wrong = logits[attack, 1:].argmax(axis=1) + 1 != labels
        logits[attack, labels] = np.maximum(best, second + ABOVE) + ABOVE * wrong
        past = attack_odds(logits, model.classes, model.calibration) - _threshold_odds(model)
        excess = np.where(examples.labels == BENIGN, np.maximum(past + BELOW, 0), np.minimum(past - ABOVE, 0))
        logits[:, BENIGN] += excess * model.calibration.temperature
    return logits


class _Copier(nn.Module):
    """A network's loss against the logits in a batch's labels."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def train(self, mode: bool = True) -> "_Copier":
        """With dropout or batch statistics, a copy would not match its original."""
        return super().train(False)

    def forward(self, batch: Batch) -> Tensor:
        errors = self.network(batch.rows, batch.windows).float() - batch.labels
        # Only differences between logits matter, and most of all the likeliest attacks' against benign.
        leads = errors[:, 1:] - errors[:, :1]
        return ((batch.labels[:, 1:].softmax(dim=1) + 0.02) * leads.square()).sum(dim=1).mean()


def _recalibrated(model: Model, normal: np.ndarray, attacks: np.ndarray) -> Model:
    """Raise a threshold that still flags too much normal traffic, as far as it costs almost no recall."""
    calibration = model.calibration
    ordinary, hostile = (
        score_of(attack_odds(logits, model.classes, calibration), calibration) for logits in (normal, attacks)
    )
    raised = {}
    for sensitivity, limit in calibration.thresholds.items():
        affordable = np.quantile(np.append(hostile[hostile > limit], 1), RECALL_SPENT)
        raised[sensitivity] = float(
            np.clip(np.quantile(np.append(ordinary, 0), 1 - FALSE_ALARMS[sensitivity]), limit, affordable)
        )
    return replace(model, calibration=replace(calibration, thresholds=raised))


def _tell(review: Review, watcher: Watcher) -> None:
    for what, incidents in (("left out, as an attack", review.sure), ("learning as normal", review.doubtful)):
        for incident in incidents[:LISTED_INCIDENTS]:
            watcher.notice(f"warning: {what}: {incident.summary}")
        if len(incidents) > LISTED_INCIDENTS:
            watcher.notice(f"warning: {what}: {len(incidents) - LISTED_INCIDENTS:,} more, which `scan` lists")
    if review.sure:
        watcher.notice("nothing from the sources of those left out is learnt as normal")
        watcher.notice("if any that was left out is normal, name it in a file for --allow, and tune again")
    if review.doubtful:
        watcher.notice("if any that is being learnt is a real attack, tune again on traffic without it")
