"""Find a delimited file's header and separator, and learn from its first rows how it spells values."""

import re
from collections.abc import Sequence

import pyarrow as pa

from flowguard.flows import SCHEMA
from flowguard.readers.exports.dialects import WRAPPER
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.parsing.blocks import UNNAMED
from flowguard.readers.exports.parsing.delimited import Delimited, split_cells
from flowguard.readers.exports.recognition import recognise
from flowguard.readers.exports.tools import tool_dialects
from flowguard.readers.exports.values import decimal_mark
from flowguard.readers.sources import HEAD_BYTES, Source

SEPARATORS = ",\t;| "
HEADER_WITHIN = 50  # lines
_WRAPPER_HEADER_WITHIN = 10
_SAMPLE_ROWS = 100
_AND_MORE = "..."  # ends the names of a layout that may have further columns
_JSON_KEY = re.compile(r'\{\s*"[^"]+"\s*:')
_PLAIN_NAME = re.compile(r"[@_]*[^\W\d][\w .{}-]{0,60}")
_TEXT_ROLES = {field.name for field in SCHEMA if field.type == pa.string()}


def open_delimited(source: Source, start: str, mapping: UserMapping) -> Delimited | None:
    """Take the line and separator under which the most columns are known. None if nothing is a table."""
    lines = start[:HEAD_BYTES].split("\n")
    best, best_score = None, (False, 0, 1)
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        if _JSON_KEY.search(line):  # its keys would pass for a header
            continue
        line, other_tab = _without_header_mark(line)
        for separator in SEPARATORS:
            cells = split_cells(line, separator)
            if len(cells) < 2:
                continue
            supplied = _names_for_row(cells, mapping)
            names = _unique(supplied or cells)
            dialect = recognise(names, mapping)
            bound = dialect.bind(names)
            complete = not dialect.missing(bound)
            score = (complete, len(bound), 2 if separator != " " else 1)
            if score > best_score:
                best_score = score
                first_line = number if supplied else number + 1
                best = Delimited(source, dialect, names, separator, other_tab, first_line=first_line)
        # A title may happen to name a few columns, so only a rich header ends the search at once.
        if best_score[0] and (best_score[1] > 6 or (best and number > best.first_line)):
            break
    if best:
        sample = [split_cells(line, best.separator) for line in lines[best.first_line - 1 :][:_SAMPLE_ROWS]]
        usual_mark = "." if best.separator == "," else None
        best.decimal = decimal_mark([cell for row in sample for cell in row]) or usual_mark
        if not best.dialect.is_saved_table:
            best.types = _plain_types(best, sample)
    return best


def open_wrapper(source: Source, start: str) -> Delimited | None:
    """A table of any columns under a plain header, one of which may hold another format's records."""
    found = []
    for number, line in enumerate(start[:HEAD_BYTES].split("\n")[:_WRAPPER_HEADER_WITHIN], 1):
        for separator in ",;\t":
            cells = split_cells(line, separator)
            names = list(filter(None, map(str.strip, cells)))
            if names and all(map(_PLAIN_NAME.fullmatch, names)):
                found.append(Delimited(source, WRAPPER, _unique(cells), separator, first_line=number + 1))
    return max(found, key=lambda table: len(table.names), default=None)


def _without_header_mark(line: str) -> tuple[str, str | None]:
    """The line without what a tool puts before its header, and what stands for a tab in it, if anything."""
    for tool in tool_dialects():
        if tool.header_mark and re.match(tool.header_mark, line):
            other_tab = tool.other_tab if tool.other_tab and "\t" in line and tool.other_tab in line else None
            line = line.replace(other_tab, "\t") if other_tab else line
            return re.sub(tool.header_mark, "", line, count=1), other_tab
    return line, None


def _names_for_row(cells: list[str], mapping: UserMapping) -> Sequence[str]:
    """The names that a header would have given, if this line is a row of a known headerless layout."""
    if len(cells) == len(mapping.header) and any(cell.strip().isdigit() for cell in cells):
        return mapping.header
    row = ",".join(cell.strip().replace(",", " ") for cell in cells)
    for dialect in tool_dialects():
        for pattern, names in dialect.headerless.items():
            known = names.removesuffix(_AND_MORE).split()
            more = len(cells) - len(known)
            if (more == 0 or (more > 0 and names.endswith(_AND_MORE))) and re.fullmatch(pattern, row):
                return known + [""] * more
    return ()


def _unique(cells: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for place, cell in enumerate(cells):
        name = cell.strip() or f"{UNNAMED}{place}"
        names[f"{name}.{place}" if name in names else name] = None
    return list(names)


def _plain_types(table: Delimited, sample: list[list[str]]) -> dict[str, pa.DataType]:
    """The columns whose spelling so far leaves no doubt, which the parser can convert itself."""
    bound = table.dialect.bind(table.names)
    roles = {name: role for role, column in bound.items() for name in column.names}
    rows = [row for row in sample if len(row) == len(table.names)]
    types, left_as_text = {}, {*_TEXT_ROLES, *table.dialect.log_fields}
    for name, cells in zip(table.names, zip(*rows, strict=True), strict=False):
        role, forms = roles.get(name), {r"0|[1-9]\d*": pa.int64()}
        if role in (None, "duration") and table.decimal == ".":
            forms = {r"\d+(\.\d+)?": pa.float64()}
        if role in ("start", "end") and not table.dialect.time_format:
            forms[r"\d{4}-\d\d-\d\d[ T][\d:.]{8,15}"] = pa.timestamp("us")
        for form, kind in forms.items():
            if role not in left_as_text and all(re.fullmatch(form, cell) for cell in cells):
                types[name] = kind
    return types
