"""The model folder, and the shipped models."""

import json
import shutil

import pytest

from flowguard.errors import ModelError
from flowguard.model.folder import load_model, save_model
from tests.training import tables


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "model")


def test_saving_what_was_loaded_changes_nothing(folder, tmp_path):
    save_model(load_model(folder), tmp_path / "again")
    for name in ("config.json", "weights.safetensors", "README.md"):
        assert (tmp_path / "again" / name).read_bytes() == (folder / name).read_bytes()


def changed(**values):
    return lambda content: json.dumps(json.loads(content) | values).encode()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.safetensors", None, "cannot open"),
        ("weights.safetensors", lambda content: content[:-9] + b"123456789", "checksum"),
        ("config.json", lambda content: content[:50], "not JSON"),
        ("config.json", lambda _: b"[]", "damaged"),
        ("config.json", lambda _: b"{}", "lacks 'format_version'"),
        ("config.json", changed(format_version=99), "format version 99"),
        ("config.json", changed(classes=["benign"]), "classes do not fit"),
        ("config.json", changed(calibration={"temperature": 0}), "temperature"),
        ("config.json", lambda content: content.replace(b'"filters": 8', b'"filters": 9'), "size mismatch"),
    ],
)
def test_a_damaged_folder_gets_one_line(cli, trained, folder, name, damage, message):
    if damage:
        (folder / name).write_bytes(damage((folder / name).read_bytes()))
    else:
        (folder / name).unlink()
    outcome = cli("scan", "--model", folder, trained / "NF-UNSW-NB15-v2.csv")
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (3, "", 1)
    assert message in outcome.stderr


def test_the_list_and_the_cards(cli):
    assert [line.split()[0] for line in cli("models").stdout.splitlines()] == [
        "Model",
        "general",
        "nf",
        "unsw",
    ]
    for name in ("nf", "unsw"):
        assert "For research only" in cli("models", name).stdout
    unknown = cli("models", "nope")
    assert unknown.status == 3
    assert "nf, unsw" in unknown.stderr


def test_auto_gives_a_benchmarks_layout_its_model(cli, tmp_path):
    tables.unsw(["Normal"] * 9).to_csv(tmp_path / "a.csv", index=False)
    tables.netflow(9).to_csv(tmp_path / "b.csv", index=False)  # version 1, without the optional fields
    inputs = cli("scan", "--format", "json", tmp_path / "a.csv", tmp_path / "b.csv").json()["inputs"]
    assert [(entry["model"], entry["error"]) for entry in inputs] == [("unsw", None), ("nf", None)]


def places(value, place=()):
    """Every place in a JSON document, with one item to stand for each list."""
    yield place
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield from places(item, (*place, key))


def replaced(value, place, other):
    if not place:
        return other
    changed = value.copy()
    changed[place[0]] = replaced(value[place[0]], place[1:], other)
    return changed


def test_a_value_of_any_other_type_anywhere_in_the_config_gives_one_error(folder):
    config = json.loads((folder / "config.json").read_text())
    for place in places(config):
        for other in ({"a": [{}]}, [[{}]]):
            (folder / "config.json").write_text(json.dumps(replaced(config, place, other)))
            with pytest.raises(ModelError, match=r"^the model in [^\n]*$"):
                load_model(folder)
