"""A baseline that hides an infection must not teach the model to pass it."""

import numpy as np
import pytest

from flowguard.model.catalog import open_model
from flowguard.model.verdicts import attack_odds
from flowguard.training.baseline import review_baseline
from flowguard.training.examples import Examples
from flowguard.training.loop import CPU
from tests.detection import made


def calls_home(host, server, seed):
    """Small exchanges with a bare address, ten minutes apart: too weak a sign to be sure of."""
    random = np.random.default_rng(seed)
    seconds = np.cumsum(random.uniform(540, 660, 60))
    octets = random.integers(900, 1100, 60), random.integers(500, 700, 60)
    return made.table(seconds, host, server, 8447, (7, 6), octets, 0.8, **made.CLOSED)


def log_odds(model, flows):
    examples = Examples.of_flows(flows, np.zeros(len(flows)), (), model.network.config.window)
    odds = attack_odds(examples.logits(model, CPU), model.classes, model.calibration)
    return model.calibration.slope * np.median(odds) + model.calibration.intercept


def test_the_weak_signs_of_an_infected_host_are_not_learnt_as_normal(cli, tmp_path):
    loud, quiet = made.attacks()["generated domains"][1], calls_home("10.1.0.69", "203.0.113.40", 1)
    baseline = made.save(tmp_path / "baseline.parquet", loud, quiet, made.ordinary()["NAT gateway"])
    outcome = cli("tune", baseline, "--out", tmp_path / "site", "--epochs", 2)
    assert outcome.status == 0 and "left out, as an attack" in outcome.stderr

    general, tuned = open_model("general"), open_model(tmp_path / "site")
    elsewhere = calls_home("10.1.0.90", "198.51.100.41", 2)
    assert log_odds(tuned, elsewhere) > log_odds(general, elsewhere) - 1.5
    later = made.save(tmp_path / "later.parquet", made.attacks(seed=1)["generated domains"][1])
    assert cli("scan", later, "--model", tmp_path / "site", "--format", "json").json()["incidents"]


@pytest.mark.parametrize(("sure_flows", "is_left_out"), [(0, False), (3, False), (9, True)])
def test_an_incident_is_judged_by_its_surest_flows_and_not_their_mean(sure_flows, is_left_out):
    model, flows = open_model("general"), calls_home("10.1.0.69", "203.0.113.40", 1)
    calibration = model.calibration
    threshold = np.log(calibration.thresholds["normal"] / (1 - calibration.thresholds["normal"]))
    wanted = threshold + np.where(np.arange(len(flows)) < sure_flows, 3, 0.2)
    logits = np.full((len(flows), len(model.classes)), -50, np.float32)
    logits[:, model.classes.index("botnet")] = 0
    excess = (
        attack_odds(logits, model.classes, calibration) - (wanted - calibration.intercept) / calibration.slope
    )
    logits[:, 0] += excess * calibration.temperature
    review = review_baseline(model, flows, logits, None)
    assert review.flagged.all() and (review.left_out == is_left_out).all()
