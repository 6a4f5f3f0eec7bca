import json

import pyarrow as pa
import pytest

from flowguard.flows import SCHEMA
from flowguard.model.catalog import open_model
from tests.detection import made, reference

ATTACKS, ORDINARY = made.attacks(), made.ordinary()


@pytest.fixture(scope="module")
def scanned(cli, tmp_path_factory):
    def scan(*tables, options=()):
        path = made.save(tmp_path_factory.mktemp("made") / "flows.parquet", *tables)
        outcome = cli("scan", path, "--all", "--format", "jsonl", *options)
        assert outcome.status == 0
        return outcome

    return scan


def verdicts(outcome):
    return [record["verdict"] for record in outcome.records()]


def without(flows, *names):
    for name in names:
        flows = flows.set_column(
            SCHEMA.names.index(name), name, pa.nulls(len(flows), SCHEMA.field(name).type)
        )
    return flows


@pytest.mark.parametrize("name", ATTACKS)
def test_a_plain_attack_gets_its_class(scanned, name):
    kind, flows = ATTACKS[name]
    assert verdicts(scanned(flows)).count(kind) >= 0.9 * len(flows)


@pytest.mark.parametrize("name", ["port scan", "sweep", "SYN flood", "SSH guessing"])
def test_a_loud_attack_needs_no_flags(scanned, name):
    found = verdicts(scanned(without(ATTACKS[name][1], "src_flags", "dst_flags")))
    assert found.count("benign") <= 0.1 * len(found)


@pytest.mark.parametrize("name", ORDINARY)
def test_repetitive_ordinary_traffic_is_left_alone(scanned, name):
    outcome = scanned(ORDINARY[name])
    assert set(verdicts(outcome)) == {"benign"}
    assert "unlike anything" not in outcome.stderr


def test_unrelated_traffic_changes_no_score(scanned):
    scan = ATTACKS["port scan"][1]
    mixed = scanned(*ORDINARY.values(), scan).records()
    alone = [record["score"] for record in scanned(scan).records()]
    assert [record["score"] for record in mixed if record["src_ip"] == "10.1.0.66"] == alone


def test_the_stored_verdicts_hold():
    """Precision differs between processors, so a score may move a little, and a close call may turn."""
    limit = open_model("general").calibration.thresholds["normal"]
    stored = json.loads(reference.VERDICTS.read_text())
    for (verdict, score), (was, scored) in zip(reference.judged(), stored, strict=True):
        assert score == pytest.approx(scored, abs=0.05)
        assert verdict == was or abs(scored - limit) < 0.05


def test_missing_fields_are_named(scanned):
    lookups = ORDINARY["busy resolver"]
    assert "not their names" not in scanned(lookups).stderr
    assert "not their names" in scanned(without(lookups, "dns_queries", "hostname")).stderr
    assert "no start times" in scanned(without(lookups, "start"), options=["--model", "general"]).stderr


def test_unfamiliar_traffic_gets_a_notice(scanned):
    odd = made.table(
        range(99),
        "10.0.0.1",
        "224.0.0.9",
        22,
        (1, 10**8),
        (1400, 10**8 * 21),
        1700.0,
        src_flags=63,
        dst_flags=63,
        src_port=22,
    )
    assert "unlike anything" in scanned(odd).stderr
