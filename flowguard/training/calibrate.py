"""Fit, on validation rows, how much of the class prior goes back into the logits, and a temperature.

Eq. 26 leaves the raw logits balanced between classes, so on traffic that is mostly benign they flag too much.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_softmax

from flowguard.model.calibration import Calibration
from flowguard.training.metrics import confusion, macro_f1

STRENGTHS = 41  # tried
SMOOTHING = 3  # of them; with a few rows in a class, macro-F1 is too jagged to take its peak
TEMPERATURES = np.geomspace(0.25, 4, 17)
NEVER = -100.0  # the bias of a class that training did not see


@dataclass(frozen=True)
class CalibrationConfig:
    # The log prior's strength is sought within `search` either side of `strength`.
    strength: float = 0.5
    search: float = 1.0
    # A class's logit loses this, divided by its training rows: from three examples, most verdicts are wrong.
    rarity: float = 0.0


def best_strength(
    logits: np.ndarray, labels: np.ndarray, counts: np.ndarray, config: CalibrationConfig
) -> tuple[float, float]:
    """The strength, and its macro-F1. `counts` are the training rows of each class."""
    strengths = config.strength + config.search * np.linspace(-1, 1, STRENGTHS)
    verdicts = ((logits + _bias(counts, strength, config)).argmax(axis=1) for strength in strengths)
    scores = [macro_f1(confusion(labels, predicted, len(counts))) for predicted in verdicts]
    smooth = gaussian_filter1d(scores, SMOOTHING, mode="nearest")
    tied = np.flatnonzero(smooth >= smooth.max() - 1e-9)
    best = tied[len(tied) // 2]
    return float(strengths[best]), scores[best]


def calibrate(
    logits: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    final_counts: np.ndarray,
    config: CalibrationConfig,
) -> Calibration:
    """`final_counts` are the rows of each class that the model will have seen when training ends."""
    strength, _ = best_strength(logits, labels, counts, config)
    seen = counts[labels] > 0
    adjusted = (logits + _bias(counts, strength, config))[seen]
    likelihoods = [
        log_softmax(adjusted / temperature, axis=1)[np.arange(len(adjusted)), labels[seen]].sum()
        for temperature in TEMPERATURES
    ]
    return Calibration(
        _bias(final_counts, strength, config).tolist(), float(TEMPERATURES[np.argmax(likelihoods)])
    )


def _bias(counts: np.ndarray, strength: float, config: CalibrationConfig) -> np.ndarray:
    rows = counts.clip(1)
    return np.where(counts > 0, strength * np.log(rows / rows.max()) - config.rarity / rows, NEVER).astype(
        np.float32
    )
