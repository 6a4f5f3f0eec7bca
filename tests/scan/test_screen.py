"""The screen: distilling it, and scanning with it."""

import copy
import json
import shutil
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from flowguard.inference.scorer import CPU, Scorer
from flowguard.inference.screening import Screener
from flowguard.model.catalog import open_model
from flowguard.model.folder import load_model, save_model
from flowguard.model.lead_threshold import lead_threshold
from flowguard.model.verdicts import judge
from flowguard.simulation.scenes import SceneSources
from flowguard.training import screening
from flowguard.training.scenes import sample_scenes
from flowguard.training.screening import cleared, with_screen
from tests.detection import made


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    """The folder of the general model, with a new screen from far fewer flows than are safe."""
    model, folder = replace(open_model("general"), screen=None), tmp_path_factory.mktemp("screened")
    scenes = sample_scenes(SceneSources(), [1], 400, model.network.config.window)
    assert with_screen(model, scenes).screen is None
    with patch.multiple(screening, LEAST_FLOWS=0, LEAST_CLEARED=0):
        save_model(with_screen(model, scenes), folder)
    return folder


@pytest.fixture(scope="module")
def unseen(screened):
    model = load_model(screened)
    return model, sample_scenes(SceneSources(), [2], 200, model.network.config.window)


def scores(model, logits):
    return judge(logits, model.classes, model.calibration)[1]


@pytest.mark.parametrize(("shipped", "least", "most_lost"), [(False, 0.2, 0.1), (True, 0.7, 0.002)])
def test_it_clears_benign_flows_of_new_scenes_and_few_alerts(unseen, shipped, least, most_lost):
    """The small one shows only that distilling learns. Training refuses to make a screen from so little."""
    model, examples = open_model("general") if shipped else unseen[0], unseen[1]
    if model.screen is None:
        pytest.skip("the shipped model has no screen")
    whole, is_cleared = scores(model, examples.logits(model, CPU)), cleared(model, examples)
    flagged = whole > model.calibration.thresholds["high"]
    assert flagged.sum() > 300 and is_cleared[flagged].mean() < most_lost
    assert is_cleared[whole < lead_threshold(model.calibration)].mean() > least


def test_a_cleared_flow_scores_below_any_lead_and_the_rest_as_without_a_screen(unseen):
    model, examples = unseen
    logits = Scorer(model, screen=True).logits(examples.features, examples.windows)
    is_cleared = cleared(model, examples)
    assert scores(model, logits[is_cleared]).max() < lead_threshold(model.calibration)
    np.testing.assert_array_equal(logits[~is_cleared], examples.logits(model, CPU)[~is_cleared])


def test_the_table_of_bytes_computes_what_the_trained_module_does(unseen):
    model, examples = unseen
    codes = examples.features.values[:1500].copy()
    codes[::2, 60:120] = codes[1::2, 60:120]
    features = replace(examples.features, values=codes)
    rows = torch.from_numpy(model.preprocessing.transform(features))
    with torch.no_grad():
        expected = (*model.screen(rows), model.screen.strangeness(rows).sum(dim=1))
    found = Screener(model, features).estimate(codes, np.arange(len(codes)))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-2)


def test_a_flow_gets_the_same_bits_whatever_it_is_screened_with(unseen, monkeypatch):
    model, examples = unseen
    whole = Scorer(model, screen=True).logits(examples.features, examples.windows)
    monkeypatch.setattr(Screener, "batch", 700)
    for count in (1, 33, 1025, 3000):
        chosen = np.random.default_rng(count).permutation(len(examples))[:count]
        part = examples.take(chosen)
        logits = Scorer(model, screen=True).logits(part.features, part.windows, jobs=2)
        np.testing.assert_array_equal(logits, whole[chosen])


def test_what_is_unlike_anything_it_saw_goes_to_the_network(unseen):
    model, examples = unseen
    plain = examples.take(cleared(model, examples))
    random, codes = np.random.default_rng(0), plain.features.values.copy()
    numbers = [at for at, name in enumerate(plain.features.names) if name not in plain.features.levels]
    for row in codes:
        row[random.choice(numbers, 40)] = 254
    credulous = replace(model.calibration, thresholds=dict.fromkeys(model.calibration.thresholds, 1.0))
    odd = replace(plain, features=replace(plain.features, values=codes))
    assert cleared(replace(model, calibration=credulous), odd).mean() < 0.01


def test_a_flow_just_past_the_strangeness_limit_is_cleared_only_if_far_from_a_lead(unseen):
    model, examples = open_model("general"), unseen[1]
    plain = examples.take(cleared(model, examples))
    strangeness = Screener(model, plain.features).estimate(plain.features.values, plain.rows)[2]
    limit = float(np.quantile(strangeness, 0.1))
    screen = copy.deepcopy(model.screen)
    screen.config = replace(screen.config, strangeness_limit=limit)
    still, times = cleared(replace(model, screen=screen), plain), strangeness / limit
    assert still[times <= 1].all()
    assert 1 > still[(times > 1) & (times < 2)].mean() > 2 * still[times > 4].mean()


def test_a_model_that_finds_little_plainly_benign_gets_no_screen(jumpy, unseen, monkeypatch):
    monkeypatch.setattr(screening, "LEAST_FLOWS", 0)
    assert with_screen(load_model(jumpy), unseen[1]).screen is None


def test_a_scan_finds_the_same_with_the_screen_and_without(cli, examples, screened):
    arguments = ("scan", examples / "office.pcap", "--model", screened, "--format", "jsonl")
    assert cli(*arguments).records() == cli(*arguments, "--no-screen").records() != []
    quick, whole = cli(*arguments, "--all").records(), cli(*arguments, "--all", "--no-screen").records()
    estimated = [ours for ours, theirs in zip(quick, whole, strict=True) if ours != theirs]
    assert estimated and {flow["verdict"] for flow in estimated} == {"benign"}


def test_the_document_says_whether_scores_may_be_estimates(cli, examples):
    arguments = ("scan", examples / "office-netflow.csv", "--format", "json")
    assert [cli(*arguments, *off).json()["settings"]["screen"] for off in ([], ["--no-screen"])] == [
        True,
        False,
    ]


def test_slices_and_threads_change_no_score(cli, traffic, screened, little_memory):
    arguments = ("scan", traffic(), "--model", screened, "--all", "--format", "jsonl")
    whole = cli(*arguments, "--jobs", 1).records()
    little_memory()
    assert cli(*arguments).records() == whole


def test_tuning_fits_the_screen_to_the_new_network(cli, screened, tmp_path, monkeypatch):
    monkeypatch.setattr(screening, "LEAST_CLEARED", 0)
    normal = made.save(tmp_path / "normal.parquet", made.ordinary()["NAT gateway"])
    assert cli("tune", normal, "--model", screened, "--epochs", 1, "--out", tmp_path / "site").status == 0
    old, new = load_model(screened).screen, load_model(tmp_path / "site").screen
    assert not torch.equal(old.first.weight, new.first.weight)
    assert new.config.caution >= screening.REFITTING_CAUTION


def test_a_folder_from_before_screens_opens_without_one(screened, tmp_path):
    save_model(replace(load_model(screened), screen=None), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["screen"]
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": 2}))
    assert load_model(tmp_path).screen is None


@pytest.mark.parametrize(
    "change", [{"caution": -1}, {"caution": "1"}, {"strangeness_limit": float("nan")}, {"hidden": [9, 9]}]
)
def test_a_damaged_screen_is_one_clear_line(cli, examples, screened, tmp_path, change):
    path = shutil.copytree(screened, tmp_path / "model") / "config.json"
    config = json.loads(path.read_text())
    config["screen"] |= change
    path.write_text(json.dumps(config))
    outcome = cli("scan", examples / "office-netflow.csv", "--model", path.parent)
    assert (outcome.status, outcome.stdout) == (3, "") and "is damaged" in outcome.stderr
