"""Inputs that are easy to misread. The public folder's cases/index.csv gives each one's source and answer.

The captures of tunnels and mirrors among them are in tests/capture.
"""

from collections import Counter
from datetime import UTC, datetime

import pytest

import flowguard
from flowguard.pipeline.coverage import NO_COUNTS, NO_TIMES, SAMPLED
from flowguard.pipeline.notices import NO_PAYLOAD
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from tests.exports.samples import COUNTS, ENDS

OFFICE = "nfdump-control.csv.gz"
# Each has the traffic of its control, so any model must judge both alike.
CONTROLS = {
    "splunk-cim.csv.gz": "splunk-cim-control.csv.gz",
    "goflow2-v5-ping-sweep.json.gz": "goflow2-v9-ping-sweep-control.json.gz",
    "eve-dns-v3.json.gz": "eve-dns-v2-control.json.gz",
    "cicflowmeter-python-0.2.csv.gz": "cicflowmeter-python-0.4-control.csv.gz",
    "nfdump-two-exporters.csv.gz": OFFICE,
}
WITH_THE_OFFICES_COUNTS = [
    "splunk-cim.csv.gz",
    "nfdump-two-exporters.csv.gz",
    "security-onion.json.gz",
    "packetbeat-default-period.json.gz",
    "paloalto-export.csv.gz",
    "pmacct.csv.gz",
    "corelight-mixed-stream.json.gz",
]


@pytest.fixture
def cases(shared_data):
    return shared_data / "cases"


def flagged(result):
    return Counter(zip(result.flows["verdict"], result.flows["src_ip"], strict=True))


@pytest.mark.parametrize(
    "name", [*WITH_THE_OFFICES_COUNTS, "cicflowmeter-python-0.2.csv.gz", "nfdump-asa-nsel.csv.gz"]
)
def test_the_offices_attacks_are_found_in_every_spelling(cases, name):
    result = flowguard.scan(cases / name)
    assert result.findings.flows == 420 and set(result.limits) <= {NO_PAYLOAD}
    assert flagged(result) == {("scan", "192.168.1.66"): 200, ("bruteforce", "203.0.113.50"): 64}
    assert not any("no request seen" in one.summary for one in result.incidents)


@pytest.mark.parametrize("name", ["aws-cloudwatch-export.log.gz", "gcp-vpc.json.gz"])
def test_the_offices_attacks_are_found_in_a_clouds_log(cases, name):
    result = flowguard.scan(cases / name)
    assert result.findings.flows == 420
    assert flagged(result) == {("scan", "192.168.1.66"): 200, ("bruteforce", "203.0.113.50"): 64}


@pytest.mark.parametrize("name", ["paloalto-syslog.log", "elasticdump.json", "splunk-export.json"])
def test_a_short_log_gives_the_offices_first_flows(convert, cases, name):
    control = convert(cases / "controls" / OFFICE)
    assert convert(cases / name).pick(*ENDS, *COUNTS) == control.pick(*ENDS, *COUNTS)[:4]


@pytest.mark.parametrize(
    ("name", "records", "flows"),
    [
        ("aws-cloudwatch-cli.json", 4, 2),
        ("azure-nsg.json", 4, 4),
        ("hubble.json", 4, 2),
        ("sekoia-pf.log", 1, 1),
    ],
)
def test_every_record_is_used(cases, name, records, flows):
    _, (report,) = read_table([str(cases / name)], ReadOptions())
    assert (report.records_used, report.skipped, report.flows) == (records, {}, flows)


def test_a_packet_list_is_refused_with_advice(convert, cases):
    result = convert(cases / "wireshark.csv")
    assert result.status == 3 and "give the capture" in result.stderr


@pytest.mark.parametrize("name", WITH_THE_OFFICES_COUNTS)
def test_respelled_exports_give_the_same_flows(convert, cases, name):
    control, result = convert(cases / "controls" / OFFICE), convert(cases / name)
    assert sorted(result.pick(*ENDS, *COUNTS)) == sorted(control.pick(*ENDS, *COUNTS))
    assert all(flow["start"] for flow in result.flows)


@pytest.mark.parametrize(("name", "control"), CONTROLS.items())
def test_a_case_is_judged_as_its_control_is(cases, name, control):
    expected = flagged(flowguard.scan(cases / "controls" / control))
    assert expected
    # EVE's control states no record types, which are an input, so a close call may turn.
    close = pytest.approx(expected, rel=0.01 if name.startswith("eve") else 0)
    assert flagged(flowguard.scan(cases / name)) == close


@pytest.mark.parametrize("name", ["cicflowmeter-python-0.2.csv.gz", "security-onion.json.gz"])
def test_durations_are_in_seconds(convert, cases, name):
    assert convert(cases / name).flows[1]["duration"] == pytest.approx(29.224, abs=0.001)


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("aws-pkt-addr.log", "src_ip", {"192.168.1.22"}),
        ("zeek-broadcast-flipped.json", "src_ip", {"192.168.1.105"}),
        ("goflow2-sflow.json", "src_bytes", {1500}),
        ("sekoia-forti.log", "src_bytes", {2000}),
        ("sekoia-forti.log", "dst_bytes", {1000}),
        ("sekoia-pf.log", "src_flags", {2}),
        ("sekoia-pf.log", "dst_port", {10050}),
        ("sekoia-v9.json", "duration", {0.1}),
        ("paloalto-export.csv.gz", "src_flags", {None}),
    ],
)
def test_a_column_has_its_tools_meaning(convert, cases, name, column, values):
    assert {flow[column] for flow in convert(cases / name).flows} == values


@pytest.mark.parametrize(
    ("name", "flows"),
    [
        ("sekoia-pan.json", 1),
        ("sekoia-aws5.log", 1),
        ("sekoia-gcp.json", 1),
        ("eve-windows-zone.json", 4),
        ("nfdump-nat.csv.gz", 156),
    ],
)
def test_every_flow_is_read_with_its_time(convert, cases, name, flows):
    result = convert(cases / name)
    assert (result.status, len(result.flows)) == (0, flows)
    assert all(flow["start"] > datetime(2000, 1, 1, tzinfo=UTC) for flow in result.flows)


@pytest.mark.parametrize(
    ("name", "limit"),
    [("nfdump-sampled.csv.gz", SAMPLED), ("nfdump-1970.csv.gz", NO_TIMES), ("hubble.json", NO_COUNTS)],
)
def test_the_headline_says_what_is_lacking(cases, name, limit):
    assert flowguard.scan(cases / name).headline.partition("the result is limited: ")[2].count(limit) == 1


@pytest.mark.parametrize(("name", "flows"), [("dnsbl-mail-server.pcap.gz", 480), ("icmp6-error-1280.csv", 1)])
def test_a_look_alike_of_a_tunnel_is_benign(cases, name, flows):
    result = flowguard.scan(cases / name)
    assert (result.findings.flows, flagged(result)) == (flows, {})


def test_a_scan_from_outside_is_reconnaissance(cases):
    (incident,) = flowguard.scan(cases / "external-scan.pcap").incidents
    assert incident.technique.id == "T1595"
