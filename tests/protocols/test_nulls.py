import numpy as np
import pyarrow as pa
import pytest

from flowguard.protocols.nulls import Part, from_parts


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
