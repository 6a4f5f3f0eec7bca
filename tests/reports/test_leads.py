"""Leads: which conversations are chosen, and where they must not appear."""

import json

import numpy as np
import pyarrow as pa
import pytest

from flowguard import addresses
from flowguard.incidents.allow import load_allow_list
from flowguard.incidents.leads import choose_leads
from flowguard.model.calibration import Calibration
from flowguard.model.lead_threshold import lead_threshold
from tests.reports.scored import UNANSWERED, flows, hosts, rendered, result_of, together

DESK, SERVER = "10.0.0.21", "198.51.100.20"


def near_miss(count=1, target=SERVER, score=0.3, **columns):
    return flows(count, "benign", DESK, target, 443, score=score, **columns)


def test_a_lead_is_a_whole_conversation_with_its_host():
    best = near_miss(at=600, hostname="a.test", src_name="Desk-1")
    result = result_of(together(near_miss(4, score=0.01, every=60), best))
    (lead,) = result.leads
    assert (lead.src_ip, lead.dst_ip, lead.dst_port, lead.hostname) == (DESK, SERVER, 443, "a.test")
    assert (lead.score, lead.flows, [host.name for host in result.hosts]) == (0.3, 5, ["Desk-1"])
    assert json.loads(rendered(result, "json"))["leads"][0]["summary"] == lead.summary
    assert result.headline == "No incidents"
    assert not any(rendered(result, name) for name in ("jsonl", "ecs", "ocsf", "eve", "cef"))


def test_what_is_no_lead(tmp_path):
    (tmp_path / "allow").write_text("to 198.51.100.4\n")
    table = together(
        near_miss(target="198.51.100.1", score=0.01),
        near_miss(target="239.255.255.250"),
        near_miss(target="198.51.100.3"),
        flows(1, "botnet", DESK, "198.51.100.3", 80, at=90_000),
        near_miss(target="198.51.100.4"),
    )
    assert result_of(table, allow=load_allow_list(tmp_path / "allow", [])).leads == []


def test_a_sweep_takes_one_place():
    sweep = near_miss(50, hosts("203.0.113.1", 50), 0.4, **UNANSWERED)
    assert [lead.score for lead in result_of(together(sweep, near_miss())).leads] == [0.4, 0.3]


@pytest.mark.parametrize("seed", range(5))
def test_the_choice_follows_from_the_traffic_however_it_is_sliced(seed):
    random = np.random.default_rng(seed)
    servers = hosts("203.0.113.0", 200).take(random.integers(200, size=2000))
    verdicts = np.where(random.random(2000) < 0.02, "botnet", "benign")
    table = flows(2000, verdicts, DESK, servers, 443, every=10, score=random.random(2000).round(2) / 2)
    hours = table["start"].cast(pa.int64()).to_numpy() // 3_600_000_000
    leads = result_of(table).leads
    assert len(leads) == 5
    assert result_of(*(table.filter(hours == hour) for hour in np.unique(hours))).leads == leads
    rows = choose_leads(table, lead_threshold(Calibration()))
    assert addresses.to_text(table["dst_ip"].take(rows)).to_pylist() == [lead.dst_ip for lead in leads]


def test_the_threshold_is_below_every_sensitivity():
    assert lead_threshold(Calibration(thresholds={"low": 0.9, "normal": 0.5, "high": 0.3})) == pytest.approx(
        0.0759, abs=1e-4
    )
    assert lead_threshold(Calibration(thresholds={"low": 0.9, "normal": 0.5, "high": 0.01})) == 0.01
