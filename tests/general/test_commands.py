import json

import numpy as np
import pytest
import torch

from flowguard.errors import InputError
from flowguard.evaluation.recordings import read_labels
from flowguard.model.catalog import model_folder
from flowguard.simulation.rows import BENIGN, BOTNET, DOS, SCAN, UNKNOWN
from flowguard.training import cross_validation, fold_jobs
from tests.detection import made

ATTACKS, ORDINARY = made.attacks(), made.ordinary()
SMALL = """
[budget]
simulated_scenes = 80
brief_scenes = 40
recorded_scenes = 10
autoencoder_steps = 3
simulated_steps = 80
recorded_steps = 10
window_steps = 3
distilling_steps = 3
tree_rows = 300
[general]
seeds = 1
teachers = 2
"""


@pytest.fixture
def small(monkeypatch, tmp_path):
    """The options for a budget of seconds, spent in this process."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    (tmp_path / "small.toml").write_text(SMALL)
    return "--config", tmp_path / "small.toml"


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
    out, common = recordings / "model", ("--data", recordings, "--cache", recordings / "cache")
    trained = cli("train", "--dataset", "traffic", "--out", out, *small, *common).json()
    assert trained["recall"]["scan"] > 0.9
    assert {"one teacher", "boosted trees"} < trained["baselines"].keys()
    assert sorted(path.name for path in out.iterdir()) == [
        "README.md",
        "config.json",
        "metrics.json",
        "weights.safetensors",
    ]
    assert "model-labelled" in (out / "README.md").read_text()
    assert flagged(cli, recordings / "attack0.parquet", "--model", out) > 450

    measured = trained["recordings_by_sensitivity"]
    assert measured["normal"] == trained["recordings"]
    assert f" {measured['high']['benign']:.2%} |" in (out / "README.md").read_text()

    for name in ("sample_scenes", "stages"):  # the cache must serve everything
        monkeypatch.setattr(fold_jobs, name, None)
    for data in (recordings, recordings / "labels.csv"):
        evaluated = cli("evaluate", "--model", out, *common, "--data", data).json()
        assert (evaluated["protocol"], evaluated["recall"]) == ("out of fold", trained["recall"])


def test_the_config_and_a_recorded_class_shape_the_general_model(cli, recordings, small):
    small[1].write_text(SMALL + "[network]\nwindow = 4\nbranches = 'cnn'\nencoder = [32, 16]\n")
    labels, out = recordings / "labels.csv", recordings / "model"
    labels.write_text(labels.read_text().replace("1,scan", "1,lateral"))
    assert (
        "lateral"
        in cli("train", "--dataset", "traffic", "--data", recordings, "--out", out, *small).json()["recall"]
    )
    config = json.loads((out / "config.json").read_text())
    assert (config["network"]["window"], config["classes"][-1]) == (4, "lateral")
    assert cli("scan", "--all", "--model", out, recordings / "attack0.parquet").records()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[data]\nblock = 9", "not a section of the general recipe"),
        ("[training]\nbalance = 1", "has no setting balance"),
        ("[budget]\nsimulated_scenes = 3", "at least 40 simulated_scenes"),
    ],
)
def test_a_setting_that_the_general_recipe_cannot_use_is_refused(cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    outcome = cli("train", "--dataset", "traffic", "--config", tmp_path / "bad.toml")
    assert outcome.status == 2 and message in outcome.stderr


def test_the_reading_options_reach_the_recordings(cli, recordings, small, monkeypatch):
    rows = [f"2024-01-01 12:00:{at:02},198.51.100.1,10.0.0.2,{4000 + at},80,6,3,200" for at in range(30)]
    (recordings / "odd.csv").write_text("\n".join(["c1,c2,c3,c4,c5,c6,c7,c8", *rows, ""]))
    mapped = ("start", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "src_packets", "src_bytes")
    columns = [f'{name} = "c{at + 1}"' for at, name in enumerate(mapped)]
    (recordings / "map.toml").write_text("\n".join(["[columns]", *columns]))
    with (recordings / "labels.csv").open("a") as labels:
        labels.write("\nodd.csv,site0,0,benign,,")
    seen = []

    def stop(validation):
        features = validation.jobs[0].recorded("plain", 0).features.values
        seen.append((validation.corpus[-1].rows["start"][0], features))
        raise InputError("read")

    monkeypatch.setattr(cross_validation.CrossValidation, "measure", stop)
    command = ("train", "--dataset", "traffic", "--data", recordings, "--out", recordings / "model", *small)
    assert "odd.csv" in cli(*command).stderr
    for options in ((), ("--timezone", "Asia/Tokyo"), ("--home-net", "198.51.100.0/24")):
        cli(*command, "--mapping", recordings / "map.toml", *options)
    (start, features), (in_tokyo, _), (_, at_home) = seen
    assert start - in_tokyo == 9 * 3600
    assert (features != at_home).any()


def test_the_cache_watches_code_that_exists():
    for pattern in (*cross_validation.FEATURE_CODE, *cross_validation.NETWORK_CODE):
        assert any(cross_validation.PACKAGE.glob(pattern)), pattern


def test_the_shipped_card_tells_measurements_from_targets_and_says_what_is_missed(cli):
    metrics = json.loads((model_folder("general") / "metrics.json").read_text())
    card = (model_folder("general") / "README.md").read_text()
    (row,) = (line for line in card.splitlines() if line.startswith("| **As recorded**"))
    assert f" {metrics['recordings']['botnet']:.2f} |" in row
    assert row.endswith(f" {metrics['recordings']['benign']:.2%} |")
    assert "revised after reading the errors" in card and "What it cannot see" in card


def test_a_tuned_model_is_not_scored_on_what_it_was_trained_on(cli, recordings):
    labels, out = recordings / "labels.csv", recordings / "site"
    labels.write_text(labels.read_text().replace("1,scan", "1,lateral").replace("lab0", "zeek"))
    (recordings / "own").mkdir()
    (recordings / "own/labels.csv").write_text("file,publisher,class\n../attack1.parquet,lab1,lateral\n")
    options = ("--attacks", recordings / "own", "--epochs", 1, "--out", out)
    assert cli("tune", recordings / "quiet0.parquet", *options).status == 0
    assert flagged(cli, recordings / "attack1.parquet", "--model", out)

    outcome = cli("evaluate", "--model", out, "--data", recordings)
    assert outcome.json()["data"]["files"] == ["quiet0.parquet", "quiet1.parquet"]
    assert "2 of these publishers" in outcome.stderr and "a file named quiet0.parquet" in outcome.stderr
    nothing = cli("evaluate", "--model", out, "--data", recordings / "own")
    assert nothing.status == 3 and "nothing is left to score" in nothing.stderr

    (out / "metrics.json").unlink()  # as earlier releases left a tuned model
    scores = cli("evaluate", "--model", out, "--data", recordings).json()
    assert "attack0.parquet" not in scores["data"]["files"]
    assert scores["per_class"]["lateral"]["support"] and scores["attacks_flagged"] > 0.9


def test_recordings_of_new_publishers_are_scored_by_the_model_as_it_is(cli, recordings):
    metrics = cli("evaluate", "--model", "general", "--data", recordings).json()
    assert (metrics["attacks_flagged"], metrics["benign_flagged"]) == (1, 0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("lab1,1", "lab0,1", "two folds"),
        ("lab1,1", "lab1,0", "at least two folds need scored attacks"),
        ("0,scan", "0,skan", "line 2"),
        ("*,unknown", "*,bening", "`rest` is 'bening'"),
        ("lab1,1", "lab1,1.5", "not a whole number"),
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


def test_benign_tcp_flows_to_an_ignored_server_have_no_label(tmp_path):
    servers = ["192.0.2.1", "192.0.2.2"]
    made.save(tmp_path / "a.parquet", made.table(range(2), "10.0.0.1", servers, 80, (1, 1), (60, 60)))
    (tmp_path / "labels.csv").write_text("file,class,ignore\na.parquet,benign,192.0.2.2\n")
    assert read_labels(tmp_path)[0].read()[1].tolist() == [BENIGN, UNKNOWN]


def test_an_excerpt_is_never_in_the_headline(tmp_path):
    made.save(tmp_path / "a.parquet", ORDINARY["clock"])
    (tmp_path / "labels.csv").write_text("file,class,kind\na.parquet,benign,Excerpt\n")
    (recording,) = read_labels(tmp_path)
    assert recording.is_excerpt and not recording.scored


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


def test_tuning_quiets_a_local_job_and_keeps_the_attacks(cli, tmp_path):
    def day(seed):
        """A job that logs in to one server again and again, as a password guesser would."""
        seconds = np.cumsum(np.random.default_rng(seed).uniform(0.4, 0.5, 300)) + seed * 86_400
        job = made.table(seconds, "10.3.2.1", "10.3.2.2", 21, (9, 10), (560, 760), 0.4, **made.CLOSED)
        return made.save(tmp_path / f"day{seed}.parquet", job, made.ordinary(seed)["NAT gateway"])

    out = tmp_path / "site"
    (tmp_path / "normal.txt").write_text("from 10.3.2.1 to 10.3.2.2 port 21\n")
    outcome = cli("tune", day(1), "--out", out, "--epochs", 2, "--allow", tmp_path / "normal.txt")
    assert outcome.status == 0 and "left out" not in outcome.stderr
    assert json.loads((out / "config.json").read_text())["name"] == "site"
    assert flagged(cli, day(2)) > 250
    assert flagged(cli, day(2), "--model", out) < 10
    for name in ("port scan", "SYN flood", "SSH guessing", "DNS tunnel"):
        flows = ATTACKS[name][1]
        assert flagged(cli, made.save(tmp_path / "attack.parquet", flows), "--model", out) > 0.9 * len(
            flows
        ), name


def test_tuning_leaves_out_what_the_model_is_sure_of(cli, examples, tmp_path):
    capture, out = examples / "office.pcap", tmp_path / "site"
    outcome = cli("tune", capture, "--out", out, "--epochs", 2)
    assert outcome.status == 0 and outcome.stderr.count("left out, as an attack") == 3
    before, after = (
        {record["community_id"] for record in cli("scan", capture, *options).records()}
        for options in ((), ("--model", out))
    )
    assert before <= after and 1065 <= len(before) <= len(after) < 1080


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace(",", ";").replace(";1;", ";1,0;"),
        lambda text: text.replace(",", "\t").replace("\n", "\r"),
        lambda text: "Our recordings\n\n" + text.replace(",1,", ",1.0,").replace("\n", "\n,,\n"),
        lambda text: text.replace("class,", " Class ,").replace("unknown", "Unknown"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_labels_read_the_same_however_they_were_saved(recordings, respell, encoding):
    labels, clean = recordings / "labels.csv", read_labels(recordings)
    labels.write_text(respell(labels.read_text()), encoding)
    assert read_labels(recordings) == clean


def test_tuning_learns_a_labelled_attack(cli, tmp_path):
    seconds, in_cloud = np.arange(40) * 300.0, "52.95.110.1"  # the general model takes it for an updater
    beacon = made.table(seconds, "10.3.2.3", in_cloud, 443, (9, 8), (1400, 4800), 0.4, **made.CLOSED)
    path = made.save(tmp_path / "beacon.parquet", beacon)
    (tmp_path / "labels.csv").write_text("file,class\nbeacon.parquet,botnet\n")
    normal = made.save(tmp_path / "normal.parquet", ORDINARY["NAT gateway"])
    outcome = cli("tune", normal, "--attacks", tmp_path, "--out", tmp_path / "site", "--epochs", 2)
    assert "warning" not in outcome.stderr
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
