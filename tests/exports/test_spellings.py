"""A table as people and spreadsheets save it reads like a clean one, or says why it cannot."""

import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.exports.samples import START

HEADER = [
    "Start",
    "Source IP",
    "sport",
    "dst_ip",
    "Dest Port",
    "Protocol",
    "Duration",
    "Packets",
    "Bytes",
    "Note",
]
ROWS = [
    [
        "2024-03-15 09:00:01",
        "10.0.0.5",
        "51000",
        "192.0.2.7",
        "443",
        "TCP",
        "1234.5",
        "1200",
        "1840000",
        "a, b",
    ],
    ["2024-03-15 13:10:00", "10.0.0.6", "53211", "10.0.0.1", "53", "UDP", "0.002", "1", "64", "café"],
]


def table(rows=ROWS, header=HEADER, changes=(), **style):
    text = io.StringIO()
    rows = [[dict(changes).get(cell, cell) for cell in row] for row in rows]
    csv.writer(text, **{"lineterminator": "\n"} | style).writerows([header, *rows])
    return text.getvalue()


def times(first, second):
    return table(changes={ROWS[0][0]: first, ROWS[1][0]: second})


SAME = {
    "tabs": table(delimiter="\t"),
    "CRLF and a BOM": table(lineterminator="\r\n").encode("utf-8-sig"),
    "CR": table(lineterminator="\r"),
    "UTF-16": table(delimiter="\t").encode("utf-16"),
    "Latin-1": table().encode("latin-1"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "upper case": table().upper(),
    "spaces after commas": table(changes={"a, b": "ab"}).replace(",", ", "),
    "a title, blank rows and a total": "Flows by source, port and bytes\n\n"
    + table([[], ROWS[0], [""] * 10, ROWS[1], ["Total"] + [""] * 6 + ["1201", "1840064", ""]]),
    "only a total": table([*ROWS, ["Total", "", "104211", "", "496", "", "1234.502", "1201", "1840064", ""]]),
    "a repeated header": table([ROWS[0], HEADER, ROWS[1]]),
    "a trailing separator": table([[*row, ""] for row in ROWS]),
    "a last cell left off": table([ROWS[0], ROWS[1][:-1]]),
    "a line break in a cell": table(changes={"a, b": "a\nb"}),
    "markdown": "".join(f"| {' | '.join(row)} |\n" for row in [HEADER, ["---"] * 10, *ROWS]),
    "thousands commas": table(changes={"1234.5": "1,234.5", "1200": "1,200", "1840000": "1,840,000"}),
    "thousands spaces": table(changes={"1234.5": "1 234.5", "1200": "1\xa0200", "1840000": "1 840 000"}),
    "decimal commas": table(delimiter=";", changes={"1234.5": "1.234,5", "0.002": "0,002", "1200": "1.200"}),
    "whole numbers with a point": table(changes={"443": "443.0", "1200": "1200.0", "1840000": "1.84E6"}),
    "a duration as a clock": table(changes={"1234.5": "00:20:34.500"}),
    "day first": times("15/03/2024 09:00:01", "15/03/2024 13:10"),
    "month first, 12 hours": times("3/15/24 9:00:01 AM", "3/15/24 1:10:00 PM"),
    "month names": times("15 Mar 2024 09:00:01", "March 15, 2024 13:10:00"),
    "zones": times("2024-03-15T10:00:01+01:00", "2024-03-15 13:10:00 UTC"),
    "with and without a zone": times("2024-03-15T04:00:01-0500", "2024-03-15 13:10:00"),
    "seconds and milliseconds": times("1710493201", "1710508200000"),
    "spreadsheet days": times("45366.3750115741", "45366.5486111111"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_respelled_table_reads_the_same(convert, write, name):
    result = convert(write(SAME[name]))
    assert (result.status, result.stderr.count("\n")) == (0, 1), result.stderr
    assert result.pick(
        "row", "start", "duration", "src_ip", "dst_port", "protocol", "src_packets", "src_bytes"
    ) == [
        (1, START, 1234.5, "10.0.0.5", 443, 6, 1200, 1840000),
        (2, START.replace(hour=13, minute=10, second=0), 0.002, "10.0.0.6", 53, 17, 1, 64),
    ]


def test_columns_aligned_with_spaces(convert, write):
    result = convert(
        write("src       dst       dport proto packets bytes\n10.0.0.5  10.0.0.6  22    tcp   1       60\n")
    )
    assert result.pick("dst_ip", "dst_port", "src_bytes") == [("10.0.0.6", 22, 60)]


def test_typed_parquet_reads_the_same(convert, write, tmp_path):
    columns = dict(zip(HEADER, map(pa.array, zip(*ROWS, strict=True)), strict=True))
    columns["Start"] = columns["Start"].cast(pa.timestamp("ns"))
    columns["Protocol"] = columns["Protocol"].dictionary_encode()
    columns["Duration"] = pa.array([1234_500, 2], pa.duration("ms"))
    columns["Bytes"] = columns["Bytes"].cast(pa.float64())
    pq.write_table(pa.table(columns), tmp_path / "typed")
    assert convert(tmp_path / "typed").meaning() == convert(write(table())).meaning()


def test_an_ambiguous_date_is_refused_until_its_order_is_given(convert, write):
    ambiguous = write(times("01/02/2024 09:00", "01/02/2024 10:00"))
    result = convert(ambiguous)
    assert result.status == 3
    assert "01/02/2024" in result.stderr
    assert "date_order" in result.stderr
    for order, month in (("day-first", 2), ("month-first", 1)):
        result = convert(ambiguous, "--mapping", write(f'date_order = "{order}"'))
        assert [start.month for (start,) in result.pick("start")] == [month, month]


def test_times_rounded_by_a_spreadsheet_are_refused(convert, write):
    result = convert(write(times("1.71049E+12", "1.71051E+12")))
    assert result.status == 3
    assert "rounded" in result.stderr


@pytest.mark.parametrize("written", [("09:00:01", "09:00:31"), ("40000.000001", "40030.000001")])
def test_times_without_a_date_keep_their_gaps(convert, write, written):
    (first,), (second,) = convert(write(times(*written))).pick("start")
    assert (first.year, (second - first).total_seconds()) == (1970, 30)
