"""The table that `convert` saves reads back whole."""

import csv
import errno
import ipaddress
import json
import random

import pyarrow as pa
import pytest

from flowguard import addresses
from flowguard.errors import OutputError
from flowguard.flows import flow_table
from flowguard.readers.flow_file import save_flows
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.runtime.files import atomic_output
from tests.exports.samples import DIALECTS

AWKWARD = [
    "=1+1",
    "+a",
    "-",
    "@x",
    "\tb",
    'a"b,c',
    "line\nbreak\r",
    "",
    None,
    "null",
    "100%",
    "%41",
    " a ",
    "é\x1b[2J",
]

# As version 1 writes it. Every later release must read this.
VERSION_1 = """\
"input","row","start","duration","src_ip","src_port","dst_ip","dst_port","protocol","src_packets","src_bytes",\
"dst_packets","dst_bytes","src_flags","dst_flags","src_gap_max","dns_queries","hostname","flow_table_version"
"a.pcap",,"2024-03-15T09:00:01.000001Z",0.25,"fd00::1",53,"fd00::2",5000,17,1,80,0,0,0,,0.5,1,"%3Dx",1
"""


def read(*paths):
    flows, reports = read_table([str(path) for path in paths], ReadOptions())
    assert not any(report.error or report.partial for report in reports)
    return flows.drop_columns(["input", "row"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_every_kind_of_input_reads_back_equal(cli, write, examples, tmp_path, suffix):
    inputs = [examples / "office.pcap", *(write(text) for text, _ in DIALECTS.values())]
    saved = tmp_path / f"flows.{suffix}"
    assert cli("convert", *inputs, "-o", saved).status == 0
    original = read(*inputs).drop_columns(["application", "hostname"])  # convert also asks nfstream for names
    assert read(saved).select(original.column_names).to_pylist() == original.to_pylist()


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_any_text_reads_back_whole(tmp_path, kind):
    count = len(AWKWARD)
    flows = flow_table(
        {"input": [0] * count, "src_bytes": [1] * count, "hostname": AWKWARD, "field.note": AWKWARD}
    )
    with (tmp_path / "saved").open("wb") as stream:
        save_flows([flows], ["=evil.pcap"], [flows.schema], stream, kind)
    back = read(tmp_path / "saved")
    assert back["hostname"].to_pylist() == back["field.note"].to_pylist() == AWKWARD
    if kind == "csv":
        lines = (tmp_path / "saved").read_text().splitlines()
        assert len(lines) == count + 1
        assert not any(cell.startswith(tuple("=+-@\t\r")) for row in csv.reader(lines) for cell in row)


@pytest.mark.parametrize(("name", "suffix"), [("office.pcap", "csv"), ("office-netflow.csv", "parquet")])
def test_the_saved_table_scans_to_the_same_verdicts(cli, examples, tmp_path, name, suffix):
    def verdicts(path):
        keys = ("start", "src_ip", "src_port", "dst_ip", "dst_port", "verdict", "score")
        return sorted(tuple(str(flow[key]) for key in keys) for flow in cli("scan", path, "--all").records())

    saved = tmp_path / f"flows.{suffix}"
    cli("convert", examples / name, "-o", saved)
    original = verdicts(examples / name)
    assert len(original) > 100
    assert verdicts(saved) == original


def test_version_1_opens_as_it_was_saved(convert, write):
    result = convert(write(VERSION_1))
    assert result.pick(
        "row", "src_ip", "src_port", "dst_flags", "src_gap_max", "dns_queries", "hostname"
    ) == [(1, "fd00::1", 53, None, 0.5, 1, "=x")]
    assert result.flows[0]["start"].isoformat() == "2024-03-15T09:00:01.000001+00:00"


def test_a_later_version_is_refused(convert, write):
    result = convert(write(VERSION_1.replace('x",1', 'x",3')))
    assert result.status == 3
    assert "newer flowguard" in result.stderr


def test_convert_refuses_a_wrong_output(cli, write, tmp_path):
    source = write(DIALECTS["nfdump"][0], "flows.csv")
    assert cli("convert", source, "-o", source).status == 2
    assert cli("convert", source, "-o", tmp_path / "flows.xlsx").status == 2
    assert cli("convert", source, "-o", tmp_path / "absent" / "flows.csv").status == 3
    assert [path.read_text() for path in tmp_path.iterdir()] == [DIALECTS["nfdump"][0]]


def test_a_failed_write_keeps_the_old_file(write, tmp_path):
    path = write("old")
    with pytest.raises(OutputError, match="No space left"), atomic_output(path) as stream:
        stream.write(b"new")
        raise OSError(errno.ENOSPC, "full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_addresses_agree_with_the_standard_library():
    chance = random.Random(1)
    known = [ipaddress.IPv4Address(chance.getrandbits(32)) for _ in range(200)]
    known += [
        ipaddress.IPv6Address(chance.getrandbits(128) & -chance.getrandbits(128) | 1 << 127)
        for _ in range(200)
    ]
    wrong = [
        None,
        "",
        "1.2.3",
        "1.2.3.4.5",
        "1.2.3.256",
        "1.2.3.-4",
        "1..3.4",
        "a.b.c.d",
        ":::",
        "1.2.3.99999999999",
    ]
    parsed = addresses.from_text(pa.array([*wrong, *map(str, known)]))
    assert addresses.to_text(parsed).to_pylist() == [None] * len(wrong) + [str(address) for address in known]
    assert [
        raw[-len(address.packed) :]
        for raw, address in zip(parsed.drop_null().to_pylist(), known, strict=True)
    ] == [address.packed for address in known]


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("a;=1+1", "a;%3D1+1"),
        ('a; "@b', 'a; ""%40b'),
        ('"=1', '""%3D1'),
        ("a\u202eb\x85é%41", "a%E2%80%AEb%C2%85é%2541"),
    ],
)
def test_csv_guards_text_and_gives_it_back(cli, convert, write, tmp_path, name, saved):
    record = {"dst_port": 80, "protocol": 6, "packets": 1, "bytes": 60, "application": name}
    table = tmp_path / "table.csv"
    cli("convert", write(json.dumps(record)), "-o", table)
    assert f'"{saved}"' in table.read_text()
    assert convert(table).pick("application") == [(name,)]


@pytest.mark.parametrize("impossible", [-1.0, float("nan"), float("inf"), 1e35])
def test_an_impossible_measure_in_an_edited_table_is_missing(tmp_path, impossible):
    measures = pa.array([2.5, impossible, None], pa.float32())
    flows = flow_table({"input": [0] * 3, "src_bytes": [1] * 3, "src_size_std": measures})
    with (tmp_path / "saved").open("wb") as stream:
        save_flows([flows], ["made"], [], stream, "parquet")
    assert [value for value in read(tmp_path / "saved")["src_size_std"].to_pylist() if value is not None] == [
        2.5
    ]
