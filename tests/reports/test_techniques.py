"""An attack's ATT&CK technique depends on where it came from and how it was made, in every format."""

import re

import pytest

from flowguard.protocols.ip import ACK, FIN, PSH, SYN, UDP
from flowguard.reports.formats import FORMATS
from tests.reports import scored
from tests.reports.scored import UNANSWERED, flows, port_scan, together


def flood(**columns):
    return flows(200, "dos", "198.51.100.7", "10.0.0.9", 80, **columns)


def techniques(text):
    return set(re.findall(r"\bT1\d{3}(?:\.\d{3})?\b", text))


@pytest.mark.parametrize(
    ("attack", "technique"),
    [
        (port_scan(50), "T1046"),
        (port_scan(50, target="198.51.100.7"), "T1046"),
        (port_scan(50, source="198.51.100.7"), "T1595"),
        (flood(**UNANSWERED, src_flags=SYN, dst_flags=0), "T1499.001"),
        (flood(**scored.PROBE, src_flags=SYN | ACK), "T1499.001"),
        (flood(**UNANSWERED), "T1499.001"),
        (flood(**UNANSWERED, src_flags=ACK, dst_flags=0), "T1498"),
        (flood(**UNANSWERED, protocol=UDP), "T1498"),
        (flood(src_flags=SYN | ACK | PSH | FIN), "T1498"),
    ],
)
def test_every_format_names_the_same_technique(attack, technique):
    result = scored.result_of(
        together(attack, flows(3, "benign", "10.0.0.2", "10.0.0.3", 443)), keep_all=True
    )
    for name in set(FORMATS) - {"stix"}:  # which holds only indicators
        with_parent = {technique, technique[:5]} if name in ("ecs", "ocsf") else {technique}
        assert techniques(scored.rendered(result, name, incidents=True)) == with_parent
        if name not in ("csv", "jsonl"):  # their flow records have no technique
            assert techniques(scored.rendered(result, name)) == with_parent


def test_a_scan_is_from_outside_by_the_home_network(cli, examples):
    outcome = cli("scan", examples / "office-netflow.csv", "--home-net", "192.168.1.0/26", "--format", "ecs")
    threats = [event["threat"] for event in outcome.records() if event["labels"]["verdict"] == "scan"]
    assert {(one["technique"]["id"][0], one["tactic"]["id"][0]) for one in threats} == {("T1595", "TA0043")}


def test_a_syn_flood_in_an_export_is_os_exhaustion(cli, tmp_path):
    rows = (
        f"2025-03-04T09:00:{at / 100:06.3f}Z,{11 + at % 80}.{at % 251}.7.7,{2000 + at},10.0.0.9,80,tcp,1,44\n"
        for at in range(3000)
    )
    (tmp_path / "flood.csv").write_text(
        "start,src_ip,src_port,dst_ip,dst_port,protocol,packets,bytes\n" + "".join(rows)
    )
    (incident,) = cli("scan", tmp_path / "flood.csv", "--incidents").records()
    assert (incident["verdict"], incident["technique"]) == ("dos", "T1499.001")
