import json

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from flowguard.training.metrics import measure
from tests.training import tables


@pytest.mark.parametrize("seed", range(10))
def test_metrics_agree_with_scikit_learn(seed):
    labels, predicted = np.random.default_rng(seed).integers(6, size=(2, 12))
    ours = measure(labels, predicted, ["benign", *"abcdef"])
    theirs = precision_recall_fscore_support(labels, predicted, average="macro", zero_division=0)
    assert [ours["precision"], ours["recall"], ours["macro_f1"]] == pytest.approx(theirs[:3])
    assert ours["accuracy"] == pytest.approx(accuracy_score(labels, predicted))


@pytest.mark.filterwarnings("error:Glyph")  # it would put the raw character on the terminal
def test_labels_match_in_any_spelling_and_an_unknown_one_counts_against(cli, trained, tmp_path):
    table = tables.netflow(300, seed=2)
    table["Attack"] = table["Attack"].map(
        {"Benign": " NORMAL", "DoS": "dos ", "Reconnaissance": "$Worms\x1b"}
    )
    table.to_csv(tmp_path / "new.csv", index=False)
    outcome = cli(
        "evaluate", "--model", trained / "model", "--data", tmp_path / "new.csv", "--out", tmp_path / "o"
    )
    scores = {name: row["f1"] for name, row in outcome.json()["per_class"].items()}
    assert scores == {"benign": 1, "DoS": 1, "Reconnaissance": 0, "$Worms\x1b": 0}
    assert outcome.json()["attacks_flagged"] == 1
    assert json.loads((tmp_path / "o/metrics.json").read_text()) == outcome.json()
    assert (tmp_path / "o/confusion-matrix.png").read_bytes().startswith(b"\x89PNG")
    assert "trained on" not in outcome.stderr


def test_scoring_the_training_file_is_pointed_out(cli, trained):
    outcome = cli("evaluate", "--model", trained / "model", "--data", trained)
    assert outcome.json()["rows"] == 1000
    assert "was trained on rows of a file named NF-UNSW-NB15-v2.csv" in outcome.stderr


def test_a_file_without_the_models_fields(cli, trained, tmp_path):
    tables.unsw(["Normal"] * 5).to_csv(tmp_path / "other.csv", index=False)
    outcome = cli("evaluate", "--model", trained / "model", "--data", tmp_path / "other.csv")
    assert outcome.status == 3
    assert "lacks fields that the model needs: in_bytes" in outcome.stderr
