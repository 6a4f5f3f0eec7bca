"""The scan command and its Python twin, option by option."""

import csv
import io
import json
import shutil
import socket

import pytest
import torch

import flowguard

INFECTED, SCANNER, GUESSER = "192.168.1.24", "192.168.1.66", "203.0.113.50"
NF_TABLE = """PROTOCOL,L4_SRC_PORT,L4_DST_PORT,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS,TCP_FLAGS,\
L7_PROTO,FLOW_DURATION_MILLISECONDS
6,40000,80,900,7,900,5,27,7.0,0
"""


@pytest.fixture
def capture(examples):
    return examples / "office.pcap"


@pytest.fixture
def netflow(examples):
    return examples / "office-netflow.csv"


def scores(outcome):
    return [(flow["start"], flow["src_port"], flow["verdict"], flow["score"]) for flow in outcome.records()]


@pytest.mark.parametrize("name", ["office.pcap", "office-netflow.csv"])
def test_the_examples_show_their_attacks_and_nothing_else(cli, examples, name):
    outcome = cli("scan", examples / name, "--format", "json")
    document = outcome.json()
    assert outcome.status == 0
    found = {(flow["src_ip"], flow["verdict"]) for flow in document["flows"]}
    in_payloads = {(INFECTED, "botnet")} if name == "office.pcap" else set()
    assert found == {(SCANNER, "scan"), (GUESSER, "bruteforce"), *in_payloads}
    assert document["inputs"][0]["model"] == "general"


def test_every_flow_gets_one_verdict_and_no_socket_is_opened(cli, capture, monkeypatch):
    for name in ("socket", "getaddrinfo", "gethostbyaddr"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("the scan used the network"))
    document = cli("scan", capture, "--all", "--format", "json").json()
    (report,), flows = document["inputs"], document["flows"]
    assert len({flow["event_id"] for flow in flows}) == len(flows) == report["flows"] > 1000
    assert sum(flow["src_packets"] + flow["dst_packets"] for flow in flows) == report["records_used"]
    assert sum(flow["verdict"] != "benign" for flow in flows) == report["alerts"]
    assert [flow["start"] for flow in flows] == sorted(flow["start"] for flow in flows)
    assert any("DNS" in (flow["application"] or "") for flow in flows)


def test_python_gives_what_the_command_gives(cli, netflow):
    threads = torch.get_num_threads()
    result = flowguard.scan(netflow, all=True, home_net="192.168.1.0/24")
    records = cli("scan", netflow, "--all", "--home-net", "192.168.1.0/24").records()
    assert list(result.flows.columns) == list(records[0])
    assert result.flows["verdict"].tolist() == [record["verdict"] for record in records]
    assert result.incidents and torch.get_num_threads() == threads
    with pytest.raises(flowguard.FlowguardError, match="No such file"):
        flowguard.scan(netflow.with_name("absent"))


def test_stdin_scans_as_the_file_does(cli, netflow, jumpy):
    piped = cli("scan", "-", "--all", "--model", jumpy, stdin=netflow.read_bytes())
    assert scores(piped) == scores(cli("scan", netflow, "--all", "--model", jumpy))
    assert piped.records()[0]["input"] == "-"


def test_inputs_share_their_context_unless_each(cli, traffic, jumpy):
    paths, common = [traffic(1, count=300), traffic(2, count=300)], ("--all", "--model", jumpy)
    apart = [score for path in paths for score in scores(cli("scan", path, *common))]
    assert scores(cli("scan", *paths, "--each", *common)) == apart
    together = scores(cli("scan", *paths, *common))
    assert len(together) == len(apart) and sorted(together) != sorted(apart)


def test_sensitivity_and_home_net_reach_the_model(cli, traffic, jumpy):
    common = ("scan", traffic(count=300), "--model", jumpy)
    low, normal, high = (cli(*common, "--sensitivity", level) for level in ("low", "normal", "high"))
    assert set(scores(low)) < set(scores(normal)) < set(scores(high))
    assert scores(cli(*common, "--home-net", "10.0.0.0/8")) == scores(normal)
    assert scores(cli(*common, "--home-net", "192.0.2.0/24")) != scores(normal)


def test_auto_chooses_a_model_for_each_input(cli, netflow, examples, tmp_path):
    (tmp_path / "bare.csv").write_text("protocol,dst_port,packets,bytes\ntcp,80,7,900\n")
    (tmp_path / "nf.csv").write_text(NF_TABLE)
    outcome = cli("scan", netflow, tmp_path, "--all", "--format", "json")
    assert [(report["model"], report["error"]) for report in outcome.json()["inputs"]] == [
        ("general", None),
        ("general", None),
        ("nf", None),
    ]
    assert f"{tmp_path / 'bare.csv'}: the input has no addresses" in outcome.stderr


def test_a_flow_without_a_time_is_judged_too(cli, tmp_path):
    (tmp_path / "flows.csv").write_text(
        "start,src_ip,dst_ip,dst_port,protocol,packets,bytes\n"
        + "".join(f"2025-03-04T09:00:0{at}Z,10.0.0.1,10.0.1.{at},80,tcp,7,900\n" for at in range(9))
        + ",10.0.0.1,10.0.0.3,80,tcp,7,900\n"
    )
    outcome = cli("scan", tmp_path / "flows.csv", "--all")
    assert [flow["row"] for flow in outcome.records()] == list(range(1, 11))
    assert "for 1 of the flows: " in outcome.stderr


def test_an_input_that_the_model_cannot_judge_stops_no_other(cli, netflow, tmp_path):
    (tmp_path / "nf.csv").write_text(NF_TABLE)
    outcome = cli("scan", netflow, tmp_path / "nf.csv", "--model", "nf", "--all")
    assert (outcome.status, len(outcome.records())) == (4, 1)
    assert f"{netflow}: the model needs fields" in outcome.stderr


def test_allowed_flows_are_no_alerts(cli, netflow, tmp_path):
    (tmp_path / "allow").write_text(f"{SCANNER}\n{GUESSER}\n")
    assert cli("scan", netflow, "--fail-on-alert").status == 1
    outcome = cli("scan", netflow, "--fail-on-alert", "--allow", tmp_path / "allow")
    assert (outcome.status, outcome.stdout) == (0, "")


def test_evidence_comes_from_each_incidents_own_recording(cli, capture, netflow, tmp_path):
    copy = shutil.copy(capture, tmp_path)
    outcome = cli("scan", capture, copy, netflow, "--each", "--incidents", "--evidence", tmp_path / "found")
    sizes = sorted(path.stat().st_size for path in (tmp_path / "found").glob("inc-*"))
    assert len(outcome.records()) == 8 and "no evidence file for 2" in outcome.stderr
    assert len(sizes) == 6 and sizes[::2] == sizes[1::2] == sorted(set(sizes))


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("out.csv", [], lambda text: len(list(csv.DictReader(io.StringIO(text))))),
        ("out.JSON", [], lambda text: len(json.loads(text)["flows"])),
        ("out.csv", ["--format", "cef"], lambda text: text.count("CEF:0|")),
        ("out", [], lambda text: len([json.loads(line) for line in text.splitlines()])),
    ],
)
def test_the_output_file_takes_its_format_from_its_suffix(
    cli, traffic, jumpy, tmp_path, name, options, count
):
    outcome = cli("scan", traffic(count=50), "--model", jumpy, "--all", "-o", tmp_path / name, *options)
    assert (outcome.status, outcome.stdout) == (0, "")
    assert count((tmp_path / name).read_text()) == 50


@pytest.mark.parametrize("content", [None, b"", b"\x00\x01 not traffic", "header"])
def test_an_unusable_input_is_one_line_and_keeps_the_old_output(cli, capture, netflow, tmp_path, content):
    bad, out = tmp_path / "bad.pcap", tmp_path / "out.jsonl"
    if content is not None:
        bad.write_bytes(capture.read_bytes()[:24] if content == "header" else content)
    out.write_text("earlier")
    outcome = cli("scan", bad, "-o", out)
    assert (outcome.status, outcome.stderr.count("\n"), out.read_text()) == (3, 1, "earlier")
    assert outcome.stderr.startswith(f"error: {bad}: ")
    if content != "header":  # beside others, a capture without packets is a quiet stretch of a rotation
        beside = cli("scan", bad, netflow, "--fail-on-alert")
        assert beside.status == 4 and beside.records() and f"error: {bad}: " in beside.stderr


def test_a_damaged_model_is_one_line(cli, netflow, jumpy, tmp_path):
    folder = shutil.copytree(jumpy, tmp_path / "model")
    (folder / "weights.safetensors").write_bytes(b"cut")
    outcome = cli("scan", netflow, "--model", folder)
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (3, "", 1)
    assert "damaged" in outcome.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_one_line(cli, netflow):
    outcome = cli("scan", netflow, "--device", "cuda")
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (3, "", 1)
    assert "no CUDA device" in outcome.stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--format", "xml"],
        ["-o", "out.xml"],
        ["-o", "flows.csv"],
        ["--home-net", "10.0.0.0/40"],
        ["--jobs", "0"],
        ["--timezone", "Mars/Olympus"],
        ["--allow", "absent"],
        ["--mapping", "absent"],
        ["--evidence", "flows.csv"],
    ],
)
def test_a_wrong_option_is_a_usage_error(cli, netflow, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    shutil.copy(netflow, "flows.csv")
    outcome = cli("scan", "flows.csv", *options)
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [netflow.read_bytes()]
