"""`flowguard explain`, through the real command. Scores are only ever compared with a scan's."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from rich.cells import cell_len

from flowguard.addresses import PRIVATE_NETWORKS, from_text
from flowguard.features.behaviour import describe
from flowguard.flows import flow_table
from flowguard.incidents.dossier.evidence import ABSENT
from flowguard.model.catalog import open_model
from flowguard.model.folder import save_model
from flowguard.pipeline import slices, store
from flowguard.readers.flow_file import save_flows
from flowguard.reports.text import printable
from tests.reports import told
from tests.reports.scored import HOSTILE, NOON, rendered

DESK, SERVER, SCANNER, CALLED = "192.168.1.24", "192.168.1.10", "192.168.1.66", "203.0.113.99"


def made(count, source, target, port, at=0, every=1, **columns):
    """Flows that exchange a little data."""
    usual = {"input": 0, "duration": 0.5, "protocol": 6, "dst_port": port, "src_ip": source, "dst_ip": target}
    usual |= {"src_packets": 10, "src_bytes": 900, "dst_packets": 10, "dst_bytes": 4000}
    usual |= {"start": (int(NOON) + at + every * np.arange(count)) * 1_000_000}
    usual |= {"src_port": 32_768 + np.arange(count) % 30_000}
    full = {name: [one] * count if np.isscalar(one) else one for name, one in (usual | columns).items()}
    return flow_table(full | {end: from_text(pa.array(full[end])) for end in ("src_ip", "dst_ip")})


@pytest.fixture
def saved(tmp_path):
    def save(*tables):
        with (path := tmp_path / "flows.parquet").open("wb") as stream:
            save_flows(iter(tables), ["made"], [], stream, "parquet")
        return path

    return save


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """The shipped network, with thresholds that flag nothing, nothing, and everything."""
    model, folder = open_model("general"), tmp_path_factory.mktemp("graded")
    calibration = replace(model.calibration, thresholds={"low": 1.0, "normal": 1.0, "high": 1e-30})
    save_model(replace(model, calibration=calibration), folder)
    return folder


@pytest.fixture(scope="module")
def office(examples):
    return examples / "office.pcap"


def words(outcome):
    return " ".join(outcome.stdout.split())


@pytest.mark.parametrize("options", [[], ["--sensitivity", "high", "--home-net", "203.0.113.0/24"]])
def test_its_scores_and_findings_are_those_of_a_scan_without_the_screen(cli, office, options):
    scan = cli("scan", office, "--all", "--no-screen", "--format", "json", *options).json()
    own = [flow for flow in scan["flows"] if DESK in (flow["src_ip"], flow["dst_ip"])]
    host = cli("explain", office, "--host", DESK, *options).json()
    assert (host["flow_count"], host["score"]) == (len(own), max(flow["score"] for flow in own))
    assert host["incidents"] == [
        one for one in scan["incidents"] if one["id"] in {f["incident"] for f in own}
    ]
    assert host["leads"] == [one for one in scan["leads"] if DESK in (one["src_ip"], one["dst_ip"])]
    assert {one["ip"]: (one["flow_count"], one["score"]) for one in host["destinations"]} == {
        ip: (len(scores), max(scores))
        for ip in {flow["dst_ip"] for flow in own}
        for scores in [[flow["score"] for flow in own if flow["dst_ip"] == ip]]
    }
    pair = cli("explain", office, "--host", DESK, "--peer", CALLED, *options).json()
    listed = sorted((flow for part in pair["parts"] for flow in part["flows"]), key=lambda one: one["start"])
    assert listed == [flow for flow in own if flow["dst_ip"] == CALLED]


def test_a_conversation_has_its_openings_and_evidence_both_ways(cli, office):
    parts = cli("explain", office, "--host", DESK, "--peer", CALLED).json()["parts"]
    for part in parts:
        assert part["opening"]["http_path"] == ["/status"]
        assert "a request to an address, not a name" in part["signs"]
        assert part["for"] and not set(part["for"]) & set(part["against"])
    browsing = cli("explain", office, "--host", DESK, "--peer", "192.0.2.28").json()["parts"][0]
    assert browsing["against"] and browsing["unseen"] == ["TLS hides what was said after the handshake."]


def test_a_victim_is_told_who_called_it_and_only_its_own_steps(cli, office):
    host = cli("explain", office, "--host", SERVER).json()
    caller = next(one for one in host["callers"] if one["ip"] == SCANNER)
    assert (caller["status"], caller["flow_count"], caller["port_count"]) == ("flagged", 1000, 1000)
    pair = cli("explain", office, "--host", SERVER, "--peer", SCANNER).json()
    assert {step["src_ip"] for case in pair["cases"] for step in case["steps"]} == {SCANNER}
    assert pair["status"] == "flagged" and pair["score"] > pair["threshold"]


def test_it_says_when_the_sensitivity_decided(cli, office, graded):
    asked = ("explain", office, "--host", DESK, "--peer", CALLED, "--model", graded)
    passed, flagged = cli(*asked).json(), cli(*asked, "--sensitivity", "high").json()
    assert (passed["status"], passed["threshold"]) == ("not flagged", 1)
    assert "With --sensitivity high, the model would flag all 11 flows." in passed["why"]
    assert (flagged["status"], flagged["flagged_count"]) == ("flagged", 11)
    assert "With --sensitivity normal, nothing here would be flagged." in flagged["why"]


def test_it_says_when_the_allow_list_decided(cli, office, graded, tmp_path):
    (allow := tmp_path / "allow.txt").write_text(f"# ours\nto {CALLED}\n")
    asked = ("explain", office, "--host", DESK, "--peer", CALLED, "--model", graded, "--allow", allow)
    silenced, covered = cli(*asked, "--sensitivity", "high").json(), cli(*asked).json()
    assert silenced["status"] == "allowed" and "silenced by the allow-list" in silenced["headline"]
    assert f"Line 2 of the allow-list (to {CALLED}) silenced all 11 flows" in silenced["why"][1]
    assert covered["status"] == "not flagged" and "covers all 11 flows" in covered["why"][1]
    assert not any("--sensitivity" in sentence for sentence in covered["why"])  # it would not help


def test_it_says_when_an_indicator_decided(cli, office, graded, tmp_path):
    (listed := tmp_path / "bad.txt").write_text("203.0.113.96/30\n")
    options = ("--model", graded, "--indicators", listed)
    pair = cli("explain", office, "--host", DESK, "--peer", CALLED, *options).json()
    assert "The indicator list flagged all 11 flows, which the model had passed." in pair["why"]
    assert pair["parts"][0]["indicators"] == ["203.0.113.96/30"]


def test_it_says_what_an_export_cannot_show(cli, examples):
    pair = cli("explain", examples / "office-netflow.csv", "--host", DESK, "--peer", CALLED).json()
    assert pair["limited"] and "without payloads" in pair["why"][-1]
    assert pair["parts"][0]["unseen"][0].startswith("The export does not show what was in")


def test_nothing_is_held_to_be_absent_that_an_export_cannot_show():
    features, _ = describe(made(3, "10.0.0.5", "198.51.100.1", 8080), PRIVATE_NETWORKS)
    values = dict(zip(features.names, features.decoded().T, strict=True))
    assert [name for name in ABSENT if not np.isnan(values[name]).all()] == []


def test_uploads_count_what_the_host_sent_as_client_or_server(cli, saved):
    path = saved(
        made(4, "10.0.0.5", "198.51.100.1", 443, src_bytes=1_000_520, hostname="drop.example"),
        made(1, "10.0.0.5", "198.51.100.2", 443, src_packets=10**5, src_bytes=52 * 10**5, dst_bytes=10**9),
        made(1, "10.0.0.7", "10.0.0.5", 445, dst_bytes=2_000_520, duration=900.0),
        made(1, "10.0.0.5", "198.51.100.3", 22, src_bytes=700, duration=100.0, connection_age=7200.0),
        made(1, "10.0.0.7", "198.51.100.1", 443, src_bytes=10**9, duration=9000.0),
    )
    host = cli("explain", path, "--host", "10.0.0.5").json()
    assert [(one["dst_ip"], one["sent"]) for one in host["uploads"]] == [
        ("198.51.100.1", 4_000_000),
        ("10.0.0.5", 2_000_000),
    ]
    assert [(one["ports"], one["longest"]) for one in host["longest"]] == [
        (["22/tcp"], 7300),
        (["445/tcp"], 900),
    ]
    assert "about 4 MB to 198.51.100.1 (drop.example) on 443/tcp" in host["uploads"][0]["summary"]


def test_each_machine_that_held_the_address_is_named(cli, saved):
    login = {"user": "ann", "login_accepted": True}
    path = saved(
        made(3, "10.0.0.5", "10.0.0.9", 445, src_name="Desk-7", src_mac="02:00:00:00:00:07", **login),
        made(3, "10.0.0.5", "10.0.0.9", 80, at=7200, src_name="Guest", src_mac="02:00:00:00:00:08"),
    )
    host = cli("explain", path, "--host", "10.0.0.5").json()["host"]
    assert (host["name"], host["mac"], host["users"]) == ("Desk-7", "02:00:00:00:00:07", ["ann"])
    assert [(one["name"], one["users"], one["since"][11:16]) for one in host["holders"]] == [
        ("Desk-7", ["ann"], "12:00"),
        ("Guest", [], "14:00"),
    ]


@pytest.mark.parametrize(
    "given", ["2001:db8::7", "2001:DB8:0:0:0:0:0:0007", "[2001:db8::7]", "2001:db8::7%eth0", " desk-7 "]
)
def test_a_host_is_found_however_it_is_spelt(cli, saved, given):
    path = saved(made(3, "2001:db8::7", "2001:db8::9", 80, src_name="DESK-7"))
    assert cli("explain", path, "--host", given).json()["host"]["ip"] == "2001:db8::7"


def test_a_server_s_name_takes_its_look_ups_and_not_its_neighbours(cli, saved):
    path = saved(
        made(1, "10.0.0.5", "10.0.0.1", 53, protocol=17, hostname="a.example", dns_queries=1),
        made(2, "10.0.0.5", "198.51.100.1", 443, hostname="a.example"),
        made(4, "10.0.0.5", "198.51.100.1", 443, at=9, hostname="b.example"),
        made(1, "10.0.0.6", "198.51.100.2", 443, hostname="a.example"),
    )
    pair = cli("explain", path, "--host", "10.0.0.5", "--peer", "A[.]example.").json()
    assert pair["flow_count"] == 3 and [one["ip"] for one in pair["peers"]] == ["198.51.100.1"]
    destinations = cli("explain", path, "--host", "10.0.0.5").json()["destinations"]
    assert next(one["name"] for one in destinations if one["ip"] == "10.0.0.1") is None
    several = cli("explain", path, "--host", "a.example")
    assert several.status == 2 and "198.51.100.1, 198.51.100.2" in several.stderr


@pytest.mark.parametrize(
    "asked, message",
    [
        *((["--host", one], "takes one address or name") for one in ("10.0.0.256", "10.0.0", "10.0.0.0/8")),
        *((["--host", one], "takes one address or name") for one in ("", "10.0.0.5:80", "a\x1b", "\udcff")),
        (["--host", DESK, "--peer", "1::2::3"], "--peer takes one address or name"),
        (["--host", "192.168.1.99"], "--host 192.168.1.99 is not in the input's 1,232 flows"),
        (["--host", DESK, "--peer", "nowhere.example"], "--peer nowhere.example is not in the input's"),
        (["--host", DESK, "--peer", SCANNER], "share no flow"),
    ],
)
def test_a_wrong_address_gets_one_error(cli, office, asked, message):
    outcome = cli("explain", office, *asked)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr and outcome.stderr.count("\n") == 1


def test_an_unread_input_is_never_taken_for_an_absent_host(cli, office, tmp_path):
    (empty := tmp_path / "empty.pcap").touch()
    assert cli("explain", empty, "--host", DESK).status == 3
    assert "empty.pcap" in cli("explain", office, empty, "--host", "10.9.9.9").stderr
    partly = cli("explain", office, empty, "--host", DESK)
    assert partly.status == 4 and "1 input unusable" in partly.json()["why"][-1]


@pytest.mark.parametrize("peer", [[], ["--peer", "10.0.0.9"]])
def test_flows_without_times_or_counts_are_explained(cli, saved, peer):
    unknown = dict.fromkeys(("start", "duration", "src_bytes", "dst_bytes", "dst_packets"), pa.nulls(3))
    path = saved(made(3, "10.0.0.5", "10.0.0.9", 80, row=[1, 2, 3], **unknown))
    asked = ("explain", path, "--host", "10.0.0.5", *peer)
    assert cli(*asked).json()["start"] is None
    assert "on 80/tcp: 3 flows" in words(cli(*asked, "--format", "table"))


def test_it_reads_a_pipe(cli, office):
    piped = cli("explain", "-", "--host", DESK, "--peer", "mail.example.org", stdin=office.read_bytes())
    assert piped.json()["flow_count"] == 4


@pytest.mark.parametrize("peer", [[], ["--peer", "10.0.0.6"]])
def test_a_flood_is_counted_and_not_listed(cli, saved, peer):
    crowd = [f"11.0.{at >> 8}.{at & 255}" for at in range(3000)]
    path = saved(made(3000, crowd, "10.0.0.5", 80), made(500, "10.0.0.6", "10.0.0.5", np.arange(500) + 1))
    asked = ("explain", path, "--host", "10.0.0.5", *peer)
    assert len(cli(*asked, "--format", "table").stdout.splitlines()) < 160
    document = cli(*asked).json()
    if peer:
        assert document["flow_count"] == 500 and len(document["parts"]) == min(document["part_count"], 30)
    else:
        assert (document["caller_count"], len(document["callers"])) == (3001, 100)


@pytest.mark.parametrize("peer", [[], ["--peer", "198.51.100.1"]])
def test_slices_change_nothing(cli, saved, monkeypatch, peer):
    random = np.random.default_rng(0)
    targets = [f"198.51.100.{one}" for one in random.integers(1, 4, 600)]
    sizes = {name: random.integers(600, 90_000, 600) for name in ("src_bytes", "dst_bytes")}
    path = saved(made(600, "10.0.0.5", targets, random.choice([22, 80, 443], 600), every=61, **sizes))

    def explained():
        outcome = cli("explain", path, "--host", "10.0.0.5", *peer)
        return json.loads(outcome.stdout, parse_float=lambda text: pytest.approx(float(text), abs=2e-4))

    whole = cli("explain", path, "--host", "10.0.0.5", *peer).json()
    monkeypatch.setattr(store, "PIECE_ROWS", 64)
    monkeypatch.setattr(slices, "LEAST_ROWS", 100)
    monkeypatch.setattr(slices, "MOST_ROWS", 100)
    assert explained() == whole


@pytest.mark.parametrize("peer", [[], ["--peer", "198.51.100.1"]])
def test_text_from_traffic_stays_text_within_80_columns(cli, saved, peer):
    said = dict.fromkeys(("hostname", "http_path", "user", "src_name", "tls_subject"), HOSTILE)
    path = saved(made(len(HOSTILE), "10.0.0.5", "198.51.100.1", 80, login_accepted=True, **said))
    shown = cli("explain", path, "--host", "10.0.0.5", *peer, "--format", "table").stdout
    lines = [line for line in shown.splitlines() if str(path) not in line]  # a command is for pasting
    assert shown.replace("\n", "").isprintable() and max(map(cell_len, lines)) <= 80
    assert printable(HOSTILE[0]).replace(" ", "") in "".join(shown.split())


def test_the_command_that_it_suggests_runs_with_the_same_options(cli, office, tmp_path):
    (allow := tmp_path / "our list.txt").write_text(f"from {SCANNER}\n")
    options = ("--sensitivity", "high", "--allow", allow, "--home-net", "192.168.1.0/24")
    shown = cli("explain", office, "--host", DESK, "--format", "table", *options).stdout
    joined = shown.replace("\\\n", "").splitlines()
    (command,) = [shlex.split(line) for line in joined if "flowguard explain" in line]
    assert (
        cli(*command[1:]).json()["settings"]
        == cli("explain", office, "--host", DESK, *options).json()["settings"]
    )


@pytest.mark.parametrize("format", ["table", "html"])
def test_a_lead_points_to_the_command(format):
    command = f"flowguard explain INPUT... --host {told.SERVER} --peer 198.51.100.0"
    assert command in rendered(told.only_leads(1), format)


def test_the_trickbot_desk_is_found_by_name(cli, shared_data):
    folder = shared_data / "traffic/mta/2018-11-09-one-week-of-a-Trickbot-infection"
    shown = words(cli("explain", folder, "--host", "banshee157-pc", "--format", "table"))
    assert "Host 172.16.9.233, Banshee157-PC, 00:08:02:1c:47:ae, user horace.singleton" in shown
