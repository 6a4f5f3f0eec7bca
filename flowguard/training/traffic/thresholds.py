"""Calibrate scores and set thresholds on flows that the scoring network was not trained on."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from flowguard.model.calibration import Calibration
from flowguard.model.verdicts import attack_odds, score_of
from flowguard.simulation.rows import BENIGN, CLASSES
from flowguard.training.calibrate import TEMPERATURES
from flowguard.training.traffic.protocol import threshold

FALSE_ALARMS = {"low": 0.0001, "normal": 0.0005, "high": 0.003}  # shares of the benign weight
ATTACK_SHARE = 0.02  # the score is a probability for traffic in which this share of flows is an attack
CLEAR_SHARE = 0.5


def calibrate(flows: pd.DataFrame, logits: np.ndarray) -> Calibration:
    """`flows` has each one's `label` and `weight`, and holds both benign flows and attacks."""
    labels, weights = flows["label"].to_numpy(), flows["weight"].to_numpy()
    attack = labels != BENIGN
    likelihoods = [
        weights[attack]
        @ log_softmax(logits[attack, 1:] / temperature, axis=1)[np.arange(attack.sum()), labels[attack] - 1]
        for temperature in TEMPERATURES
    ]
    calibration = Calibration(
        temperature=float(TEMPERATURES[np.argmax(likelihoods)]), clear_share=CLEAR_SHARE
    )
    odds = attack_odds(logits, CLASSES, calibration)
    shares = np.where(
        attack, ATTACK_SHARE / weights[attack].sum(), (1 - ATTACK_SHARE) / weights[~attack].sum()
    )
    platt = LogisticRegression().fit(odds[:, None], attack, sample_weight=weights * shares * weights.sum())
    # A slope at or below zero would turn an untrained network's order round.
    slope = max(float(platt.coef_[0, 0]), 0.01)
    calibration = replace(calibration, slope=slope, intercept=float(platt.intercept_[0]))
    return replace(calibration, thresholds=thresholds(flows, logits, calibration))


def thresholds(flows: pd.DataFrame, logits: np.ndarray, calibration: Calibration) -> dict[str, float]:
    scored = flows.assign(odds=score_of(attack_odds(logits, CLASSES, calibration), calibration))
    return {sensitivity: threshold(scored, share) for sensitivity, share in FALSE_ALARMS.items()}
