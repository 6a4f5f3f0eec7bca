"""Fit what turns logits into verdicts, on flows that the network was not trained on.

A model of one data set gets a class prior, since Eq. 26 leaves the raw logits balanced between classes and
so they flag too much. The general model gets a score that is a probability, and thresholds on it.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from flowguard.classes import LABELS
from flowguard.evaluation.figures import verdicts
from flowguard.evaluation.recall import by_recording, threshold
from flowguard.evaluation.trials import PLAIN
from flowguard.model.calibration import Calibration
from flowguard.model.verdicts import attack_odds, score_of
from flowguard.simulation.rows import BENIGN
from flowguard.training.recipe import CalibrationConfig

STRENGTHS = 41  # how many are tried
SMOOTHING = 3  # strengths; with a few rows in a class, macro-F1 is too jagged to take its peak
TEMPERATURES = np.geomspace(0.25, 4, 17)
NEVER = -100.0  # the bias of a class that training did not see
FALSE_ALARMS = {"low": 0.005, "normal": 0.015, "high": 0.06}  # target shares of ordinary recordings
ATTACK_SHARE = 0.02  # the score is a probability for traffic in which this share of flows is an attack
CLEAR_SHARE = 0.5
# Many flows of an infection or a tunnel look like anyone's, so the network is less sure of these classes.
EMPHASIS = {"botnet": 1.5, "tunnel": 1.0}
UNFITTED = Calibration(emphasis=EMPHASIS)


def best_strength(
    logits: np.ndarray, labels: np.ndarray, counts: np.ndarray, config: CalibrationConfig
) -> tuple[float, float]:
    """The prior's strength, and its macro-F1. `counts` are the training rows of each class."""
    strengths = config.strength + config.search * np.linspace(-1, 1, STRENGTHS)
    predictions = ((logits + _bias(counts, strength, config)).argmax(axis=1) for strength in strengths)
    scores = [f1_score(labels, predicted, average="macro") for predicted in predictions]
    smooth = gaussian_filter1d(scores, SMOOTHING, mode="nearest")
    tied = np.flatnonzero(smooth >= smooth.max() - 1e-9)
    best = tied[len(tied) // 2]
    return float(strengths[best]), float(scores[best])


def fit_prior(
    logits: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    final_counts: np.ndarray,
    config: CalibrationConfig,
) -> Calibration:
    """`final_counts` are the rows of each class that the model will have seen when training ends."""
    strength, _ = best_strength(logits, labels, counts, config)
    temperature = _best_temperature(logits + _bias(counts, strength, config), labels, counts[labels] > 0)
    return Calibration(_bias(final_counts, strength, config).tolist(), temperature)


def fit_thresholds(flows: pd.DataFrame, logits: np.ndarray) -> Calibration:
    """`flows` has each one's `label` and `weight`, and holds both benign flows and attacks."""
    labels, weights = flows["label"].to_numpy(), flows["weight"].to_numpy()
    attack = labels != BENIGN
    temperature = _best_temperature(logits[attack, 1:], labels[attack] - 1, weights[attack])
    calibration = Calibration(temperature=temperature, clear_share=CLEAR_SHARE, emphasis=EMPHASIS)
    odds = attack_odds(logits, LABELS[: logits.shape[1]], calibration)
    shares = np.where(
        attack, ATTACK_SHARE / weights[attack].sum(), (1 - ATTACK_SHARE) / weights[~attack].sum()
    )
    platt = LogisticRegression().fit(odds[:, None], attack, sample_weight=weights * shares * weights.sum())
    # A slope at or below zero would turn an untrained network's order round.
    slope = max(float(platt.coef_[0, 0]), 0.01)
    calibration = replace(calibration, slope=slope, intercept=float(platt.intercept_[0]))
    scored = by_recording(flows.assign(odds=score_of(odds, calibration)))
    limits = {sensitivity: threshold(scored, share) for sensitivity, share in FALSE_ALARMS.items()}
    return replace(calibration, thresholds=limits)


def without_fold(flows: pd.DataFrame, logits: np.ndarray, fold: int) -> Calibration:
    others = ((flows["fold"] != fold) & (flows["trial"] == PLAIN)).to_numpy()
    return fit_thresholds(flows[others], logits[others])


def judge_out_of_fold(flows: pd.DataFrame, logits: np.ndarray, sensitivity: str = "normal") -> pd.DataFrame:
    """The flows with their verdicts, at a threshold that for each fold is set on the other folds."""
    flows = flows.assign(
        odds=attack_odds(logits, LABELS[: logits.shape[1]], UNFITTED),
        verdict=BENIGN,
        score=np.float32(0),
    )
    for fold in flows["fold"].unique():
        own, calibration = (flows["fold"] == fold).to_numpy(), without_fold(flows, logits, fold)
        flows.loc[own, "verdict"], flows.loc[own, "score"] = verdicts(logits[own], calibration, sensitivity)
    return flows.assign(flagged=flows["verdict"] != BENIGN)


def _best_temperature(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    likelihoods = [
        weights @ log_softmax(logits / temperature, axis=1)[np.arange(len(labels)), labels]
        for temperature in TEMPERATURES
    ]
    return float(TEMPERATURES[np.argmax(likelihoods)])


def _bias(counts: np.ndarray, strength: float, config: CalibrationConfig) -> np.ndarray:
    rows = counts.clip(1)
    bias = strength * np.log(rows / rows.max()) - config.rarity / rows
    return np.where(counts > 0, bias, NEVER).astype(np.float32)
