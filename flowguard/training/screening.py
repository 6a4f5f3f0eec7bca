"""Distil a model's screen from the model's own logits. No label is used.

A small network that has seen only real flows is confidently wrong on new combinations of their features. So
the screen also learns from blends of two flows, and learns each class's odds though it needs only their sum.
"""

import copy
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import torch
from scipy.special import logit
from torch import Tensor, nn

from flowguard.classes import BENIGN
from flowguard.inference.screening import Screener
from flowguard.model.folder import Model
from flowguard.model.lead_threshold import lead_threshold
from flowguard.model.screen import Screen, ScreenConfig
from flowguard.model.verdicts import attack_odds, judge
from flowguard.pipeline.watcher import Watcher
from flowguard.runtime.parallel import single_threaded_torch
from flowguard.training.examples import Examples
from flowguard.training.loop import CPU, optimise
from flowguard.training.recipe import TrainingConfig

LEAST_STEPS, MOST_STEPS, BATCH = 300, 9000, 1024
LEARNING_RATE = 0.015
# A screen that is refitted must not forget the real attacks, and has none to be checked on.
REFITTING_RATE, REFITTING_CAUTION = 0.0007, 0.5
FLOWS_PER_STEP = 45  # the network scores so many real flows, and as many blends, for each step of training
SWITCHES = (0.008, 0.03, 0.2)  # a blend's chance, at each feature, of switching to its other flow
PATTERNS = 4096  # of switches
COVERED = 0.98  # the share of flows whose error the doubt should cover
CEILING = 8.0  # log-odds above a lead's, past which the estimate need not be exact
CLASS_WEIGHT, DOUBT_WEIGHT = 0.25, 3.0  # in the loss, beside the error in the log-odds of any attack
PLAIN_ROWS, USUAL_ROWS = 50_000, 2000  # that show what plainly benign flows are like
FAMILIAR = 0.99  # the share of those under the strangeness limit
LEAST_SPREAD = 0.02  # so that a yes where they all said no is far past that limit by itself
HELD_OUT, RUN = 8, 256  # one run of real flows in so many checks the screen, as neighbours are alike
MISSED = 0.0005  # of the held-out flows that any sensitivity flags, the share that may be cleared
LEAST_FLOWS = 100_000  # for a first screen: one from 10,000 lost 2% of the alerts in new scenes
LEAST_CLEARED = 0.5  # of the held-out flows that score below a lead


def with_screen(
    model: Model,
    examples: Examples,
    seed: int = 0,
    device: torch.device = CPU,
    watcher: Watcher | None = None,
) -> Model:
    """The model with a new screen, or with none if the examples are too few or it would not pay.

    The model must have its final weights and calibration. `examples` should show all that it was trained on.
    A screen that it already has is the starting point, as that knows traffic which the examples may lack.
    """
    earlier, model = model.screen, replace(model, screen=None)
    watcher, random = watcher or Watcher(), np.random.default_rng(seed)
    steps = int(np.clip(len(examples) // FLOWS_PER_STEP, LEAST_STEPS, MOST_STEPS))
    if model.inputs != "behaviour" or (earlier is None and len(examples) < LEAST_FLOWS):
        return model
    watcher.stage("Distilling the screen", steps)
    real = _scored(model, _sample(examples, FLOWS_PER_STEP * steps, random), device)
    is_plain = _past_lead(model, real.labels) < 0
    is_held_out = np.arange(len(real)) // RUN % HELD_OUT == HELD_OUT - 1
    if (is_plain & is_held_out).sum() < RUN:
        return model
    screened = replace(model, screen=_new_screen(model, real.take(is_plain), earlier, seed))
    real, held_out = real.take(~is_held_out), real.take(is_held_out)

    blends = _scored(model, _blends(real, FLOWS_PER_STEP * steps, random), device)
    lessons = Examples.concat([_judged_flows(real), _judged_flows(blends)])
    rate = LEARNING_RATE if earlier is None else REFITTING_RATE
    _fit(screened, lessons, steps, rate, random, device, watcher)
    _add_caution(screened, held_out, 0.0 if earlier is None else REFITTING_CAUTION)
    benign = held_out.take(_past_lead(model, held_out.labels) < 0)
    return screened if cleared(screened, benign).mean() >= LEAST_CLEARED else model


def cleared(model: Model, examples: Examples) -> np.ndarray:
    """For each example, whether a scan would clear it without asking the whole network."""
    if model.screen is None:
        return np.zeros(len(examples), bool)
    with single_threaded_torch():
        return Screener(model, examples.features)(examples.features.values, examples.rows)[1]


def _sample(examples: Examples, count: int, random: np.random.Generator) -> Examples:
    """Half are drawn by weight, which favours rare kinds, and half evenly."""
    if len(examples) <= count:
        return examples
    chances = (examples.weights / examples.weights.sum(dtype=np.float64) + 1 / len(examples)) / 2
    return examples.take(np.unique(random.choice(len(examples), count, p=chances)))


def _scored(model: Model, examples: Examples, device: torch.device) -> Examples:
    return replace(examples, labels=examples.logits(model, device))


def _judged_flows(examples: Examples) -> Examples:
    return replace(examples, windows=examples.windows[:, -1:]).take(slice(None))


def _lead_odds(model: Model) -> float:
    calibration = model.calibration
    return float(logit(lead_threshold(calibration)) - calibration.intercept) / calibration.slope


def _past_lead(model: Model, logits: np.ndarray) -> np.ndarray:
    """By how much the log-odds of attack exceed those of the weakest lead."""
    return attack_odds(logits, model.classes, model.calibration) - _lead_odds(model)


def _new_screen(model: Model, plain: Examples, earlier: Screen | None, seed: int) -> Screen:
    """One to train, which already knows what plainly benign flows are like."""
    torch.manual_seed(seed)
    if earlier is None:
        screen = Screen(ScreenConfig(), model.network.config)
        screen.output.bias.data = torch.tensor([*plain.labels.mean(axis=0), 1])
    else:
        screen = copy.deepcopy(earlier)
    rows = torch.from_numpy(
        model.preprocessing.transform(plain.features.take(plain.thinned(PLAIN_ROWS).rows))
    )
    screen.centre, screen.spread = rows.mean(dim=0), rows.std(dim=0) + LEAST_SPREAD
    screen.usual = rows[:: 1 + len(rows) // USUAL_ROWS].mode(dim=0).values
    limit = screen.strangeness(rows).sum(dim=1).quantile(FAMILIAR)
    screen.config = replace(screen.config, strangeness_limit=float(limit))
    return screen


def _blends(real: Examples, count: int, random: np.random.Generator) -> Examples:
    """Flows with runs of features from one real flow and from another, each in the first one's window."""
    first, second = random.integers(len(real), size=(2, count))
    codes = real.features.values
    patterns = random.random((PATTERNS, codes.shape[1])) < random.choice(SWITCHES, (PATTERNS, 1))
    from_second = np.logical_xor.accumulate(patterns, axis=1)[random.integers(PATTERNS, size=count)]
    blended = np.where(from_second, codes[real.rows[second]], codes[real.rows[first]])
    windows = real.windows[first]
    windows[:, -1] = len(codes) + np.arange(count)
    features = replace(real.features, values=np.concatenate([codes, blended]))
    return Examples(features, windows, real.labels[first], np.ones(count))


def _fit(
    model: Model,
    lessons: Examples,
    steps: int,
    rate: float,
    random: np.random.Generator,
    device: torch.device,
    watcher: Watcher,
) -> None:
    screen, calibration = model.screen, model.calibration
    assert screen is not None
    # As `attack_odds` has them, but with a gradient.
    emphasis = [calibration.emphasis.get(name, 0) for name in model.classes]
    offsets = torch.tensor(np.add(emphasis, calibration.bias or 0), dtype=torch.float32, device=device)
    benign = model.classes.index(BENIGN)
    attacks = torch.tensor([at for at in range(len(model.classes)) if at != benign], device=device)
    ceiling = _lead_odds(model) + CEILING

    def odds_by_class(logits: Tensor) -> Tensor:
        adjusted = (logits + offsets) / calibration.temperature
        return adjusted.index_select(1, attacks) - adjusted[:, benign, None]

    def loss_at(_: int) -> Tensor:
        watcher.advance()
        drawn = random.integers(len(lessons), size=BATCH)
        rows = model.preprocessing.transform(lessons.features.take(lessons.rows[drawn]))
        logits, doubts = screen(torch.as_tensor(rows, device=device))
        guess = odds_by_class(logits)
        truth = odds_by_class(torch.as_tensor(lessons.labels[drawn], device=device))
        errors = truth.logsumexp(dim=1).clamp(max=ceiling) - guess.logsumexp(dim=1).clamp(max=ceiling)
        uncovered = errors.detach() - doubts
        quantile_loss = torch.maximum(COVERED * uncovered, (COVERED - 1) * uncovered).mean()
        class_loss = nn.functional.mse_loss(guess, truth)
        return errors.square().mean() + CLASS_WEIGHT * class_loss + DOUBT_WEIGHT * quantile_loss

    training = TrainingConfig(
        epochs=1,
        learning_rate=rate,
        weight_decay=0.05,
        cosine=True,
        averaging=0,
        precision="float32",
    )
    optimise(screen, loss_at, training, steps, device)
    screen.cpu()


def _add_caution(model: Model, held_out: Examples, least: float) -> None:
    """As much as it takes to send on nearly all the held-out flows that the network flags."""
    assert model.screen is not None
    verdicts, _ = judge(held_out.labels, model.classes, model.calibration, "high")
    flagged = held_out.rows[np.asarray(pc.not_equal(verdicts, BENIGN))]
    logits, doubts, _ = Screener(model, held_out.features).estimate(held_out.features.values, flagged)
    shortfalls = np.append(-_past_lead(model, logits) - doubts, 0)
    caution = max(float(np.quantile(shortfalls, 1 - MISSED)), least)
    model.screen.config = replace(model.screen.config, caution=caution)
