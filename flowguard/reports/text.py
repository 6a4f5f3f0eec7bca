"""Text from traffic or files stays text: its escapes, for each kind of output."""

import json
import re
from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.Array | pa.ChunkedArray

# Some spreadsheets also start a cell at a semicolon. A lone "-" is standard input.
FORMULA = re.compile(r'(^(?!-$)|; *)(?=[ "]*[=+@-])')


def printable(text: str) -> str:
    """Spells out control and direction-changing characters, which could redraw a terminal or a page."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def json_text(values: Column) -> Column:
    """For the inside of a JSON string. The result is ASCII."""
    return _escaped(values, r'[^ -~]|["\\]', lambda text: json.dumps(text)[1:-1])


def csv_text(values: Column) -> Column:
    """For a CSV cell. An apostrophe stops a spreadsheet from running what looks like a formula."""

    def escape(text: str) -> str:
        return '"' + FORMULA.sub(r"\1'", printable(text)).replace('"', '""') + '"'

    return _escaped(values, r'[^ -~]|[",;]|^ *[=+@-]', escape)


def cef_header_text(values: Column) -> Column:
    return _escaped(
        values, r"[^ -~]|[\\|]", lambda text: printable(text).replace("\\", "\\\\").replace("|", "\\|")
    )


def cef_text(values: Column) -> Column:
    """For the value of a CEF extension."""
    return _escaped(
        values, r"[^ -~]|[\\=]", lambda text: printable(text).replace("\\", "\\\\").replace("=", "\\=")
    )


def _escaped(values: Column, unsafe: str, escape: Callable[[str], str]) -> Column:
    """Runs `escape` once for each different value that matches `unsafe`. Nearly always there is none."""
    if values.null_count == len(values):
        return values
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    encoded = values.dictionary_encode()
    needed = pc.match_substring_regex(encoded.dictionary, unsafe)
    if not needed.true_count:
        return values
    replacements = pa.array([escape(text) for text in encoded.dictionary.filter(needed).to_pylist()])
    return pc.replace_with_mask(encoded.dictionary, needed, replacements).take(encoded.indices)
