"""Reading back the flow table that `flowguard.readers.flow_file` saves."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.errors import InputError
from flowguard.flows import ADDRESS, SCHEMA
from flowguard.readers.exports.block import Block, Columns
from flowguard.readers.exports.dialects import Dialect

FORMAT_VERSION = 2
VERSION_COLUMN = "flow_table_version"
SAVED_TABLE = Dialect(
    "flowguard",
    {"version": VERSION_COLUMN} | {name: name for name in SCHEMA.names if name not in ("input", "row")},
    signatures=[VERSION_COLUMN],
    row_is_flow=True,
    is_saved_table=True,
)

# In CSV, text that a spreadsheet would run, or a line reader would split, is percent-encoded.
_UNSAFE = r"^[=+\-@ ]| $|[%\x00-\x1f\x7f]"
_EMPTY = "%"  # the empty text, as an empty cell is null


def escaped(text: pa.Array) -> pa.Array:
    def escape(value: str) -> str:
        return re.sub(_UNSAFE, lambda found: f"%{ord(found[0]):02X}", value) or _EMPTY

    return _respelled(text, _UNSAFE + "|^$", escape)


def unescaped(text: pa.Array) -> pa.Array:
    def unescape(value: str) -> str:
        return (
            "" if value == _EMPTY else re.sub("%([0-7][0-9A-F])", lambda found: chr(int(found[1], 16)), value)
        )

    return _respelled(pc.if_else(pc.equal(text, ""), None, text), "%", unescape)


def _respelled(text: pa.Array, pattern: str, respell: Callable[[str], str]) -> pa.Array:
    affected = pc.match_substring_regex(text, pattern).fill_null(False)
    if not pc.any(affected).as_py():
        return text
    encoded = text.filter(affected).dictionary_encode()
    respelled = pa.array(map(respell, encoded.dictionary.to_pylist()), pa.string())
    return pc.replace_with_mask(text, affected, respelled.take(encoded.indices))


def saved_flows(block: Block) -> Columns:
    """Every value as it was saved: these flows are already joined, oriented and in the right units."""
    version = np.nanmax(block.number("version"), initial=0)
    if version > FORMAT_VERSION:
        raise InputError(f"this flow table has format version {version:.0f}: open it with a newer flowguard")
    record: Columns = {}
    for field in SCHEMA:
        if field.name not in block:
            continue
        column = block.raw(field.name)
        if field.type == ADDRESS:
            record[field.name] = block.address(field.name)
        elif field.type == pa.string():
            record[field.name] = saved_text(block, column)
        elif column.type == field.type and not pa.types.is_floating(field.type):
            record[field.name] = column
        elif field.name == "start":
            record[field.name] = block.time(field.name)
        else:
            record[field.name] = block.typed(field.name, field.type)
    return record


def saved_text(block: Block, column: pa.Array) -> pa.Array:
    column = column.cast(pa.string())
    return column if block.export.typed else unescaped(column)
