import json

import numpy as np
import pytest

from flowguard.evaluation.metrics import measure
from tests.training import tables


def test_macro_averages_are_over_the_classes_that_occur():
    scores = measure(np.array([0, 0, 0, 1]), np.array([0, 0, 2, 1]), ["benign", *"abc"])
    assert [scores[key] for key in ("precision", "recall", "macro_f1")] == pytest.approx([2 / 3, 5 / 9, 0.6])
    assert (scores["accuracy"], scores["attacks_flagged"], scores["benign_flagged"]) == (0.75, 1, 1 / 3)
    assert scores["per_class"]["c"] == {"precision": 0, "recall": 0, "f1": 0, "support": 0}
    assert scores["confusion"][0] == [2, 0, 1, 0]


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
