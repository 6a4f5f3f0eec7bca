from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flowguard.evaluation import recall
from flowguard.evaluation.folds import RecordedFlows
from flowguard.evaluation.recordings import Recording
from flowguard.evaluation.trials import PLAIN, trials_of
from flowguard.scales import MISSING
from flowguard.simulation.infections import infection
from flowguard.simulation.rows import BENIGN, DOS, SCAN
from flowguard.simulation.site import Site
from flowguard.training.calibration import judge_out_of_fold


def flows(*groups):
    frames = [pd.DataFrame({"publisher": who, "label": label, "odds": odds}) for who, label, odds in groups]
    table = pd.concat(frames, ignore_index=True)
    return table.assign(weight=recall.flow_weights(table))


def test_a_large_recording_weighs_no_more_than_200_flows():
    table = flows(("big", SCAN, np.ones(10_000)), ("small", SCAN, np.zeros(50)), ("big", DOS, np.ones(3)))
    assert recall.flagged_shares(table.assign(flagged=table["odds"] > 0)) == pytest.approx(
        {"scan": 0.8, "dos": 1, "mean": 0.9}
    )


def test_a_recording_counts_once_and_a_publisher_at_most_ten_times():
    table = flows(
        ("big", SCAN, np.arange(100) % 2), ("small", SCAN, np.zeros(3)), ("site", BENIGN, [0, 0, 1])
    )
    # 50 recordings with one of two flows flagged, one missed, an ordinary one, and an attack's background.
    table = table.assign(recording=[*np.arange(100) // 2, 50, 50, 50, 51, 51, 50], flagged=table["odds"] > 0)
    shares = recall.flagged_shares(recall.by_recording(table.assign(ordinary=table["recording"] == 51)))
    assert shares == pytest.approx({"benign": 0, "scan": 10 / 11, "mean": 10 / 11})


def test_the_threshold_flags_a_thousandth_of_the_benign_weight():
    # 10 publishers of 200 flows weigh 2,000, so two flows may be flagged: those at 1999 and 1998.
    benign = [(f"site{at}", BENIGN, np.arange(200.0) + 200 * at) for at in range(10)]
    table = flows(*benign, ("lab", SCAN, np.array([1997, 1997.5, 5000, 0])))
    assert recall.headline(table) == pytest.approx({"benign": 0.001, "scan": 0.5, "mean": 0.5})


def test_tied_scores_never_pass_the_allowance():
    table = flows(("site", BENIGN, np.ones(5000)), ("lab", SCAN, np.ones(9)))
    assert recall.headline(table) == {"benign": 0, "scan": 0, "mean": 0}


def test_a_folds_threshold_is_set_without_its_own_scores():
    random = np.random.default_rng(0)
    table = flows(*((f"site{fold}", label, np.zeros(150)) for fold in range(3) for label in (BENIGN, SCAN)))
    table = table.assign(fold=np.repeat(range(3), 300), trial=PLAIN, recording=range(900))
    table["ordinary"] = table["label"] == BENIGN
    logits = random.normal(0, 0.1, (len(table), 8)).astype(np.float32)
    logits[:, SCAN] += np.where(table["label"] == SCAN, 9, 0)
    noisy = (table["fold"] == 0) & (table["label"] == BENIGN)
    logits[noisy, SCAN] += 5
    flagged = judge_out_of_fold(table, logits)["verdict"] != BENIGN
    assert flagged[noisy].all()
    assert not flagged[(table["fold"] > 0) & (table["label"] == BENIGN)].any()


def test_the_netflow_trial_sees_no_opening_and_keeps_every_label():
    rows = infection(Site(np.random.default_rng(0)))
    rows["by_content"] = False  # as in a recording
    recording = Recording(Path("a"), "botnet", "lab")
    trials = {name: rows for name, _, rows in trials_of([RecordedFlows(recording, 0, rows)], 0, ())}
    shown = {name: (trials[name]["opening"] != MISSING).any(axis=0).sum() for name in trials}
    assert shown[PLAIN] > 5 and shown["NetFlow v5 fields"] == 1  # the address still tells a cloud
    assert (trials["NetFlow v5 fields"]["label"] == rows["label"]).all()
