"""Public samples, beside what tshark and nfdump read in them; and seeded damage."""

import random
import shutil
import subprocess

import pytest

from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from tests.datagrams import fuzzing


def total(flows, what):
    return sum(flow[f"src_{what}"] + flow[f"dst_{what}"] for flow in flows)


@pytest.mark.parametrize(
    ("name", "kind", "records"),
    [
        ("cases/akvorado-nfv5.pcap", "netflow-v5", 29),
        ("cases/akvorado-v9.pcap", "netflow-v9", 21),
        ("cases/akvorado-sflow.pcap", "sflow", 5),
        ("cases/netflow-v5-datagrams.pcap.gz", "netflow-v5", 400),
        ("cases/ipfix.dat", "ipfix", 12),
    ],
)
def test_every_record_is_used(name, kind, records, shared_data):
    _, (report,) = read_table([str(shared_data / name)], ReadOptions())
    assert (report.format, report.records_used, report.skipped, report.partial) == (kind, records, {}, False)


@pytest.mark.parametrize("name", ["netflow-v5-datagrams.pcap.gz", "captures.zip"])
def test_the_scan_is_found(name, shared_data, cli):
    document = cli("scan", shared_data / "cases" / name, "--format", "json").json()
    assert [(one["verdict"], one["flows"]) for one in document["incidents"]] == [("scan", 200)]


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
@pytest.mark.parametrize("name", ["akvorado-nfv5.pcap", "akvorado-v9.pcap", "ipfix.dat"])
def test_against_tshark(name, shared_data, convert):
    path = shared_data / "cases" / name
    fields = [
        part for field in ("packets", "octets", "srcaddr", "dstaddr") for part in ("-e", f"cflow.{field}")
    ]
    command = ["tshark", "-2", "-r", path, "-d", "udp.port==1-65535,cflow", "-T", "fields", *fields]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    columns = zip(*(line.split("\t") for line in lines), strict=True)
    packets, octets, sources, targets = (",".join(filter(None, cells)).split(",") for cells in columns)
    result = convert(path)
    assert total(result.flows, "packets") == sum(map(int, packets))
    assert total(result.flows, "bytes") == sum(map(int, octets))
    pairs = zip(sources, targets, strict=True)
    assert set(map(frozenset, result.pick("src_ip", "dst_ip"))) == set(map(frozenset, pairs))


@pytest.mark.skipif(not shutil.which("nfdump"), reason="nfdump is not installed")
def test_against_nfdump_s_own_export(shared_data, convert, write):
    path = shared_data / "formats" / "nfdump" / "nfcapd.binary"
    exported = subprocess.run(["nfdump", "-r", path, "-o", "json"], check=True, capture_output=True).stdout
    assert convert(path).meaning() == convert(write(exported)).meaning()


def test_mutated_messages(tmp_path):
    chance, seeds = random.Random(0), fuzzing.built_seeds()
    assert sum(fuzzing.check(fuzzing.next_case(seeds, chance), tmp_path) for _ in range(25)) > 200
