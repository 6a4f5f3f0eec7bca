"""Lines of text assembled from columns, a whole batch in one call.

A line is a list of pieces. A piece is a constant string, or a string column with one value per line.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Values: TypeAlias = pa.Array | pa.ChunkedArray
Piece: TypeAlias = str | Values


def concatenated(pieces: Sequence[Piece]) -> Values:
    """The pieces end to end; null where any is null. At least one must be a column."""
    # The cost is per piece, so constants are merged first. In a flood, most columns are constants too.
    folded = [
        piece if isinstance(piece, str) or not _uniform(piece) else piece[0].as_py() for piece in pieces
    ]
    merged: list[Piece] = []
    for constant, run in groupby(folded, lambda piece: isinstance(piece, str)):
        alike = list(run)
        merged += ["".join(alike)] if constant else alike
    if len(merged) == 1 and isinstance(merged[0], str):
        return pa.repeat(merged[0], next(len(piece) for piece in pieces if not isinstance(piece, str)))
    return pc.binary_join_element_wise(*merged, "")


def _uniform(values: Values) -> bool:
    if values.null_count or not len(values):
        return False
    # Comparing two ranges of memory is much faster than comparing each value with the first.
    return values[0] == values[-1] and values[1:].equals(values[:-1])


def as_bytes(pieces: Sequence[Piece]) -> pa.Buffer:
    """All the lines, one after another."""
    return characters(concatenated(pieces))


def characters(texts: Values) -> pa.Buffer:
    """The bytes of a string column, without a copy if it is in one chunk."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks()
    _, offsets, data = texts.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return data.slice(first, last - first)


def optional(pieces: Sequence[Piece], otherwise: str = "") -> list[Piece]:
    """The pieces, on lines where none of them is null."""
    columns = [piece for piece in pieces if not isinstance(piece, str)]
    if any(column.null_count == len(column) for column in columns):
        return [otherwise] if otherwise else []
    if any(column.null_count for column in columns):
        return [concatenated(pieces).fill_null(otherwise)]
    return list(pieces)


def as_text(values: Values) -> Values:
    """Numbers, truth values and times as text. Times are RFC 3339, with microseconds."""
    if pa.types.is_timestamp(values.type):
        return concatenated([iso_time(values), "Z"])
    if _uniform(values):
        return pa.repeat(values[0].cast(pa.string()), len(values))
    return values.cast(pa.string())


def iso_time(values: Values) -> Values:
    # Casting a time that has no zone is many times faster than strftime.
    return pc.binary_replace_slice(values.cast(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")


def map_distinct(keys: Values, function: Callable[[Any], Any]) -> Values:
    """`function` of each key, called once for each different one. Null stays null."""
    if _uniform(keys):
        return pa.repeat(function(keys[0].as_py()), len(keys))
    distinct = keys.unique().drop_null()
    return pa.array([function(key) for key in distinct.to_pylist()]).take(pc.index_in(keys, distinct))


def escaped(texts: Values, unsafe: str, escape: Callable[[str], str]) -> Values:
    """Runs `escape` once for each different text that matches `unsafe`. Nearly always there is none."""
    if texts.null_count == len(texts):
        return texts
    distinct = texts.unique()
    needed = pc.match_substring_regex(distinct, unsafe)
    if not needed.true_count:
        return texts
    replacements = pa.array([escape(text) for text in distinct.filter(needed).to_pylist()])
    return pc.replace_with_mask(distinct, needed, replacements).take(pc.index_in(texts, distinct))


def fixed_width_text(data: bytes | memoryview, width: int) -> pa.Array:
    """ASCII bytes, cut into strings of one length."""
    buffer = pa.py_buffer(data)
    return pa.Array.from_buffers(pa.binary(width), len(buffer) // width, [None, buffer]).cast(pa.string())
