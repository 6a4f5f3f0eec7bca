"""Logits to a score and a verdict for each flow."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowguard.classes import BENIGN, SUSPICIOUS
from flowguard.errors import ModelError
from flowguard.model.calibration import Calibration

# For a model without thresholds: how far, in log-odds, the likeliest attack must lead benign.
LEADS = {"low": 2.0, "normal": 0.0, "high": -2.0}


def judge(
    logits: np.ndarray, classes: Sequence[str], calibration: Calibration, sensitivity: str = "normal"
) -> tuple[pa.DictionaryArray, np.ndarray]:
    """Each flow's verdict, and its score from 0 to 1 (float32). One of the classes is `benign`."""
    benign, attacks = _split(logits, classes, calibration)
    lead = attacks.max(axis=0) - benign
    scores = score_of(attack_odds(logits, classes, calibration), calibration)
    flagged = (
        scores > calibration.thresholds[sensitivity] if calibration.thresholds else lead > LEADS[sensitivity]
    )
    names = [*(name for name in classes if name != BENIGN), SUSPICIOUS, BENIGN]
    verdicts = np.full(len(logits), names.index(BENIGN), np.int16)
    odds = _log_sum_exp(attacks[:, flagged]) - benign[flagged]
    clear = np.exp(lead[flagged] - odds) >= calibration.clear_share
    verdicts[flagged] = np.where(clear, attacks[:, flagged].argmax(axis=0), names.index(SUSPICIOUS))
    return pa.DictionaryArray.from_arrays(verdicts, names), scores.astype(np.float32)


def attack_odds(logits: np.ndarray, classes: Sequence[str], calibration: Calibration) -> np.ndarray:
    """The log-odds of any attack against benign."""
    emphasis = np.array([calibration.emphasis.get(name, 0) for name in classes], np.float32)
    benign, attacks = _split(logits + emphasis, classes, calibration)
    return _log_sum_exp(attacks) - benign


def score_of(odds: np.ndarray, calibration: Calibration) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh((calibration.slope * odds.astype(np.float64) + calibration.intercept) / 2)


def _split(
    logits: np.ndarray, classes: Sequence[str], calibration: Calibration
) -> tuple[np.ndarray, np.ndarray]:
    """The adjusted logits of benign [flows] and of the attacks [classes - 1, flows]."""
    if not np.isfinite(logits).all():  # NaN passes no threshold, so it would read as benign
        raise ModelError("the model's network gave NaN or infinity, so the flows cannot be judged")
    adjusted = ((logits + np.array(calibration.bias or 0, np.float32)) / calibration.temperature).T
    benign = list(classes).index(BENIGN)
    return adjusted[benign], np.ascontiguousarray(np.delete(adjusted, benign, axis=0))


def _log_sum_exp(logits: np.ndarray) -> np.ndarray:
    top = logits.max(axis=0)
    return top + np.log(np.exp(logits - top).sum(axis=0))
