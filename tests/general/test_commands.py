import json

import numpy as np
import pytest
import torch

from flowguard.errors import InputError
from flowguard.simulation.rows import BENIGN, BOTNET, DOS, SCAN, UNKNOWN
from flowguard.training.traffic import study
from flowguard.training.traffic.fitting import Budget
from flowguard.training.traffic.labels import read_labels
from tests.detection import made

ATTACKS, ORDINARY = made.attacks(), made.ordinary()


@pytest.fixture
def small(monkeypatch):
    """A budget of seconds, spent in this process."""
    monkeypatch.setattr(Budget, "of", lambda _: Budget(80, 10, 3, 80, 10, 3, 300))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)


@pytest.fixture
def recordings(tmp_path):
    lines = ["file,publisher,fold,class,attacker,rest"]
    for fold, (attack, background) in enumerate([("port scan", "clock"), ("IPv6 scan", "dead service")]):
        made.save(tmp_path / f"attack{fold}.parquet", ATTACKS[attack][1])
        made.save(tmp_path / f"quiet{fold}.parquet", ORDINARY[background], ORDINARY["health check"])
        lines += [
            f"attack{fold}.parquet,lab{fold},{fold},scan,*,unknown",
            f"quiet{fold}.parquet,site{fold},{fold},benign,,",
        ]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    return tmp_path


def flagged(cli, path, *options):
    return len(cli("scan", path, "--format", "jsonl", *options).records())


def test_training_leaves_a_model_that_scans_and_evaluate_repeats_its_figures(
    cli, recordings, small, monkeypatch
):
    out, common = recordings / "model", ("--data", recordings, "--epochs", 1, "--cache", recordings / "cache")
    trained = cli("train", "--dataset", "traffic", "--out", out, *common).json()
    assert trained["recall"]["scan"] > 0.9
    assert "trees with context" in trained["baselines"]
    assert sorted(path.name for path in out.iterdir()) == [
        "README.md",
        "config.json",
        "metrics.json",
        "weights.safetensors",
    ]
    assert "model-labelled" in (out / "README.md").read_text()
    assert flagged(cli, recordings / "attack0.parquet", "--model", out) > 450

    monkeypatch.setattr(study, "sample_scenes", None)  # the cache must serve everything
    evaluated = cli("evaluate", "--model", out, *common).json()
    assert (evaluated["protocol"], evaluated["recall"]) == ("out of fold", trained["recall"])


def test_recordings_of_new_publishers_are_scored_by_the_model_as_it_is(cli, recordings):
    metrics = cli("evaluate", "--model", "general", "--data", recordings).json()
    assert (metrics["attacks_flagged"], metrics["benign_flagged"]) == (1, 0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("lab1,1", "lab0,1", "two folds"),
        ("lab1,1", "lab1,0", "at least two folds need scored attacks"),
        ("0,scan", "0,skan", "line 2"),
        ("scan,*", "scan,10.0.0.300", "line 2"),
        ("attack1.parquet", "gone.pcap", "gone.pcap"),
    ],
)
def test_wrong_labels_are_one_clear_line(cli, recordings, small, old, new, cause):
    labels = recordings / "labels.csv"
    labels.write_text(labels.read_text().replace(old, new))
    outcome = cli("train", "--dataset", "traffic", "--data", recordings, "--out", recordings / "model")
    assert outcome.status == 3
    assert cause in outcome.stderr and outcome.stderr.count("\n") == 1


def test_the_rule_takes_either_direction_and_either_port(tmp_path):
    hosts = ["10.0.0.1", "10.0.0.2", "10.0.0.1", "10.0.0.3"], ["10.0.0.2", "10.0.0.1", "10.0.0.2", "10.0.0.2"]
    made.save(tmp_path / "a.parquet", made.table(range(4), *hosts, [80, 4444, 22, 80], (1, 1), (60, 60)))
    (tmp_path / "labels.csv").write_text(
        "File,Class,attacker,victim,port,rest\n\na.parquet,DoS,10.0.0.1,10.0.0.2,80 4444,benign\n"
    )
    assert read_labels(tmp_path)[0].read()[1].tolist() == [DOS, DOS, BENIGN, BENIGN]


def test_a_publishers_own_labels_are_read_from_the_log(tmp_path):
    labels = [
        "Benign,-",
        "Malicious,C&C-Torii",
        "Malicious,DDoS",
        "Malicious,PartOfAHorizontalPortScan",
        "Malicious,Attack",
    ]
    rows = [
        f"{1_700_000_000 + at},10.0.0.1,4000{at},10.0.0.2,80,tcp,1,40,0,0,{label}"
        for at, label in enumerate(labels)
    ]
    header = "ts,id.orig_h,id.orig_p,id.resp_h,id.resp_p,proto,"
    header += "orig_pkts,orig_ip_bytes,resp_pkts,resp_ip_bytes,label,detailed-label"
    (tmp_path / "log.csv").write_text("\n".join([header, *rows, ""]))
    (tmp_path / "labels.csv").write_text("file,class\nlog.csv,in-file\n")
    assert read_labels(tmp_path)[0].read()[1].tolist() == [BENIGN, BOTNET, DOS, SCAN, UNKNOWN]
    with pytest.raises(InputError, match=r"no labels\.csv"):
        read_labels(tmp_path / "elsewhere")


def test_tuning_quiets_a_local_habit_and_keeps_the_attacks(cli, tmp_path):
    def day(seed):
        """A job that logs in to one server again and again, as a password guesser would."""
        seconds = np.cumsum(np.random.default_rng(seed).uniform(4, 5, 300)) + seed * 86_400
        job = made.table(seconds, "10.3.2.1", "10.3.2.2", 21, (9, 10), (560, 760), 0.4, **made.CLOSED)
        return made.save(tmp_path / f"day{seed}.parquet", job, made.ordinary(seed)["NAT gateway"])

    out = tmp_path / "site"
    outcome = cli("tune", day(1), "--out", out, "--epochs", 2)
    assert outcome.status == 0
    assert "looks like an attack" in outcome.stderr and "10.3.2.1" in outcome.stderr
    assert json.loads((out / "config.json").read_text())["name"] == "site"
    assert flagged(cli, day(2)) > 250
    assert flagged(cli, day(2), "--model", out) < 10
    for name in ("port scan", "SYN flood", "SSH guessing", "DNS tunnel"):
        flows = ATTACKS[name][1]
        assert flagged(cli, made.save(tmp_path / "attack.parquet", flows), "--model", out) > 0.9 * len(
            flows
        ), name


def test_tuning_learns_a_labelled_attack(cli, tmp_path):
    beacon = made.table(
        np.arange(40) * 300.0, "10.3.2.3", "192.0.2.200", 443, (9, 8), (1400, 4800), 0.4, **made.CLOSED
    )
    path = made.save(tmp_path / "beacon.parquet", beacon)
    (tmp_path / "labels.csv").write_text("file,class\nbeacon.parquet,botnet\n")
    normal = made.save(tmp_path / "normal.parquet", ORDINARY["NAT gateway"])
    outcome = cli("tune", normal, "--attacks", tmp_path, "--out", tmp_path / "site", "--epochs", 2)
    assert "looks like an attack" not in outcome.stderr
    assert flagged(cli, path) == 0
    assert flagged(cli, path, "--model", tmp_path / "site") > 30


def test_what_cannot_be_tuned_is_refused(cli, tmp_path):
    few = made.save(tmp_path / "few.parquet", ORDINARY["backup"])
    for arguments, cause in [
        ((few,), "at least 20 flows"),
        ((tmp_path / "gone",), "gone"),
        ((few, "--model", "nf"), "can be tuned"),
    ]:
        outcome = cli("tune", *arguments, "--out", tmp_path / "site")
        assert outcome.status == 3 and cause in outcome.stderr
        assert not (tmp_path / "site" / "config.json").exists()
