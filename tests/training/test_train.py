"""`flowguard train`, as a user runs it."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest

from flowguard.model.folder import load_model
from tests.training import tables


def test_a_run_leaves_a_model_its_metrics_and_its_plots(trained):
    plots = ["autoencoder-loss.png", "class-distribution.png", "confusion-matrix.png", "training-curves.png"]
    names = {path.name for path in (trained / "model").iterdir()}
    assert names == {"README.md", "config.json", "weights.safetensors", "metrics.json", *plots}
    metrics = json.loads((trained / "model/metrics.json").read_text())
    assert metrics["macro_f1"] > 0.95
    assert sum(row["support"] for row in metrics["per_class"].values()) == metrics["data"]["test"] == 200
    assert "research only" in (trained / "model/README.md").read_text()


def test_scan_uses_it_on_unlabelled_rows_of_any_type(cli, trained, tmp_path):
    fresh = tables.netflow(200, seed=1)
    fresh.drop(columns=["Label", "Attack"]).astype(float).to_parquet(tmp_path / "floats.parquet")
    fresh.rename(columns=str.lower).to_csv(tmp_path / "text.csv", index=False, sep=";")
    for name in ("floats.parquet", "text.csv"):
        records = cli("scan", "--all", "--model", trained / "model", tmp_path / name).records()
        verdicts = [record["verdict"] for record in sorted(records, key=lambda record: record["row"])]
        assert verdicts == fresh["Attack"].replace("Benign", "benign").tolist()


def test_labels_and_row_numbers_are_never_inputs(train, tmp_path):
    assert train("unsw", tables.unsw(["Normal", "DoS"] * 100)).status == 0
    assert not {"id", "label", "attack_cat"} & set(load_model(tmp_path / "model").preprocessing.sources)


def test_only_the_paper_recipe_profits_from_row_order(train):
    # The first row of every four is marked with the class that all four have.
    kinds = np.random.default_rng(0).integers(2, size=500).repeat(4)
    table = tables.unsw(np.array(["Normal", "DoS"])[kinds])
    table.loc[:, "sloss":"is_sm_ips_ports"] = 1
    table["state"] = np.where(np.arange(2000) % 4, "FIN", np.array(["CON", "RST"])[kinds])
    paper, default = train("unsw", table, "--recipe", "paper", "--epochs", 6), train("unsw", table)
    assert default.json()["accuracy"] < 0.7 < paper.json()["accuracy"]
    assert "windows in input order leak them" in paper.stderr
    assert "sorted in blocks" in default.stderr


def test_duplicates_and_a_telling_field_are_reported(train):
    clean = tables.unsw(np.random.default_rng(0).choice(["Normal", "DoS"], 400))
    assert train("unsw", clean).json()["leaks"]["warnings"] == []
    leaky = pd.concat([clean.assign(sttl=clean["label"] * 192 + 62)] * 3).sample(frac=1, random_state=0)
    duplicates, field = train("unsw", leaky).json()["leaks"]["warnings"]
    assert "duplicate a training row" in duplicates
    assert field.endswith("sttl (100.0%)")


def test_the_official_pair_is_told_apart_by_size(train, tmp_path):
    tables.unsw(["Normal", "DoS"] * 50).to_csv(tmp_path / "UNSW_NB15_training-set.csv", index=False)
    tables.unsw(["Normal", "DoS"] * 160, seed=1).to_parquet(tmp_path / "UNSW_NB15_testing-set.parquet")
    (tmp_path / "UNSW-NB15_1.csv").write_text("not read")
    data = train("unsw", tmp_path).json()["data"]
    assert (data["train"] + data["validation"], data["test"]) == (320, 100)
    assert data["training_files"] == ["UNSW_NB15_testing-set.parquet"]


def test_custom_flows_with_addresses_give_a_model_for_any_input(cli, train, tmp_path, examples):
    table = tables.netflow(600).drop(columns="Label").rename(columns={"Attack": "Class"})
    starts = 1_700_000_000_000 + 500 * np.arange(600)
    table = table.assign(
        IPV4_SRC_ADDR=table["Class"].map({"Benign": "10.0.0.1", "DoS": "10.0.0.2"}).fillna("10.0.0.3"),
        IPV4_DST_ADDR="10.0.1.1",
        FLOW_START_MILLISECONDS=starts,
        FLOW_END_MILLISECONDS=starts + 100,
    )
    table.loc[::10, "Class"] = ""
    metrics = train("custom", table).json()
    assert metrics["macro_f1"] > 0.9
    assert sum(metrics["data"][part] for part in ("train", "validation", "test")) == 540
    model = load_model(tmp_path / "model")
    assert (model.inputs, model.window_order) == ("behaviour", "client")
    assert cli("scan", "--all", "--model", tmp_path / "model", next(examples.glob("*.pcap*"))).records()


def test_custom_recordings_with_a_labels_csv(cli, train, tmp_path):
    table = tables.netflow()
    for name in ("Benign", "DoS"):
        table[table["Attack"] == name].iloc[:, :-2].to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "labels.csv").write_text("file,class\nBenign.csv,benign\nDoS.csv,dos\n")
    assert list(train("custom", tmp_path).json()["per_class"]) == ["benign", "dos"]
    assert cli("evaluate", "--model", tmp_path / "model", "--data", tmp_path).json()["macro_f1"] > 0.95


def test_a_killed_run_resumes_to_the_same_weights(cli, command, quick, tmp_path):
    tables.netflow().to_csv(tmp_path / "flows.csv", index=False)
    (tmp_path / "long.toml").write_text(quick.read_text() + "patience = 0\naveraging = 0.9\n")
    options = ["train", "--dataset", "nf-cse", "--data", tmp_path / "flows.csv", "--device", "cpu"]
    options += ["--config", tmp_path / "long.toml", "--epochs", "6", "--out"]
    with subprocess.Popen(
        [*command, *options, tmp_path / "broken"], stderr=subprocess.PIPE, text=True
    ) as child:
        next(line for line in child.stderr if line.startswith("training epoch 1/"))
        child.kill()

    other = cli(*options, tmp_path / "broken", "--resume", "--seed", 1)
    assert other.status == 2
    assert "other data or settings" in other.stderr
    resumed = cli(*options, tmp_path / "broken", "--resume")
    assert "training epoch 1/" not in resumed.stderr
    assert cli(*options, tmp_path / "whole").json() == resumed.json()
    broken, whole = ((tmp_path / name / "weights.safetensors").read_bytes() for name in ("broken", "whole"))
    assert broken == whole


def test_absent_data_names_the_files_and_the_page(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLOWGUARD_DATA", raising=False)
    outcome = cli("train", "--dataset", "unsw")
    assert outcome.status == 3
    assert all(text in outcome.stderr for text in (" in data:", "UNSW_NB15_training-set.csv", "unsw.edu.au"))
    monkeypatch.setenv("FLOWGUARD_DATA", "elsewhere")
    assert " in elsewhere:" in cli("train", "--dataset", "nf-cse").stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("dataset", "change", "message"),
    [
        ("nf-cse", lambda table: table.iloc[:, :-2], "no label column"),
        ("nf-cse", lambda table: table.assign(Attack="Benign"), "every training row is benign"),
        ("nf-cse", lambda table: table.assign(Attack="DoS"), "no training row is labelled benign"),
        ("nf-cse", lambda table: table.assign(Attack=range(1000)), "the limit is 256"),
        ("nf-cse", lambda table: table[:3], "too few labelled rows"),
        ("unsw", lambda table: table, "lacks the columns of the unsw layout"),
    ],
)
def test_unusable_data_gets_one_line(train, tmp_path, dataset, change, message):
    outcome = train(dataset, change(tables.netflow()))
    assert (outcome.status, outcome.stderr.count("\n")) == (3, 1)
    assert message in outcome.stderr
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nepoch = 3", "has no setting epoch"),
        ("epochs = 3", "is not a section"),
        ("[loss]\ntau = 'high'", "tau: Expected `float`, got `str`"),
        ("[loss]\ngamma = nan", "gamma: Expected `float` >= 0"),
        ("[loss]\ndecay = 2", "decay: Expected `float` <= 1"),
        ("[data]\ntest_every = 1", "test_every must be 0, or at least 2"),
        ("[budget]\ntree_rows = 9", "not a section of the default recipe"),
        ("[network]\nheads = 3", "a multiple of heads"),
        ("[network]\nreadout = 'first'", "one of average, last"),
        ("[training", "bad.toml"),
    ],
)
def test_a_wrong_setting_is_named(cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    outcome = cli("train", "--dataset", "unsw", "--config", tmp_path / "bad.toml")
    assert outcome.status == 2
    assert message in outcome.stderr


def test_it_does_not_overwrite_a_stranger(train, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/README.md").write_text("mine")
    assert train("nf-cse", tables.netflow()).status == 3
    assert (tmp_path / "model/README.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("dataset", "data", "head"),
    [
        ("unsw", "heads/UNSW_NB15_testing-set.head.csv", "UNSW-NB15_1.headerless.head.csv"),
        ("unsw", "UNSW-NB15_1.first20000.parquet", "UNSW-NB15_1.headerless.head.csv"),
        ("nf-cse", ".", "nf-v2_ton-iot.csv"),
        ("cic", ".", "cse-cic-ids2018_cicflowmeter.csv"),
    ],
)
def test_the_published_files(cli, train, tmp_path, shared_data, dataset, data, head):
    folder = shared_data / "benchmarks"
    path = folder / data
    if path.suffix == ".csv":  # its first rows are all benign
        path = pd.read_csv(path).assign(attack_cat=["Normal", "DoS"] * 100)
    assert train(dataset, path).status == 0
    assert len(cli("scan", "--all", "--model", tmp_path / "model", folder / "heads" / head).records()) == 200
