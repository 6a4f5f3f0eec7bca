from dataclasses import replace

import numpy as np
import pytest
import torch

from flowguard.errors import ModelError
from flowguard.training.batches import window_tensors
from flowguard.training.calibration import fit_prior
from flowguard.training.loop import CPU, optimise
from flowguard.training.recipe import CalibrationConfig, TrainingConfig

STEADY = TrainingConfig(epochs=1, learning_rate=1, cosine=False, weight_decay=0)


def climber():
    """With a constant gradient, Adam adds the learning rate to the weight at each step."""
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    return layer, lambda step: -layer.weight.sum()


def test_early_stopping_keeps_the_best_epoch():
    (layer, loss), scores = climber(), iter([0.1, 0.5, 0.4, 0.5, 0.9])
    training = replace(STEADY, epochs=5, patience=2)
    history = optimise(layer, loss, training, 3, validate=lambda _: next(scores))
    assert history.scores == [0.1, 0.5, 0.4, 0.5]
    assert layer.weight.item() == pytest.approx(6)


def test_averaged_weights_trail_the_trained_ones():
    layer, loss = climber()
    optimise(layer, loss, replace(STEADY, averaging=0.75), 100)
    assert layer.weight.item() == pytest.approx(100 - 0.75 / 0.25, abs=0.01)


def test_divergence_is_an_error():
    layer, loss = climber()
    with pytest.raises(ModelError, match="diverged"):
        optimise(layer, lambda step: loss(step) * np.nan, STEADY, 1)


def test_a_batch_points_at_the_same_rows():
    random = np.random.default_rng(0)
    rows, windows = random.random((50, 3), np.float32), random.integers(-1, 50, (6, 8))
    used, local = window_tensors(rows, windows, CPU)
    assert ((local.numpy() < 0) == (windows < 0)).all()
    assert (used[local].numpy() == rows[windows])[windows >= 0].all()


def test_calibration_puts_the_prior_back():
    random = np.random.default_rng(0)
    labels = (random.random(20_000) < 0.02).astype(int)
    evidence = 3 * (random.normal(3 * labels) - 1.5)  # the log-likelihood ratio, which ignores the prior
    logits, counts = np.stack([0 * evidence, evidence, evidence + 1], axis=1), np.array([980, 20, 0])
    verdicts = (logits + fit_prior(logits, labels, counts, counts, CalibrationConfig()).bias).argmax(axis=1)
    assert (evidence > 0)[labels == 0].mean() > 0.05
    assert (verdicts == labels).mean() > 0.985
