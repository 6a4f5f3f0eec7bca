"""Work that a library does one value at a time, done once for each distinct value in a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa


def map_distinct(
    function: Callable[..., Any],
    columns: Sequence[pa.Array],
    kind: pa.DataType,
    keys: Sequence[pa.Array] = (),
) -> pa.Array:
    """`function` of each row's values. Rows that are alike in `keys`, or else in all, share one call."""
    groups = np.zeros(len(columns[0]), np.int64)
    for key in keys or columns:
        encoded = key.dictionary_encode(null_encoding="encode")
        pairs = groups * len(encoded.dictionary) + encoded.indices.to_numpy()
        groups = pa.array(pairs).dictionary_encode().indices.to_numpy().astype(np.int64)
    examples = np.zeros(groups.max(initial=-1) + 1, np.int64)
    examples[groups] = np.arange(len(groups))
    values = (column.take(examples).to_pylist() for column in columns)
    return pa.array(list(map(function, *values)), kind).take(groups)
