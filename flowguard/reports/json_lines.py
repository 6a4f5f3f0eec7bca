"""A JSON object per line, assembled from columns. The result is ASCII.

msgspec needs a Python object per value: it took 2-3 times as long, adding 9-17% to the scan of a flood.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.reports import lines
from flowguard.reports.lines import Piece, Values, optional


@dataclass(frozen=True)
class RawJson:
    """A column of strings that are JSON already."""

    values: Values


def compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def json_or_null(value: Any) -> str | None:
    return compact_json(value) if value else None


def map_to_json(keys: Values, function: Callable[[Any], Any]) -> RawJson:
    """`map_distinct`, for a function that gives lists or objects."""
    return RawJson(lines.map_distinct(keys, lambda key: json_or_null(function(key))))


def json_record(records: pa.Table) -> list[Piece]:
    """Every column, nulls included."""
    pieces: list[Piece] = []
    for name in records.column_names:
        pieces += [",", f'"{name}":', *optional(_value(records[name]), "null")]
    return ["{", *pieces[1:], "}"]


def json_object(members: Mapping[str, Any]) -> list[Piece]:
    """Members are columns, constants, or mappings or lists of those. Null or empty ones are left out."""
    pieces: list[Piece] = []
    for name, value in members.items():
        pieces += optional([",", f'"{name}":', *_value(value)])
    if not pieces:
        return [pa.nulls(1, pa.string())]  # `optional` drops a piece that is all null
    if isinstance(pieces[0], str):
        return ["{", *pieces[1:], "}"]
    # Only some lines have the first member, so each line's first comma is cut from its finished text.
    inside = lines.concatenated(pieces)
    return ["{", pc.if_else(pc.equal(inside, ""), None, pc.binary_replace_slice(inside, 0, 1, "")), "}"]


def _value(value: Any) -> list[Piece]:
    if isinstance(value, Mapping):
        return json_object(value)
    if isinstance(value, list):
        return ["[", *[piece for item in value for piece in (",", *_value(item))][1:], "]"]
    if isinstance(value, RawJson):
        return [value.values]
    if not isinstance(value, Values):
        return [json.dumps(value)]
    if pa.types.is_timestamp(value.type):
        return ['"', lines.iso_time(value), 'Z"']
    if pa.types.is_string(value.type):
        return ['"', _escaped(value), '"']
    return [lines.as_text(value)]


def _escaped(texts: Values) -> Values:
    # One look at all the bytes clears nearly every column.
    data = lines.characters(texts).to_pybytes()
    codes = np.frombuffer(data, np.int8)  # signed, so bytes past ASCII count as less than a space
    if codes.min(initial=127) >= ord(" ") and not any(special in data for special in b'"\\\x7f'):
        return texts
    return lines.escaped(texts, r'[^ -~]|["\\]', lambda text: json.dumps(text)[1:-1])
