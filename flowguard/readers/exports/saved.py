"""Reading back the flow table that `flowguard.readers.flow_file` saves."""

import re
from collections.abc import Callable
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.errors import InputError
from flowguard.flows import ADDRESS, SCHEMA
from flowguard.readers.exports.block import LARGEST, Block, Columns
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

# In CSV, text that a spreadsheet would run, a line reader would split or a terminal would obey is
# percent-encoded. Some spreadsheets also start a cell at a semicolon.
_FORMULA = re.compile(r'((?:^|;)[ "]*)([=+@-])')
_MAY_BE_UNSAFE = rf"{_FORMULA.pattern}|[^ -~]|%|^ | $|^$"
_EMPTY = "%"  # the empty text, as an empty cell is null


def harmless(text: str) -> str:
    text = "".join(char if char.isprintable() else quote(char) for char in text)
    text = _FORMULA.sub(lambda found: f"{found[1]}%{ord(found[2]):02X}", text)
    return re.sub("^ | $", "%20", text)


def escaped(text: pa.Array) -> pa.Array:
    return _respelled(text, _MAY_BE_UNSAFE, lambda value: harmless(value.replace("%", "%25")) or _EMPTY)


def unescaped(text: pa.Array) -> pa.Array:
    stated = pc.if_else(pc.equal(text, ""), None, text)
    return _respelled(stated, "%", lambda value: "" if value == _EMPTY else unquote(value))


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
        elif column.type == field.type and (not pa.types.is_floating(field.type) or _are_measures(column)):
            record[field.name] = column
        elif field.name == "start":
            record[field.name] = block.time(field.name)
        else:
            record[field.name] = block.typed(field.name, field.type)
    return record


def _are_measures(column: pa.Array) -> bool:
    """Whether none is negative, huge or NaN, so that nothing needs to be put right."""
    sound = pc.and_(
        pc.greater_equal(column, pa.scalar(0, column.type)),
        pc.less(column, pa.scalar(LARGEST / 2, column.type)),
    )
    return bool(pc.all(sound, min_count=0).as_py())


def saved_text(block: Block, column: pa.Array) -> pa.Array:
    column = column.cast(pa.string())
    return column if block.export.typed else unescaped(column)
