"""The search for fields, compiled and not, against lines whose fields are known."""

import csv
import io
import random

import numpy as np
import pytest

from flowguard.readers.exports.parsing import fields

KEYS = ["in", "ip", "srcip", "src"]
PLAIN, QUOTED = ["7", "New Zealand", "a=b", r"a b\=c", "é", ""], ["a, ip=1 b", r"\" in=2", "", "é"]


@pytest.fixture(params=[0, float("inf")], ids=["compiled", "plain"], autouse=True)
def worth_compiling(request, monkeypatch):
    monkeypatch.setattr(fields, "_WORTH_COMPILING", request.param)


def test_each_keys_first_value_is_found():
    chance, lines, expected = random.Random(0), [], []
    for _ in range(300):
        pairs, row = [], dict.fromkeys(KEYS)
        for key in chance.choices([*KEYS, "xsrc", "srcipx", "i"], k=6):
            quote = chance.choice(["", '"'])
            value = chance.choice(QUOTED if quote else PLAIN)
            pairs.append(f"{key}={quote}{value}{quote}")
            if row.get(key, "") is None:
                row[key] = value
        lines.append(chance.choice(" ,\t").join(pairs) + "\n")
        expected.append(row)
    assert fields.values_of_keys("".join(lines).encode(), KEYS).table.to_pylist() == expected


def by_place(block, count):
    columns, widths = np.array([[0, -1, 1], [1, 0, -1]]), np.array([3, 2])
    return fields.values_at_places(block, ["a", "b"], np.arange(count) % 2, columns, widths)


def test_values_are_found_where_a_csv_writer_put_them():
    chance, text = random.Random(0), io.StringIO()
    rows = [chance.choices(["1", "a,b", "", "é x"], k=chance.randint(3, 5)) for _ in range(200)]
    csv.writer(text, lineterminator="\n").writerows(rows)
    expected = [(row[1], row[0]) if at % 2 else (row[0], row[2]) for at, row in enumerate(rows)]
    found = by_place(text.getvalue().encode(), len(rows)).table.to_pylist()
    assert [(row["a"] or "", row["b"] or "") for row in found] == expected


def test_any_line_is_a_row_or_damaged():
    chance = random.Random(0)
    parts = ["in", "ip", "=", '"', "\\", ",", " ", "é"]
    block = "".join(
        "".join(chance.choices(parts, k=chance.randint(0, 12))) + "\n" for _ in range(3000)
    ).encode()
    for rows in (fields.values_of_keys(block, KEYS), by_place(block, 3000)):
        rows.table.validate(full=True)
        assert len(rows.table) + len(rows.damaged) == 3000
        assert not any("\n" in (cell or "") for column in rows.table.columns for cell in column.to_pylist())
