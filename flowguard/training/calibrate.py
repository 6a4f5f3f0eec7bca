"""Fit, on validation rows, how much of the class prior goes back into the logits, and a temperature.

Eq. 26 leaves the raw logits balanced between classes. On traffic that is mostly benign, they then flag
most of it.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_softmax

from flowguard.model.calibration import Calibration
from flowguard.training.metrics import confusion, macro_f1

STRENGTHS = np.linspace(-0.5, 1.5, 41)
SMOOTHING = 3  # grid points; with a few rows in a class, macro-F1 is too jagged to take its peak
TEMPERATURES = np.geomspace(0.25, 4, 17)
NEVER = -100.0  # the bias of a class that training did not see


def best_strength(logits: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The strength, and its macro-F1. `counts` are the training rows of each class."""
    scores = [
        macro_f1(confusion(labels, (logits + class_bias(counts, strength)).argmax(axis=1), len(counts)))
        for strength in STRENGTHS
    ]
    smooth = gaussian_filter1d(scores, SMOOTHING, mode="nearest")
    tied = np.flatnonzero(smooth >= smooth.max() - 1e-9)
    best = tied[len(tied) // 2]
    return float(STRENGTHS[best]), scores[best]


def class_bias(counts: np.ndarray, strength: float) -> np.ndarray:
    return np.where(counts > 0, strength * np.log(counts.clip(1) / counts.max()), NEVER).astype(np.float32)


def calibrate(
    logits: np.ndarray, labels: np.ndarray, counts: np.ndarray, final_counts: np.ndarray
) -> Calibration:
    """`final_counts` are the rows of each class that the model will have seen when training ends."""
    strength, _ = best_strength(logits, labels, counts)
    seen = counts[labels] > 0
    adjusted = (logits + class_bias(counts, strength))[seen]
    likelihoods = [
        log_softmax(adjusted / temperature, axis=1)[np.arange(len(adjusted)), labels[seen]].sum()
        for temperature in TEMPERATURES
    ]
    return Calibration(
        class_bias(final_counts, strength).tolist(), float(TEMPERATURES[np.argmax(likelihoods)])
    )
