"""Logs whose lines differ in their fields: key=value pairs, or comma-separated values in several layouts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports.dialects import Dialect, Layout, split_names
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.parsing.blocks import (
    ParsedRows,
    TextFile,
    as_lines,
    cut_at,
    line_starts,
    split_lines,
)
from flowguard.readers.exports.parsing.fields import BEFORE_KEY, values_at_places, values_of_keys
from flowguard.readers.exports.recognition import recognise
from flowguard.readers.exports.tools import tool_dialects
from flowguard.readers.exports.values import mask
from flowguard.readers.sources import Source

_PAIR = re.compile(rf'(?<![^{re.escape(BEFORE_KEY)}\n])([A-Za-z_][\w.-]{{0,60}})=(?:"[^"\n]*")?', re.ASCII)
_FEWEST_PAIRS = 4


@dataclass
class KeyValues(TextFile):
    in_cells: bool  # each pair is in quotes, as in FortiAnalyzer's CSV

    def owns(self, lines: pa.Array) -> np.ndarray:
        return mask(pc.match_substring_regex(lines, "=.*=.*="))

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        return values_of_keys(_out_of_cells(block) if self.in_cells else block, wanted)


def _out_of_cells(block: bytes) -> bytes:
    lines = pc.replace_substring_regex(split_lines(block), r'"((?:[^"]|"")*)"', r"\1")
    return as_lines(pc.replace_substring_regex(pc.replace_substring(lines, '""', '"'), ",+(,|$)", r"\1"))


@dataclass
class LaidOut(TextFile):
    layouts: Sequence[Layout]
    separator: str = ","  # a spreadsheet may have saved it with another
    is_alone: bool = False  # no other kind of line is expected, so any is damage

    def owns(self, lines: pa.Array) -> np.ndarray:
        if self.is_alone:
            return super().owns(lines)
        if self.separator != ",":
            lines = pc.replace_substring(pc.replace_substring(lines, ",", " "), self.separator, ",")
        return mask(pc.match_substring_regex(lines, "|".join(layout.mark for layout in self.layouts)))

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        if self.separator != ",":
            block = block.replace(b",", b" ").replace(self.separator.encode(), b",")
        lines = cut_at(block, line_starts(block))
        unknown = len(self.layouts)  # a last kind, for which every line is too short
        kinds = np.full(len(lines), unknown)
        columns = np.full((unknown + 1, max(max(each.places.values()) for each in self.layouts) + 1), -1)
        for kind, layout in enumerate(self.layouts):
            if (kinds == unknown).any():
                kinds[(kinds == unknown) & mask(pc.match_substring_regex(lines, layout.mark))] = kind
            for column, name in enumerate(wanted):
                if name in layout.places:
                    columns[kind, layout.places[name]] = column
        widths = np.array([*(layout.width for layout in self.layouts), len(block) + 1])
        return values_at_places(block, wanted, kinds, columns, widths)


def open_laid_out(source: Source, dialect: Dialect, mapping: UserMapping) -> LaidOut:
    names = list(dict.fromkeys(name for layout in dialect.layouts for name in layout.places))
    return LaidOut(source, mapping.applied_to(dialect, names), names, dialect.layouts)


def ragged_logs(source: Source, start: str, mapping: UserMapping) -> Iterator[TextFile]:
    """The formats of which the text has a line."""
    lines = split_lines(start.encode())
    files = [open_laid_out(source, dialect, mapping) for dialect in tool_dialects() if dialect.layouts]
    for separator in [each for each in ",;\t" if each in start]:
        separated = (replace(file, separator=separator) for file in files)
        yield from (file for file in separated if file.owns(lines).any())
    in_cells = bool(re.match(r'\s*"\w+=', start))
    pairs = _out_of_cells(start.encode()).decode() if in_cells else start
    names = list(dict.fromkeys(_PAIR.findall(pairs))) if "=" in pairs else []
    if len(names) >= _FEWEST_PAIRS:
        dialect = recognise(names, mapping)
        names = list(dict.fromkeys([*names, *split_names(dialect.optional_keys)]))
        yield KeyValues(source, dialect, names, in_cells)
