"""Real exports by the tools themselves."""

import csv

import pytest

from flowguard.readers.capture.reader import is_capture
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from tests.exports.samples import COUNTS, ENDS

REFUSED = {
    "argus/ra-default-columns.txt": "ra -r",
    "nfdump/default-text.txt": "nfdump -r",
    "nfdump/legacy-48col-no-matching-flows.csv": "no flow records",
    "nprobe/headerless.flows": "nprobe -P",
}
SAME_CAPTURE = [
    "same-capture/wikipedia.argus-3.0.8.csv",
    "same-capture/wikipedia.nfdump-1.7.1.csv",
    "same-capture/wikipedia.nfdump-1.7.5.csv",
    "same-capture/wikipedia.nfstream-6.6.0-ip-bytes.csv",
    "same-capture/wikipedia.suricata-7.0.10-flow.json",
    "nfstream/default.csv",
]


def report_of(path):
    flows, (report,) = read_table([str(path)], ReadOptions())
    assert report.flows == len(flows)
    return report


def listed(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def test_every_dialect_has_its_listed_row_count(shared_data):
    checked = 0
    for entry in listed(shared_data / "formats" / "index.csv"):
        path = shared_data / "formats" / entry["file"]
        if entry["file"].startswith("schemas") or ".pcap" in path.name or is_capture(path.read_bytes()):
            continue
        if path.name == "nfcapd.binary":  # needs nfdump: see tests/datagrams
            continue
        report, checked = report_of(path), checked + 1
        if entry["file"] in REFUSED:
            assert REFUSED[entry["file"]] in report.error
        else:
            assert (report.error, report.records_read) == (None, int(entry["records"])), path
            assert report.partial == ("truncated" in path.name)
    assert checked > 40


def test_benchmark_heads_give_a_flow_for_each_row(shared_data):
    reports = [report_of(path) for path in (shared_data / "benchmarks" / "heads").iterdir()]
    assert {(report.records_read, report.flows) for report in reports} == {(200, 200)}


def test_every_labelled_log_is_read_without_damage(shared_data):
    logs = [
        entry["file"] for entry in listed(shared_data / "traffic" / "labels.csv") if entry["format"] != "pcap"
    ]
    reports = [report_of(shared_data / "traffic" / name) for name in logs]
    assert len(reports) > 50
    assert [report.path for report in reports if report.error or report.partial or not report.flows] == []


@pytest.mark.parametrize("export", SAME_CAPTURE)
def test_exports_of_a_capture_give_its_conversations(convert, shared_data, export):
    capture = convert(shared_data / "formats" / "pcap" / "wikipedia.pcap")
    result = convert(shared_data / "formats" / export)
    key = (*ENDS, "protocol", "src_packets", "dst_packets")
    assert sorted(result.pick(*key)) == sorted(capture.pick(*key))
    assert (49996, 6, 1491, 4, 949) in result.pick("src_port", *COUNTS)


def test_a_real_routers_replies_find_their_clients(convert, shared_data):
    """66 of its 250 records are addressed to its public side. Three have no request that began with them."""
    result = convert(shared_data / "formats" / "goflow2" / "ipfix.ndjson")
    assert len(result.flows) == 130
    assert sum("71.212.173.249" in ends for ends in result.pick("src_ip", "dst_ip")) == 3
    assert sum(map(sum, result.pick("src_bytes", "dst_bytes"))) == 39_573_714
