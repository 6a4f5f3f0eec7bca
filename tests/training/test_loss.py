"""DWLF against Eq. 25 to 31, worked out by hand."""

import math

import numpy as np
import pytest
import torch

from flowguard.training.loss import DWLF
from flowguard.training.recipe import LossConfig


def only(prior, **settings):
    return DWLF(np.array(prior), LossConfig(**{"tau": 0, "gamma": 0, "power": 0} | settings))


def test_with_every_part_off_it_is_cross_entropy():
    logits, labels = torch.randn(9, 3, generator=torch.Generator().manual_seed(0)), torch.arange(9) % 3
    expected = torch.nn.functional.cross_entropy(logits, labels)
    assert only([5, 2, 1])(logits, labels).item() == pytest.approx(expected.item())


def test_logit_adjustment_and_focusing():
    # sqrt(0.9) : sqrt(0.1) is 3 : 1, so equal logits give the rare class 1/4.
    logits, rare = torch.zeros(1, 2), torch.tensor([1])
    assert only([9, 1], tau=0.5)(logits, rare).item() == pytest.approx(math.log(4))
    assert only([9, 1], tau=0.5, gamma=2)(logits, rare).item() == pytest.approx(9 / 16 * math.log(4))


def test_the_whole_loss():
    loss = DWLF(np.array([9, 1]), LossConfig(tau=0.5, gamma=2, decay=0.3, beta=0.5, power=1))
    value = loss(torch.zeros(2, 2), torch.tensor([0, 1]))
    # Eq. 30: 0.3 * (0.9, 0.1) + 0.7 * (0.5, 0.5). With two classes and power 1, a weight is 1 / (2 f).
    assert loss.frequency.tolist() == pytest.approx([0.62, 0.38])
    common, rare = (1 / 1.8 + 1 / 1.24) / 2, (1 / 0.2 + 1 / 0.76) / 2
    assert value.item() == pytest.approx((common / 16 * math.log(4 / 3) + rare * 9 / 16 * math.log(4)) / 2)


def test_absent_classes_and_certain_logits_keep_the_gradient_finite():
    loss = DWLF(np.array([100, 1, 0]), LossConfig(gamma=0.5))
    logits = torch.tensor([[200.0, 0, 0], [-200.0, 0, 0]], requires_grad=True)
    for _ in range(200):
        loss(logits, torch.tensor([0, 0])).backward()
    assert logits.grad.isfinite().all()
