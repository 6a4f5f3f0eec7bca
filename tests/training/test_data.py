"""Finding files, reading labels, splitting and sampling."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from flowguard.errors import InputError
from flowguard.evaluation.labels import align, label_text, number_labels
from flowguard.evaluation.splits import split_in_blocks
from flowguard.features.table import Features
from flowguard.training.batches import ExampleSampler
from flowguard.training.datasets import find_files
from flowguard.training.examples import Examples
from flowguard.training.labelled import LabelledFlows
from flowguard.training.preparation import prepare
from flowguard.training.recipe import RECIPES, DataConfig, TrainingConfig

PARTS = [f"UNSW-NB15_{number}.csv" for number in range(1, 5)]
PAIR = ["a/b/UNSW_NB15_testing-set.csv", "a/b/UNSW_NB15_training-set.csv"]


@pytest.mark.parametrize(
    ("dataset", "wanted", "others"),
    [
        ("unsw", PARTS, ["NUSW-NB15_features.csv", "UNSW-NB15_LIST_EVENTS.csv", "NF-UNSW-NB15-v2.csv"]),
        ("unsw", PAIR, PARTS),
        ("unsw", ["UNSW_NB15_testing-set.parquet"], ["UNSW_NB15_testing-set.csv", *PAIR]),
        ("nf-unsw", ["NF-UNSW-NB15-v2.csv"], ["NF-UNSW-NB15.csv", "NF-UNSW-NB15-v3.csv", *PARTS]),
        ("nf-cse", ["data/nf-cse-cic-ids2018-V3.csv.gz"], ["NetFlow_v3_Features.csv"]),
        ("nf-cse", ["mine.parquet"], []),
        ("cic", ["Friday_TrafficForML.csv", "Monday_TrafficForML.csv"], ["NF-CSE-CIC-IDS2018-v2.csv"]),
    ],
)
def test_the_files_that_are_taken(tmp_path, dataset, wanted, others):
    for name in wanted + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_files(dataset, tmp_path) == [tmp_path / name for name in wanted]


def test_another_sets_file_does_not_stand_in(tmp_path):
    (tmp_path / "NF-UNSW-NB15-v2.csv").touch()
    with pytest.raises(InputError, match="NF-CSE-CIC-IDS2018-v2"):
        find_files("nf-cse", tmp_path)


def test_label_spellings():
    fields = {
        "attack_cat": pa.chunked_array(
            [["", " Fuzzers ", "Backdoors", "Backdoor", "Normal", None, "BENIGN"]]
        ),
        "label": pa.chunked_array([[0.0, 1, 1, 1, 0, None, 0]]),
    }
    labels, classes = number_labels(pa.chunked_array([label_text(fields).dictionary_encode()]))
    assert classes == ("benign", "Backdoor", "Fuzzers")
    assert labels.tolist() == [0, 2, 1, 1, 0, -1, 0]


def test_a_model_of_broad_classes_is_scored_by_family():
    labels = ["benign", "DDOS attack-HOIC", "Brute Force -XSS", "Reconnaissance", "Theft", "DNS tunnel"]
    positions, classes = align(labels, ["benign", "scan", "dos", "web", "tunnel"])
    assert [classes[at] for at in positions] == ["benign", "dos", "web", "scan", "Theft", "tunnel"]


@pytest.mark.parametrize(
    ("label", "broad"),
    [("DrDoS_MSSQL", "dos"), ("MySQL brute force", "bruteforce"), ("SQLi", "web"), ("IRCBot", "botnet")],
)
def test_a_product_name_in_a_label_does_not_hide_its_family(label, broad):
    positions, classes = align([label], ["benign", "dos", "bruteforce", "web", "botnet"])
    assert classes[positions[0]] == broad


def test_every_fifth_block_of_200_is_the_test():
    split = split_in_blocks(10_000, DataConfig())
    assert split.test.tolist() == [row for row in range(10_000) if row // 200 % 5 == 4]
    assert sorted(np.concatenate([split.train, split.validation, split.test])) == list(range(10_000))


@pytest.mark.parametrize("recipe", [RECIPES["default"], RECIPES["paper"]], ids=lambda recipe: recipe.name)
def test_nothing_from_the_test_rows_reaches_training(recipe):
    random, split = np.random.default_rng(0), split_in_blocks(900, DataConfig())
    values, labels = random.integers(9, size=(900, 3)).astype(np.float32), random.integers(2, size=900)
    flows = LabelledFlows(
        "fields", Features(tuple("abc"), values), labels, ("benign", "x"), np.zeros(900), [""]
    )
    before = prepare(flows, split, recipe)
    for part, rows in ((before.train, split.train), (before.test, split.test)):
        assert set(part.windows.ravel()) - {-1} == set(rows)
    values[split.test], labels[split.test] = 1e6, 1
    assert prepare(flows, split, recipe).preprocessing == before.preprocessing


def test_a_telling_value_gets_a_test_of_its_own():
    sizes = np.random.default_rng(0).integers(400, 600, (4000, 1)).astype(np.float32)
    labels = (sizes[:, 0] == 513).astype(int)
    flows = LabelledFlows(
        "fields", Features(("bytes",), sizes), labels, ("benign", "x"), np.zeros(4000), [""]
    )
    fitted = prepare(flows, split_in_blocks(4000, DataConfig()), RECIPES["default"]).preprocessing
    assert fitted.equal[0] == ("bytes", 513)
    assert sorted(fitted.above) == [("bytes", 512.5), ("bytes", 513.5)]


def test_sampling():
    labels, training = np.repeat([0, 2], [900, 100]), TrainingConfig(batch_size=100)
    examples, random = Examples(None, None, labels, np.where(labels, 9, 1)), np.random.default_rng(0)
    for weighted, shares in ((False, [0.75, 0, 0.25]), (True, [0.5, 0, 0.5])):
        sampler = ExampleSampler(examples, training, weighted)
        drawn = np.concatenate([sampler.draw(step, random) for step in range(200)])
        assert np.bincount(labels[drawn]) / len(drawn) == pytest.approx(shares, abs=0.01)
    in_runs = ExampleSampler(examples, replace(training, balance=0, run_length=8))
    assert sorted(np.concatenate([in_runs.draw(step, random) for step in range(10)])) == list(range(1000))
