"""A model folder and flow tables that the first release saved still open, whole. See README.md."""

import csv
import json
import shutil
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file

from flowguard.model.folder import load_model

HERE = Path(__file__).parent
TABLES = ["flows.parquet", "flows.csv"]
ABOUT_THE_FILE = ["input", "row", "flow_table_version"]


@pytest.fixture(scope="module")
def saved():
    """The flows as Arrow alone reads them."""
    return pq.read_table(HERE / "flows.parquet").drop_columns(ABOUT_THE_FILE).to_pylist()


@pytest.mark.parametrize("table", TABLES)
def test_a_scan_gives_the_saved_flows_and_the_released_verdicts(cli, saved, table):
    outcome = cli("scan", HERE / table, "--model", HERE / "model", "--all", "--device", "cpu")
    assert outcome.status == 0
    records = sorted(outcome.records(), key=lambda record: record["row"])
    verdicts = csv.DictReader((HERE / "verdicts.csv").read_text().splitlines())
    for record, flow, released in zip(records, saved, verdicts, strict=True):
        assert (record["row"], record["verdict"]) == (int(released["row"]), released["verdict"])
        assert record["score"] == pytest.approx(float(released["score"]), abs=2e-4)
        record["start"] = record["start"] and datetime.fromisoformat(record["start"])
        shared = record.keys() & flow.keys()
        assert len(shared) >= 13
        assert {name: record[name] for name in shared} == {name: flow[name] for name in shared}


@pytest.mark.parametrize("table", TABLES)
def test_every_saved_value_comes_back(cli, saved, table, tmp_path):
    assert cli("convert", HERE / table, "-o", tmp_path / "again.parquet").status == 0
    again = pq.read_table(tmp_path / "again.parquet").sort_by("row")
    assert again.select(list(saved[0])).to_pylist() == saved


def test_the_model_keeps_every_saved_value():
    folder = HERE / "model"
    text = (folder / "config.json").read_text().replace('"couple_', '"twoway_')  # renamed as it is opened
    model, config = load_model(folder), json.loads(text)
    for name in ("name", "summary", "inputs", "window_order", "novelty_limit"):
        assert getattr(model, name) == config[name]
    assert (list(model.classes), model.card) == (config["classes"], (folder / "README.md").read_text())
    sections = {"network": model.network.config, "calibration": model.calibration}
    for name, section in (sections | {"preprocessing": model.preprocessing}).items():
        loaded = json.loads(json.dumps(asdict(section)))
        assert {key: loaded[key] for key in config[name]} == config[name]
    for name, values in load_file(folder / "weights.safetensors").items():
        module, _, key = name.partition(".")
        assert getattr(model, module).state_dict()[key].tolist() == values.tolist()


@pytest.mark.parametrize(
    ("inputs", "now"), [("behaviour", "twoway_ports_minute"), ("fields", "couple_ports_minute")]
)
def test_a_renamed_feature_is_renamed_wherever_it_stands_unless_it_is_a_field(tmp_path, inputs, now):
    folder = shutil.copytree(HERE / "model", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"inputs": inputs}
    config["preprocessing"]["flagged"][0] = "couple_ports_minute"
    (folder / "config.json").write_text(json.dumps(config))
    preprocessing = load_model(folder).preprocessing
    assert now in preprocessing.numbers
    assert preprocessing.flagged[0] == now
