from dataclasses import replace

import numpy as np
import pytest

from flowguard.model.calibration import Calibration
from flowguard.model.verdicts import judge

CLASSES = ("scan", "benign", "dos", "web")
CALIBRATION = Calibration(thresholds={"low": 0.95, "normal": 0.8, "high": 0.3}, clear_share=0.5)
LOGITS = np.log(np.array([[8, 1, 0.5, 0.5], [3, 1, 3, 3], [1, 6, 2.5, 0.5]], np.float32))


def test_the_score_is_the_probability_of_any_attack():
    assert judge(LOGITS, CLASSES, CALIBRATION)[1] == pytest.approx([0.9, 0.9, 0.4])


@pytest.mark.parametrize(
    ("sensitivity", "expected"),
    [
        ("low", ["benign"] * 3),
        ("normal", ["scan", "suspicious", "benign"]),
        ("high", ["scan", "suspicious", "dos"]),
    ],
)
def test_a_high_score_without_a_clear_class_is_suspicious(sensitivity, expected):
    assert judge(LOGITS, CLASSES, CALIBRATION, sensitivity)[0].to_pylist() == expected


def test_an_emphasised_class_counts_more_in_the_score_but_not_in_the_name():
    calibration = replace(CALIBRATION, emphasis={"web": float(np.log(51))})
    found, scores = judge(LOGITS, CLASSES, calibration)
    assert scores == pytest.approx([34 / 35, 159 / 160, 29 / 35])
    assert found.to_pylist() == ["scan", "suspicious", "dos"]


def test_without_thresholds_the_likeliest_class_wins_after_the_bias():
    calibration = Calibration(bias=[0, 0, 1, 0])
    assert judge(LOGITS, CLASSES, calibration)[0].to_pylist() == ["scan", "dos", "dos"]
