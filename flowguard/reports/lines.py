"""Lines of text assembled from columns, a whole batch in one call.

A line is a list of pieces. A piece is a constant string, or a string column with one value per line.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.reports.text import Column, json_text

Piece: TypeAlias = str | Column
NOTHING = pa.nulls(1, pa.string())  # a value that no line has


@dataclass(frozen=True)
class Plain:
    """Strings that flowguard wrote itself, and that need no escaping in any format."""

    values: Column


@dataclass(frozen=True)
class Encoded:
    """Strings that are JSON already."""

    values: Column


def joined(pieces: Sequence[Piece]) -> Column:
    """The pieces end to end; null where any is null. At least one must be a column."""
    # Joining costs by the piece, and in a flood nearly every column holds one value.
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


def _uniform(values: Column) -> bool:
    if values.null_count or not len(values):
        return False
    # Comparing two ranges of memory is much faster than comparing each value with the first.
    return values[0] == values[-1] and values[1:].equals(values[:-1])


def as_bytes(pieces: Sequence[Piece]) -> pa.Buffer:
    """All the lines, one after another."""
    lines = joined(pieces)
    if isinstance(lines, pa.ChunkedArray):
        lines = lines.chunk(0) if lines.num_chunks == 1 else lines.combine_chunks()
    _, offsets, data = lines.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[lines.offset, lines.offset + len(lines)]]
    return data.slice(first, last - first)


def optional(pieces: Sequence[Piece], otherwise: str = "") -> list[Piece]:
    """The pieces, on lines where none of them is null."""
    columns = [piece for piece in pieces if not isinstance(piece, str)]
    if any(column.null_count == len(column) for column in columns):
        return [otherwise]
    if any(column.null_count for column in columns):
        return [joined(pieces).fill_null(otherwise)]
    return list(pieces)


def spelled(values: Column) -> Column:
    """Numbers, truth values and times as text. Times are RFC 3339, with microseconds."""
    if pa.types.is_timestamp(values.type):
        return joined([iso_time(values), "Z"])
    if _uniform(values):
        return pa.repeat(values[0].cast(pa.string()), len(values))
    return values.cast(pa.string())


def iso_time(values: Column) -> Column:
    # Casting a time that has no zone is many times faster than strftime.
    return pc.binary_replace_slice(values.cast(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")


def mapped(keys: Column, function: Callable[[Any], Any], kind: pa.DataType | None = None) -> Column:
    """`function` of each key, called once for each different one. Null stays null."""
    if _uniform(keys):
        return pa.repeat(pa.scalar(function(keys[0].as_py()), kind or pa.string()), len(keys))
    distinct = keys.unique().drop_null()
    results = pa.array([function(key) for key in distinct.to_pylist()], kind or pa.string())
    return results.take(pc.index_in(keys, distinct))


def encoded(keys: Column, function: Callable[[Any], Any]) -> Encoded:
    """`mapped`, for a function that gives lists or objects."""
    return Encoded(
        mapped(keys, lambda key: None if (value := function(key)) is None else compact_json(value))
    )


def compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def json_object(members: Mapping[str, Any], nulls: bool = False) -> list[Piece]:
    """A JSON object per line. Members are columns, constants, mappings or lists of those.

    Null members are written as null if `nulls` is set. Otherwise they are left out, and so are objects
    that they leave empty.
    """
    pieces: list[Piece] = []
    certain = False  # whether every line has a member by now
    loose_start = False
    for name, value in members.items():
        key, body = f"{json.dumps(name)}:", _json_value(value)
        columns = [piece for piece in body if not isinstance(piece, str)]
        if nulls:
            member = [key, *optional(body, "null")]
        elif not any(column.null_count for column in columns):
            member = [key, *body]
        else:
            member = optional([",", key, *body])
            if not isinstance(member[0], str):
                pieces += member
                loose_start |= not certain
            continue
        pieces += [",", *member] if pieces else member
        certain = True
    if loose_start:
        inside = joined(pieces)
        pieces = [pc.if_else(pc.equal(inside, ""), None, pc.binary_replace_slice(inside, 0, 1, ""))]
    return ["{", *pieces, "}"] if pieces else [NOTHING]


def _json_value(value: Any) -> list[Piece]:
    if isinstance(value, Mapping):
        return json_object(value)
    if isinstance(value, list):
        return ["[", *[piece for item in value for piece in (",", *_json_value(item))][1:], "]"]
    if isinstance(value, Encoded):
        return [value.values]
    if isinstance(value, Plain):
        return ['"', value.values, '"']
    if not isinstance(value, Column):
        return [json.dumps(value)]
    if pa.types.is_timestamp(value.type):
        return ['"', iso_time(value), 'Z"']
    if pa.types.is_string(value.type):
        return ['"', json_text(value), '"']
    return [spelled(value)]
