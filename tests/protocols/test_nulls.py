import numpy as np
import pyarrow as pa
import pytest

from flowguard.protocols.nulls import Part, at_rows, from_parts, rearranged


@pytest.mark.parametrize("kind", [pa.uint16(), pa.float32(), pa.bool_(), pa.string()])
@pytest.mark.parametrize("count", [1, 3])
def test_a_row_takes_the_first_value_that_a_part_gives_it(kind, count):
    random, parts, expected = np.random.default_rng(count), [], [None] * 100
    for _ in range(count):
        rows = np.flatnonzero(random.random(100) < 0.5)
        size = len(rows) + 3
        values = pa.array(random.integers(4, size=size), mask=random.random(size) < 0.3).cast(kind)[3:]
        parts.append(Part(rows, values))
        for row, value in zip(rows, values.to_pylist(), strict=True):
            expected[row] = value if expected[row] is None else expected[row]
    column = from_parts(parts, 100)
    assert (column.type, column.to_pylist()) == (kind, expected)


KINDS = [pa.uint16(), pa.float32(), pa.bool_(), pa.string(), pa.binary()]


def column_with_nulls(random, kind, null_share):
    values = pa.array(random.integers(1000, size=303), mask=random.random(303) < null_share)
    return (values.cast(pa.string()) if kind == pa.binary() else values).cast(kind)[3:]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("null_share", [0, 0.5, 0.9, 1])
@pytest.mark.parametrize("taken", [0, 1, 200, 300])
def test_a_rearranged_column_is_what_arrow_would_take(kind, null_share, taken):
    random = np.random.default_rng(taken)
    values = column_with_nulls(random, kind, null_share)
    order, places = random.permutation(300)[:taken], np.full(300, -1)
    places[order] = np.arange(taken)
    column = rearranged(pa.chunked_array([values[:7], values[7:7], values[7:]]), pa.array(order), places)
    column.validate(full=True)
    assert (column.type, column.to_pylist()) == (kind, values.take(order).to_pylist())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unknown_share", [0, 0.9, 1])
def test_the_row_minus_one_is_null(kind, unknown_share):
    random = np.random.default_rng(0)
    values = column_with_nulls(random, kind, 0.3)
    rows = np.where(random.random(500) < unknown_share, -1, random.integers(300, size=500))
    column = at_rows(values, rows)
    column.validate(full=True)
    assert (column.type, column.to_pylist()) == (kind, [[*values.to_pylist(), None][row] for row in rows])
