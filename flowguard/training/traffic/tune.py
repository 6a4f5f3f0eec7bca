"""Fit a general model to one network, without its forgetting the attacks it knew.

The new network learns to copy the frozen one's logits on simulated scenes, which is what keeps those attacks.
Only where the frozen one is wrong about the user's own flows are its logits corrected first.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from scipy.special import logit
from torch import Tensor, nn

from flowguard.addresses import Network
from flowguard.errors import InputError, ModelError
from flowguard.features.behaviour import describe, from_codes
from flowguard.flows import SCHEMA
from flowguard.incidents.collector import incidents_of
from flowguard.inference.scorer import Scorer
from flowguard.model.folder import Model
from flowguard.model.verdicts import attack_odds, judge, score_of
from flowguard.pipeline.watcher import Watcher
from flowguard.simulation.rows import BENIGN, CLASSES, from_table, take
from flowguard.simulation.scenes import Recorded
from flowguard.training.loop import Hooks, optimise
from flowguard.training.traffic import fitting
from flowguard.training.traffic.examples import Examples, sample_scenes
from flowguard.training.traffic.thresholds import FALSE_ALARMS

STEPS_PER_EPOCH, SCENES_PER_EPOCH, DEFAULT_EPOCHS = 40, 150, 10
LEARNING_RATE = 4e-4
BELOW, ABOVE = 5.0, 2.0  # how far past the threshold, in log-odds, a corrected flow is put
RECALL_SPENT = 0.01  # the share of replayed attacks that raising a threshold may lose
LEAST_FLOWS = 20
LISTED_INCIDENTS = 5


@dataclass(frozen=True)
class Lesson:
    """What the user gives."""

    normal: pa.Table
    home: Sequence[Network]
    attacks: Sequence[tuple[pa.Table, np.ndarray]] = ()  # recordings, with each flow's position in CLASSES


def tune(
    model: Model, lesson: Lesson, epochs: int | None, seed: int, device: torch.device, watcher: Watcher
) -> tuple[Model, dict[str, int]]:
    """The tuned model, and how many of the normal flows it and the old one flag."""
    if model.classes != CLASSES or not model.calibration.thresholds:
        raise ModelError(f"only general, or a model made from it, can be tuned; {model.name} is neither")
    if len(lesson.normal) < LEAST_FLOWS:
        raise InputError(
            f"tuning needs at least {LEAST_FLOWS} flows of normal traffic, and got {len(lesson.normal)}"
        )
    epochs = epochs or DEFAULT_EPOCHS
    watcher.stage("Scanning the normal traffic")
    normal = _examples(lesson.normal, np.full(len(lesson.normal), BENIGN), lesson.home)
    before = _logits(model, normal, device)
    flagged_before = _warn_of_attacks(model, lesson.normal, before, watcher)

    watcher.stage("Simulating attacks to replay")
    replay = sample_scenes(Recorded(), [seed], range(SCENES_PER_EPOCH * epochs))
    mistaken = attack_odds(before, CLASSES, model.calibration) > _threshold_odds(model) - BELOW
    # Each part: its examples, its share of the batches, and whether the frozen model is corrected on it.
    parts = [(replay, 0.4, False), (normal, 0.08, True), (normal.take(np.flatnonzero(mistaken)), 0.08, True)]
    # The attacks that the user's traffic was taken for are the ones most easily forgotten.
    if resembled := tuple(np.unique(before[mistaken, 1:].argmax(axis=1) + 1).tolist()):
        alike = sample_scenes(Recorded(simulated=resembled), [seed, 2], range(SCENES_PER_EPOCH * epochs))
        parts.append((alike.take(np.flatnonzero(alike.labels != BENIGN)), 0.3, False))
    parts += _over_own_traffic(lesson.normal, seed, SCENES_PER_EPOCH * epochs // 5)
    parts += [(_examples(*attack, lesson.home), 0.1 / len(lesson.attacks), True) for attack in lesson.attacks]
    parts = [part for part in parts if len(part[0].labels)]
    targets = np.concatenate(
        [_targets(model, examples, corrected, device) for examples, _, corrected in parts]
    )
    examples = Examples.joined([examples for examples, _, _ in parts], [share for _, share, _ in parts])

    watcher.stage("Tuning", STEPS_PER_EPOCH * epochs)
    tuned = replace(model, network=copy.deepcopy(model.network))
    _distil(tuned, replace(examples, labels=targets), STEPS_PER_EPOCH * epochs, seed, device, watcher)
    watcher.stage("Recalibrating")
    after = _logits(tuned, normal, device)
    tuned = _recalibrated(
        tuned, after, _logits(tuned, replay.take(np.flatnonzero(replay.labels != BENIGN)), device)
    )
    tuned = fitting.with_decoder(tuned, examples, 2 * STEPS_PER_EPOCH * epochs, seed)
    flagged_after = judge(after, CLASSES, tuned.calibration)[1] > tuned.calibration.thresholds["normal"]
    return tuned, {
        "flows": len(before),
        "flagged_before": flagged_before,
        "flagged_after": int(flagged_after.sum()),
    }


def _examples(flows: pa.Table, labels: np.ndarray, home: Sequence[Network]) -> Examples:
    judged = np.flatnonzero(labels >= BENIGN)
    features, windows = describe(flows, home, judged)
    return Examples(features.values, windows, labels[judged].astype(np.int64), np.ones(len(judged)))


def _over_own_traffic(normal: pa.Table, seed: int, scenes: int) -> list[tuple[Examples, float, bool]]:
    """The user's traffic varied as another day would vary it, and simulated attacks among its hosts."""
    rows = from_table(normal.select(SCHEMA.names), np.full(len(normal), BENIGN))
    rows = take(rows, np.argsort(rows["start"], kind="stable"))
    examples = sample_scenes(Recorded(ordinary=[(rows, 1)]), [seed, 1], range(scenes))
    attack = examples.labels != BENIGN
    return [
        (examples.take(np.flatnonzero(~attack)), 0.05, True),
        (examples.take(np.flatnonzero(attack)), 0.1, False),
    ]


def _logits(model: Model, examples: Examples, device: torch.device) -> np.ndarray:
    return Scorer(model, device).logits(from_codes(examples.codes), examples.windows, torch.get_num_threads())


def _threshold_odds(model: Model) -> float:
    calibration = model.calibration
    return (
        float(logit(np.clip(calibration.thresholds["normal"], 1e-9, 1 - 1e-9)) - calibration.intercept)
        / calibration.slope
    )


def _targets(model: Model, examples: Examples, corrected: bool, device: torch.device) -> np.ndarray:
    """The frozen model's logits; if `corrected`, moved until each flow's label is its verdict."""
    logits = _logits(model, examples, device)
    if corrected:
        attack = np.flatnonzero(examples.labels != BENIGN)
        logits[attack, examples.labels[attack]] = np.maximum(
            logits[attack, 1:].max(axis=1), np.sort(logits[attack, 1:], axis=1)[:, -2] + ABOVE
        ) + ABOVE * (logits[attack, 1:].argmax(axis=1) + 1 != examples.labels[attack])
        past = attack_odds(logits, CLASSES, model.calibration) - _threshold_odds(model)
        excess = np.where(examples.labels == BENIGN, np.maximum(past + BELOW, 0), np.minimum(past - ABOVE, 0))
        logits[:, BENIGN] += excess * model.calibration.temperature
    return logits


class _Steady(nn.Module):
    """Trains without dropout or batch statistics, under which a copy would not match its original."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def train(self, mode: bool = True) -> "_Steady":
        return super().train(False)


def _distil(
    model: Model, examples: Examples, steps: int, seed: int, device: torch.device, watcher: Watcher
) -> None:
    """`examples.labels` are the logits to learn."""
    network = model.network
    batch_at = fitting.batches(
        examples, model.preprocessing, fitting.WINDOW_BATCH, network.config.window, 0, seed
    )

    def loss_at(step: int) -> Tensor:
        batch = batch_at(step).to(device)
        errors = network(batch.rows, batch.windows).float() - batch.labels
        # Only differences between logits matter, and most of all the likeliest attacks' against benign.
        leads = errors[:, 1:] - errors[:, :1]
        return ((batch.labels[:, 1:].softmax(dim=1) + 0.02) * leads.square()).sum(dim=1).mean()

    schedule = replace(fitting.schedule(steps, LEARNING_RATE, seed), weight_decay=0)
    optimise(_Steady(network), loss_at, schedule, device, Hooks(progress=lambda *_: watcher.advance()))


def _recalibrated(model: Model, normal: np.ndarray, attacks: np.ndarray) -> Model:
    """Raise a threshold that still flags too much normal traffic, as far as it costs almost no recall."""
    calibration = model.calibration
    ordinary, hostile = (
        score_of(attack_odds(logits, CLASSES, calibration), calibration) for logits in (normal, attacks)
    )
    raised = {}
    for sensitivity, limit in calibration.thresholds.items():
        affordable = np.quantile(np.append(hostile[hostile > limit], 1), RECALL_SPENT)
        raised[sensitivity] = float(
            np.clip(np.quantile(ordinary, 1 - FALSE_ALARMS[sensitivity]), limit, affordable)
        )
    return replace(model, calibration=replace(calibration, thresholds=raised))


def _warn_of_attacks(model: Model, flows: pa.Table, logits: np.ndarray, watcher: Watcher) -> int:
    """Says what the normal traffic holds that looks like an attack, and gives the number of those flows."""
    verdicts, scores = judge(logits, CLASSES, model.calibration)
    incidents = incidents_of(
        flows.append_column("verdict", verdicts).append_column("score", pa.array(scores))
    )
    for incident in incidents[:LISTED_INCIDENTS]:
        watcher.notice(f"warning: the normal traffic holds what looks like an attack: {incident.summary}")
    if incidents:
        watcher.notice(
            f"warning: the model is learning {len(incidents):,} such incident(s) as normal; "
            "if any is a real attack, tune again on traffic without it"
        )
    return sum(incident.flows for incident in incidents)
