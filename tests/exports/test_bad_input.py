"""Damage is counted and located; what cannot be read gets one line that says what to do."""

import bz2
import gzip
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowguard.readers.exports.opening import MAX_COLUMNS
from flowguard.readers.exports.parsing import blocks
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from tests.exports import samples
from tests.exports.samples import ANSWER, CLIENT, DIALECTS, ZEEK, lines, one_way


def probes(count):
    return one_way(*((0, 0, f"{CLIENT}:{5000 + n}", ANSWER, 6, "S", 1, 60) for n in range(count)))


@pytest.mark.parametrize("piece_size", [100, 10**6])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (",60", ",sixty"),
        (",60", ""),
        (",60", ",60,61"),
        (CLIENT, "10.0.0.256"),
        (CLIENT, '"' + CLIENT),
        ("1710", "x"),
        (",80,", ",8o,"),
    ],
)
def test_a_damaged_row_is_skipped_and_located(convert, write, monkeypatch, piece_size, old, new):
    monkeypatch.setattr(blocks, "PIECE_SIZE", piece_size)
    monkeypatch.setattr(blocks, "BLOCK_PIECES", 2)
    text = probes(9).splitlines()
    text[6] = text[6].replace(old, new)
    text.insert(3, "")
    result = convert(write("\n".join(text)))
    assert result.status == 4
    assert result.pick("row", "src_port") == [(n + 1, 5000 + n) for n in range(9) if n != 5]
    assert "1 damaged row (line 8: " in result.stderr


@pytest.mark.parametrize(
    "damage", ['{"ts": 17', "[" * 100_000, "7", json.dumps(ZEEK | {"orig_pkts": "many"})]
)
def test_a_damaged_json_line_is_skipped_and_located(convert, write, damage):
    result = convert(write(lines(ZEEK) + "\n" + damage + "\n" + lines(ZEEK | {"id.orig_p": 50000})))
    assert (result.status, result.pick("row")) == (4, [(1,), (3,)])
    assert "line 3: " in result.stderr


def test_a_cut_json_array_keeps_its_whole_records(convert, write):
    result = convert(write(json.dumps([ZEEK, ZEEK], indent=1)[:-40]))
    assert (result.status, len(result.flows)) == (4, 1)
    assert "line 18: " in result.stderr


def test_keys_that_first_appear_late_are_read(convert, write, monkeypatch):
    monkeypatch.setattr("flowguard.readers.exports.parsing.json_records.SAMPLE", 1)
    monkeypatch.setattr(blocks, "PIECE_SIZE", 100)
    result = convert(write(lines(*[samples.EVE_ALERT] * 5, samples.EVE_FLOW)))
    assert result.pick("row", "start", "dst_flags") == [(6, samples.START, 27)]


def test_an_endless_line_is_one_damaged_row(convert, write, monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_SIZE", 1000)
    head, first, second = probes(2).splitlines()
    result = convert(write(f"{head}\n{first}\n{'x' * (3 * blocks.MAX_LINE)}\n{second}\n"))
    assert (result.status, result.pick("row")) == (4, [(1,), (3,)])


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (bytes.fromhex("8310002000000000e5712dcb") + bytes(60), "ra -r FILE"),
        (b"\xde\xad\xbe\xef" + bytes(60), "rwcut"),
        (
            "Date first seen          Duration Proto      Src IP Addr:Port   Packets\n",
            "nfdump -r FILE -o csv",
        ),
        ("   StartTime      Flgs  Proto   SrcAddr  Sport   Dir\n", "ra -r FILE"),
        ("172.16.0.8|172.16.0.10|164|67|17|DNS\n", "no header"),
        (
            "src_ip,dst_ip,Weight\n10.0.0.1,10.0.0.2,3\n",
            "missing columns: dst_port, protocol, packets, bytes",
        ),
        ("src_ip,dst_ip,Weight\n10.0.0.1,10.0.0.2,3\n", "found: src_ip, dst_ip, Weight"),
        (lines(samples.EVE_ALERT), "`- flow`"),
        (lines(ZEEK | {"query": "a.test"}), "together with its conn.log"),
        (samples.NFDUMP_HEADER + "No matching flows\n" + samples.NFDUMP_FOOTER, "no flow records"),
        (b"PK\x03\x04" + bytes(60), "zip archive is cut short"),
        (b"PAR1" + bytes(60), "damaged"),
        (random.Random(0).randbytes(5000), "not a packet capture or a flow export"),
        ("dport,proto,packets,bytes" + ",x" * 3000 + "\n", "at most 2,000"),
        ("", "empty"),
        ("\n \n", "empty"),
        ("[]", "no flow records"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_gets_one_line_and_no_output(convert, write, content, advice):
    result = convert(write(content))
    assert (result.status, result.flows) == (3, None)
    assert advice in result.stderr
    assert result.stderr.count("\n") == 1


def test_the_widest_table_can_hold_damage(convert, write):
    padding = "," * (MAX_COLUMNS - 4)
    result = convert(write(f"dport,proto,packets,bytes{padding}\n22,6,1,60{padding}\n22,6\n"))
    assert (result.status, result.pick("dst_port")) == (4, [(22,)])


def test_parquet_with_raw_bytes_for_addresses_gets_one_line(convert, tmp_path):
    columns = {
        "src": [b"\xff"],
        "dst": [b"\xfe"],
        "sport": [9],
        "dport": [22],
        "proto": [6],
        "packets": [1],
        "bytes": [60],
    }
    pq.write_table(pa.table(columns), tmp_path / "raw")
    result = convert(tmp_path / "raw")
    assert (result.status, result.stderr.count("\n")) == (3, 1)


def test_one_bad_input_stops_no_other(convert, write, tmp_path):
    result = convert(tmp_path / "absent", write("nonsense"), write(probes(2)))
    assert (result.status, len(result.flows), result.stderr.count("error: ")) == (4, 2, 2)


def test_a_quiet_interval_among_rotated_files_is_no_error(convert, write):
    assert convert(write(probes(0)), write(probes(2))).status == 0


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, bytes])
def test_compression_and_stdin_are_told_from_content(convert, write, compress):
    content = compress(probes(3).encode())
    expected = convert(write(probes(3))).meaning()
    assert convert(write(content, "misnamed.xz")).meaning() == expected
    assert convert("-", stdin=content).meaning() == expected


def test_a_cut_gzip_file_gives_its_start(convert, write):
    content = gzip.compress(probes(5000).encode())
    result = convert(write(content[: len(content) // 2]))
    assert result.status == 4
    assert 2000 < len(result.flows) < 3000
    assert set(result.pick("src_bytes")) == {(60,)}


def test_a_file_given_twice_is_read_once(convert, write):
    path = write(probes(1), "folder/a.csv")
    write("not a flow", "folder/.hidden")
    result = convert(path.parent, path)
    assert (result.status, result.pick("input", "src_packets")) == (0, [(str(path), 1)])


@pytest.mark.parametrize("name", DIALECTS)
def test_random_damage_never_crashes_or_invents_rows(write, name):
    chance = random.Random(name)
    for _ in range(12):
        content = bytearray(DIALECTS[name][0].encode())
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(content))
            content[at : at + chance.randint(0, 3)] = chance.choice(
                [b"", b'"', b"\n", b",", b"\xff", b"-", b"9" * 30, b"\r", b"e9"]
            )
        flows, (report,) = read_table([str(write(bytes(content)))], ReadOptions(keep_fields=True))
        flows.validate(full=True)
        assert len(flows) == report.flows <= report.records_used <= len(content.splitlines())
        assert report.error or len(flows)
