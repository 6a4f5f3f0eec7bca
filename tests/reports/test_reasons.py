"""Reasons follow what the model uses. A network that reads one chosen input makes that checkable."""

import numpy as np
import pytest
import torch

from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.features.behaviour import CATALOGUE, describe
from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.features.windows import lone_windows
from flowguard.incidents.attribution import Influence, ModelInputs
from flowguard.incidents.collector import Collector
from flowguard.incidents.phrases import IncidentStats, sampled
from flowguard.incidents.reasons import explain
from flowguard.model.calibration import Calibration
from flowguard.model.folder import Model
from tests.reports import scored
from tests.reports.scored import flows, hosts, incidents_of, port_scan, together

BACKGROUND = flows(3000, "benign", hosts("10.1.0.0", 3000), hosts("93.0.0.0", 3000), 443, every=0.5)


class Reading(torch.nn.Module):
    """Its log-odds of attack are a weighted sum of the inputs of the judged flow, and of the one before."""

    def __init__(self, weights):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(weights, dtype=torch.float32))

    def forward(self, rows, windows):
        own, before = self.weights
        odds = rows[windows[:, -1]] @ own + rows[windows[:, -2:][:, 0]] @ before
        return torch.stack([torch.zeros_like(odds), odds], dim=1)


def findings_of(table, features, windows, before=None, **weights):
    preprocessing = Preprocessing.fit(features)
    assert weights.keys() <= set(preprocessing.sources)
    network = Reading(
        [[own.get(name, 0) for name in preprocessing.sources] for own in (weights, before or {})]
    )
    inputs = "fields" if features.codebook is None else "behaviour"
    model = Model("test", network, preprocessing, ("benign", "scan"), inputs, "client", Calibration())
    collector = Collector()
    collector.add(table, ModelInputs(model, features, windows))
    return collector.finish()


def explained(*inputs, **weights):
    return findings_of(*inputs, **weights).incidents


def stats_of(attack):
    return IncidentStats(incidents_of(attack)[0].profile, sampled(attack))


def reasons(attack, **weights):
    table = together(BACKGROUND, attack)
    (incident,) = explained(table, *describe(table, PRIVATE_NETWORKS), **weights)
    return incident.reasons


def test_the_same_flows_get_different_reasons_from_models_that_use_different_inputs():
    ports, refused = "1,000 ports on one host in 2 s", "100% of 1,000 flows refused"
    assert reasons(port_scan(), pair_ports_minute=1) == [ports]
    assert reasons(port_scan(), empty=1) == [refused]
    assert reasons(port_scan(), pair_ports_minute=1, empty=2) == [refused, ports]


def test_each_lead_has_the_reasons_of_its_own_best_flow():
    larger = flows(1, "benign", "10.0.0.7", "198.51.100.1", 443, score=0.2, src_bytes=90_000)
    smaller = flows(1, "benign", "10.0.0.8", "198.51.100.2", 443, at=5, score=0.3, src_bytes=40_000)
    table = together(BACKGROUND, larger, smaller)
    leads = findings_of(table, *describe(table, PRIVATE_NETWORKS), src_bytes=1).leads
    assert [lead.reasons for lead in leads] == [
        [f"{size} kB in 12 packets from the client"] for size in (40, 90)
    ]


def test_what_weighs_in_another_flow_of_the_window_is_no_reason_for_this_one():
    upload = flows(1, "benign", "10.0.0.7", "198.51.100.1", 443, src_bytes=90_000)
    call = flows(1, "botnet", "10.0.0.7", "198.51.100.2", 443, at=5, dst_bytes=40_000)
    table = together(BACKGROUND, upload, call)
    features, _ = describe(table, PRIVATE_NETWORKS)
    windows = lone_windows(len(table), 2)
    larger, flagged = (np.argmax(table[name]) for name in ("src_bytes", "dst_bytes"))
    windows[flagged, 0] = larger
    (incident,) = explained(table, features, windows, before={"src_bytes": 5}, dst_bytes=1)
    assert [reason.split()[0] for reason in incident.reasons] == ["40"]
    assert incident.reasons[0].endswith("from the server")


def test_an_input_that_argues_for_benign_is_no_reason():
    assert reasons(port_scan(), pair_ports_minute=-1, empty=1) == ["100% of 1,000 flows refused"]


def test_a_beacons_period_comes_from_its_own_flows():
    beacon = flows(40, "botnet", "10.0.0.7", "198.51.100.1", 443, every=60)
    assert reasons(beacon, channel_flows_hour=1) == ["40 flows in 39 min"]
    table = together(flows(500, "benign", "10.0.0.8", "10.0.0.1", 53, every=0.1), beacon)
    (incident,) = explained(table, *describe(table, PRIVATE_NETWORKS), channel_gap_hour=1)
    assert incident.reasons == ["a new flow every 60 s, give or take 1%"]


def test_what_the_model_saw_beyond_the_flagged_flows_is_given_as_approximate():
    (reason,) = reasons(port_scan(verdict=["scan"] * 10 + ["benign"] * 990), pair_ports_minute=1)
    count = int(reason.split()[1].replace(",", ""))
    assert reason.startswith("about ") and "ports from this client to this server" in reason
    assert count == pytest.approx(1000, rel=0.12)


def test_a_model_of_an_exports_own_fields_names_the_field():
    table = scored.benchmark_rows()
    values = np.where(table["verdict"].to_numpy() == "benign", 31.0, 254.0)[:, None]
    incidents = explained(table, Features(("sttl",), values), lone_windows(len(table), 1), sttl=1)
    assert [incident.reasons for incident in incidents] == [["sttl is 254"]] * 4


def test_every_one_of_many_incidents_is_explained():
    targets = hosts("12.0.0.0", 400 * 256).take(np.arange(400) * 256)
    table = together(BACKGROUND, flows(400, "web", hosts("11.0.0.0", 400), targets, 80, src_bytes=90_000))
    incidents = explained(table, *describe(table, PRIVATE_NETWORKS), src_bytes=1)
    assert [one.reasons for one in incidents] == [["90 kB in 12 packets from the client"]] * 400


@pytest.mark.parametrize("attack", [port_scan(1), port_scan(), flows(3, "dos", None, None, None, start=None)])
def test_every_feature_can_be_put_into_words(attack):
    stats = stats_of(attack)
    for feature in CATALOGUE.values():
        for value in (0, 1, 250):
            level = feature.levels[value % len(feature.levels)] if feature.levels else None
            (reason,) = explain(stats, [Influence(feature.name, 1, value, level)])
            assert not any(leak in reason.text for leak in ("{", "_", "None", "nan ")), reason


def worded(attack, **values):
    """The reasons for inputs with these values, each a little weaker than the one before."""
    influences = [
        Influence(name, 1 - at / 10, value, CATALOGUE[name].levels[value] if CATALOGUE[name].levels else None)
        for at, (name, value) in enumerate(values.items())
    ]
    return [one.text for one in explain(stats_of(attack), influences)]


@pytest.mark.parametrize(("client", "is_told"), [("10.0.0.7", True), ("198.51.100.7", False)])
def test_a_missing_look_up_is_a_reason_only_where_it_could_have_been_seen(client, is_told):
    told = worded(flows(20, "bruteforce", client, "10.0.0.9", 22), unnamed=1)
    assert ("a server that was never looked up" in told) == is_told


def download(**columns):
    shown = {"file_type": "windows_executable", "http_method": "GET", "hostname": "198.51.100.1"}
    return flows(1, "botnet", "10.0.0.7", "198.51.100.1", 80, **shown | columns)


def test_a_program_is_one_reason_that_names_its_kind_its_server_and_its_disguise():
    told = worded(download(), twoway_programs_minute=1, http_disguised_program=1, http_program=1)
    assert told == ["a Windows executable from a bare address, served as a page or picture"]
    assert worded(download(hostname="a.test"), client_programs_hour=1) == ["a Windows executable from a.test"]


def test_flags_and_sides_are_never_told_however_much_they_weigh():
    told = worded(download(), src_rst=1, twoway_clients_minute=2, dst_inside=1, tls_self_signed=1)
    assert told == ["a self-signed certificate"]


def test_what_ordinary_traffic_has_too_gives_way_to_evidence():
    assert len(worded(download(), src_bytes=2000, duration=500, tls_no_name=1)) == 2
    told = worded(download(), src_bytes=2000, duration=500, tls_no_name=1, tls_self_signed=1)
    assert told == ["a TLS client that names no server", "a self-signed certificate"]


def test_the_pieces_of_one_long_connection_are_no_beacon():
    pieces = flows(
        60, "botnet", "10.0.0.7", "198.51.100.1", 80, every=180, connection_age=180.0 * np.arange(60)
    )
    told = worded(pieces, channel_gap_hour=180_000, channel_flows_hour=30)
    assert told == ["a connection held open for 3 h or more"]


def test_a_missing_user_agent_and_a_bare_address_are_said_plainly_and_once():
    stats = stats_of(flows(3, "botnet", "10.0.0.7", "198.51.100.1", 80, hostname="198.51.100.1"))
    bare = next(level for level in CATALOGUE["name_kind"].levels if "bare" in level)
    influences = [
        Influence("http_agent", 3, 1, "no program"),
        Influence("http_bare_host", 2, 1, None),
        Influence("name_kind", 1, 1, bare),
    ]
    assert [reason.text for reason in explain(stats, influences)] == [
        "a request with no User-Agent",
        "a request to an address, not a name",
    ]
