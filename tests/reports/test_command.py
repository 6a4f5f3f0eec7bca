"""The analyst's path, through the real command and the shipped model."""

import re
import shutil
import subprocess

import pytest

INFECTED, SCANNER, GUESSER = "192.168.1.24", "192.168.1.66", "203.0.113.50"


def by_source(incidents):
    return {incident["sources"][0]: incident for incident in incidents}


@pytest.mark.parametrize("name", ["office.pcap", "office-netflow.csv"])
def test_each_attack_in_the_example_is_one_explained_incident(cli, examples, name):
    document = cli("scan", examples / name, "--format", "json").json()
    found = sorted((incident["sources"], incident["verdict"]) for incident in document["incidents"])
    in_payloads = [([INFECTED], "botnet")] if name == "office.pcap" else []
    assert found == [*in_payloads, ([SCANNER], "scan"), ([GUESSER], "bruteforce")]
    for incident in document["incidents"]:
        assert [source["text"] for source in incident["attribution"]] == incident["reasons"]
        assert incident["flows"] == sum(flow["incident"] == incident["id"] for flow in document["flows"])
    assert cli("scan", examples / name, "--incidents").records() == document["incidents"]


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
def test_tshark_finds_with_the_filter_what_the_evidence_holds(cli, examples, tmp_path):
    def packets(*arguments):
        fields = ["-T", "fields", "-e", "frame.time_epoch", "-e", "ip.src", "-e", "tcp.seq_raw"]
        return subprocess.check_output(["tshark", "-n", *fields, "-r", *arguments], text=True).splitlines()

    incidents = cli("scan", examples / "office.pcap", "--incidents", "--evidence", tmp_path).records()
    assert "SSH" in by_source(incidents)[GUESSER]["applications"]
    for incident in incidents:
        selected = packets(examples / "office.pcap", "-Y", incident["filter"])
        assert len(selected) == incident["packets"]
        assert selected == packets(tmp_path / f"{incident['id']}.pcapng")


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
def test_a_case_s_evidence_holds_its_incidents_and_its_unflagged_steps(cli, shared_data, tmp_path):
    def times(*arguments):
        return subprocess.check_output(
            ["tshark", "-n", "-T", "fields", "-e", "frame.time_epoch", "-r", *arguments]
        )

    capture = shared_data / "stories/xmas2011.pcap.gz"
    (case,) = cli("scan", capture, "--format", "json", "--evidence", tmp_path).json()["cases"]
    with_victims = "tcp && ip.addr == 192.168.1.10 && ip.addr == 172.19.79.0/24"
    assert times(tmp_path / f"{case['id']}.pcapng") == times(capture, "-Y", with_victims)


def test_an_allow_list_silences_what_it_names(cli, examples, tmp_path):
    (allow := tmp_path / "allow.txt").write_text(f"from {SCANNER}  # ours\n")
    document = cli("scan", examples / "office-netflow.csv", "--allow", allow, "--format", "json").json()
    assert list(by_source(document["incidents"])) == [GUESSER]
    assert document["allowed"][0]["hits"] > 900

    allow.write_text("scan\nport eighty\n")
    refused = cli("scan", examples / "office-netflow.csv", "--allow", allow)
    assert (refused.status, refused.stdout) == (2, "")
    assert "line 2" in refused.stderr


@pytest.mark.parametrize(
    "suffix, start", [("html", "<!doctype"), ("cef", r"CEF:0\|"), ("txt", r"\d+ (host|case|incident)")]
)
def test_the_suffix_chooses_the_format(cli, examples, tmp_path, suffix, start):
    path = tmp_path / f"report.{suffix}"
    assert cli("scan", examples / "office-netflow.csv", "-o", path).status == 0
    assert re.match(start, path.read_text("utf-8"))
