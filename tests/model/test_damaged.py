"""A model that cannot judge gives one line and no result. It never passes flows as benign."""

import json
import math
import shutil

import pytest
import torch

from flowguard.model.catalog import model_folder
from flowguard.model.folder import load_model, save_model
from flowguard.runtime.compile_ahead import COMPILING


@pytest.fixture
def refusal(cli, examples, tmp_path):
    """Scans with the model in `tmp_path / "model"`, and gives the error."""

    def scan():
        outcome = cli("scan", examples / "office-netflow.csv", "--all", "--model", tmp_path / "model")
        (error,) = (line for line in outcome.stderr.splitlines() if COMPILING not in line)
        assert (outcome.status, outcome.stdout) == (3, "")
        return error

    return scan


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("name", 7, "$.name"),
        ("classes", "benign", "$.classes"),
        ("inputs", "packets", "$.inputs"),
        ("decoder", "no", "$.decoder"),
        ("novelty_limit", "high", "$.novelty_limit"),
        ("network", None, "$.network"),
        ("network.window", 8.5, "$.network.window"),
        ("network.window", 0, "window must be from 1"),
        ("calibration.slope", "2", "$.calibration.slope"),
        ("calibration.slope", math.nan, "NaN"),
        ("calibration.thresholds.normal", None, "$.calibration.thresholds"),
        ("calibration.thresholds.normal", math.nan, "NaN"),
        ("calibration.thresholds", {"low": 0.5}, "a threshold for each"),
        ("calibration.threshold", 0.5, "unknown key 'threshold'"),
        ("preprocessing.means", ["1"], "$.preprocessing.means[0]"),
        ("preprocessing.means", [1], "differ in length"),
        ("preprocessing.deviations.0", 0, "positive deviations"),
        ("preprocessing.above", [["duration"]], "$.preprocessing.above[0]"),
    ],
)
def test_a_wrong_value_in_the_config(refusal, tmp_path, place, value, message):
    path = shutil.copytree(model_folder("general"), tmp_path / "model") / "config.json"
    section = config = json.loads(path.read_text())
    *parents, key = place.split(".")
    for parent in parents:
        section = section[parent]
    section[int(key) if key.isdigit() else key] = value
    path.write_text(json.dumps(config))
    error = refusal()
    assert "is damaged" in error and message in error


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("layer", ["head.output", "encoder.blocks.0.linear"])
def test_a_weight_that_is_no_number(refusal, tmp_path, layer, value):
    model = load_model(model_folder("general"))
    with torch.no_grad():
        model.network.get_submodule(layer).bias[0] = value
    save_model(model, tmp_path / "model")
    assert "NaN or infinity" in refusal()


def test_logits_that_overflow(refusal, tmp_path):
    model = load_model(model_folder("general"))
    with torch.no_grad():  # every weight is finite, but their products are not
        model.network.head.projection.bias.fill_(1e38)
        model.network.head.output.weight.mul_(1000)
    save_model(model, tmp_path / "model")
    assert "network gave NaN or infinity" in refusal()
