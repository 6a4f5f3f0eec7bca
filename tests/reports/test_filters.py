"""Whichever flows are flagged, tshark selects an incident's packets and no unrelated flow's."""

import random
import shutil
import subprocess

import numpy as np
import pytest

from examples.packets import ethernet, icmp, tcp, udp, write_pcap
from flowguard import addresses
from flowguard.protocols.ip import ACK, RST, SYN
from flowguard.readers.capture.evidence import write_evidence
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.readers.sources import open_sources
from tests.reports.scored import NOON, flows, hosts, incidents_of, port_scan, together

SERVER = "10.0.0.9"


def traffic():
    """Each attack's packets by its source, and under None the other flows', as (time, packet) lists."""
    draw = random.Random(3)
    parts = {"10.0.0.5": [], "2001:db8::7": [], "10.0.0.21": [], "flood": [], None: []}

    def exchange(part, time, client, server, reply=SYN | ACK):
        parts[part] += [(time, tcp(client, server, SYN)), (time + 0.001, tcp(server, client, reply))]

    for port in range(1, 200):
        exchange(
            "10.0.0.5" if port % 17 else None, port / 100, ("10.0.0.5", 40000), (SERVER, port), RST | ACK
        )
    for attempt in range(40):
        exchange(
            "2001:db8::7" if attempt % 9 != 4 else None,
            attempt,
            ("2001:db8::7", 50000 + attempt),
            ("fd00::9", 22),
        )
    for number in range(500):
        source = f"{draw.randrange(11, 100)}.{number // 250}.{number % 250}.1"
        exchange("flood", 10 + number / 100, (source, 33333), (SERVER, 8080))
    for visitor in range(5):
        exchange(None, 11 + visitor / 2, (f"10.0.1.{visitor}", 45000), (SERVER, 8080))
    for second in range(5):
        parts["10.0.0.21"] += [(20 + second, icmp("10.0.0.21", "198.51.100.3", 8))]
        parts[None] += [(20.5 + second, udp(("10.0.0.21", 40000), ("198.51.100.3", 53)))]
    return parts


def times(capture, *options):
    command = ["tshark", "-n", "-r", capture, "-T", "fields", "-e", "frame.time_epoch", *options]
    return [round(float(line) - NOON, 4) for line in subprocess.check_output(command, text=True).split()]


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
def test_filter_evidence_and_incident_hold_the_same_packets(tmp_path):
    parts = traffic()
    frames = sorted((NOON + time, ethernet(packet)) for part in parts.values() for time, packet in part)
    capture = write_pcap(tmp_path / "traffic.pcap", frames)
    table = read_table([str(capture)], ReadOptions())[0].sort_by("start")
    source = np.array(addresses.to_text(table["src_ip"]).to_pylist())
    src_port, dst_port, protocol = (table[name].to_numpy() for name in ("src_port", "dst_port", "protocol"))
    attacks = {
        "scan": (source == "10.0.0.5") & (dst_port % 17 != 0),
        "bruteforce": (source == "2001:db8::7") & ((src_port - 50000) % 9 != 4),
        "tunnel": protocol == 1,
        "dos": src_port == 33333,
    }
    verdicts = np.select(list(attacks.values()), list(attacks), "benign")
    incidents = incidents_of(
        table.append_column("verdict", [verdicts]).append_column("score", [np.ones(len(table))])
    )
    with open_sources([str(capture)]) as sources:
        write_evidence(sources, {incident.id: incident.selection for incident in incidents}, tmp_path)

    assert len(incidents) == len(attacks)
    for incident in incidents:
        expected = sorted(round(time, 4) for time, _ in parts.get(incident.sources[0], parts["flood"]))
        assert incident.filter_exact
        assert times(capture, "-Y", incident.filter) == expected, incident.summary
        assert times(tmp_path / f"{incident.id}.pcapng") == expected, incident.summary


def test_a_few_flagged_flows_among_many_like_them_are_listed():
    verdicts = ["web" if number in (3, 2500) else "benign" for number in range(3000)]
    (incident,) = incidents_of(flows(3000, verdicts, "10.0.0.5", SERVER, 80))
    assert incident.filter_exact and not incident.selection.without
    assert [one.client_ports for one in incident.selection.only] == [((32771, 32771),), ((35268, 35268),)]


def test_a_filter_that_cannot_leave_out_every_unrelated_flow_says_so():
    flood = flows(3000, "dos", hosts("11.0.0.0", 3000), SERVER, 80, every=0.1)
    (incident,) = incidents_of(together(flood, flows(300, "benign", hosts("12.0.0.0", 300), SERVER, 80)))
    assert incident.filter_exact is False
    assert len(incident.filter) < 500


def test_an_export_gets_a_filter_but_no_claim_about_packets():
    (incident,) = incidents_of(port_scan(row=1))
    assert "10.0.0.5" in incident.filter and incident.filter_exact is None
