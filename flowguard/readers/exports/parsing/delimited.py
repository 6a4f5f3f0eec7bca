"""Delimited text: parse its lines, quickly where they are tidy."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from flowguard.protocols.registry import COLUMNS
from flowguard.readers.exports.dialects import simplified
from flowguard.readers.exports.parsing.blocks import MAX_LINE, UNNAMED, ParsedRows, TextFile, count_lines
from flowguard.readers.exports.values import mask

_LINES_IN_A_CELL = 20
_OPTIONAL = {"flags", "src_flags", "dst_flags", "application", *(column.name for column in COLUMNS)}


@dataclass
class Delimited(TextFile):
    separator: str
    other_tab: str | None = None
    types: dict[str, pa.DataType] = field(default_factory=dict)  # a block that breaks them is read as text

    def owns(self, lines: pa.Array) -> np.ndarray:
        """A row has many cells, and numbers among them."""
        is_wide = 2 * pc.count_substring(lines, self.separator).to_numpy() >= len(self.names) - 1
        if self.separator != " ":
            return np.asarray(is_wide)
        return np.asarray(is_wide & mask(pc.match_substring_regex(lines, r" (\d+|-) +(\d+|-) ")))

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        if self.other_tab:
            block = block.replace(self.other_tab.encode(), b"\t")
        if self.separator == " " and (b"  " in block or b"\t" in block):
            block = b"".join(b" ".join(line.split()) + b"\n" for line in block.splitlines())
        if re.search(rb"(?im)^\W*(grand )?total", block[-2000:]):
            return self._parse_untidy(block, wanted)  # a row of totals would pass for a record
        for types in (self.types, {}):
            with suppress(pa.ArrowInvalid):
                table = self._table(block, wanted, types)
                # A stray quote would swallow the lines after it.
                whole = b'"' not in block or len(table) == count_lines(block)
                if whole and (self._count_column in types or not self._has_other_lines(table)):
                    return ParsedRows(table, np.arange(len(table)), len(table))
        return self._parse_untidy(block, wanted)

    def _table(self, block: bytes, wanted: Sequence[str], types: dict[str, pa.DataType]) -> pa.Table:
        return arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=self.names),
            arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types={name: types.get(name, pa.string()) for name in wanted},
                null_values=[],
                include_columns=wanted,
            ),
        )

    @cached_property
    def _count_column(self) -> str | None:
        bound = self.dialect.bind(self.names)
        roles = ("src_bytes", "total_bytes", "bytes", "dst_port", "start")
        return next((bound[role].names[0] for role in roles if role in bound), None)

    def _has_other_lines(self, table: pa.Table) -> bool:
        """Blank rows, footers and repeated headers, padded to full width, have no digit where a count is."""
        if self._count_column not in table.column_names:  # a wrapper has no counts
            return False
        counts = table[self._count_column]
        if pc.all(pc.ascii_is_decimal(counts)).as_py():
            return False
        return not pc.all(pc.match_substring_regex(counts, r"^\s*\d")).as_py()

    def _parse_untidy(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        """Set aside the lines that are no rows, and mend or reject those of the wrong width."""
        lines = block.splitlines()
        column = pa.array(lines, pa.binary()).view(pa.string())
        is_row = ~mask(pc.match_substring_regex(column, self._not_a_row, ignore_case=True))
        sound = mask(pc.match_substring_regex(column, self._sound_row()))
        damaged = {}
        for line in np.flatnonzero(is_row & ~sound).tolist():
            if not is_row[line]:
                continue
            last = _end_of_row(lines, line, sound)
            cells = split_cells(b" ".join(lines[line : last + 1]).decode(), self.separator)
            if not self._fits(cells) and lines[line].count(self.separator.encode()) == len(self.names) - 1:
                last, cells = line, lines[line].decode().split(self.separator)  # the quote is part of a value
            if self._fits(cells):
                is_row[line + 1 : last + 1] = False
                cells = (cells + [""] * len(self.names))[: len(self.names)]
                lines[line] = self.separator.join(
                    '"' + cell.replace('"', '""') + '"' for cell in cells
                ).encode()
            else:
                is_row[line] = False
                damaged[line] = f"{len(cells)} of {len(self.names)} fields"
        kept = np.flatnonzero(is_row)
        block = b"\n".join(compress(lines, is_row.tolist()))
        table = self._table(block, wanted, {}) if block else pa.table({})
        return ParsedRows(table, kept, len(lines), damaged)

    def _sound_row(self) -> str:
        separator = f"\\x{ord(self.separator):02x}"
        cell = f'(?:[^"{separator}]*|"(?:[^"]|"")*")'
        return "^" + separator.join([cell] * len(self.names)) + "$"

    @cached_property
    def _not_a_row(self) -> str:
        named = [simplified(name) for name in self.names if not name.startswith(UNNAMED)]
        header = r"[\W_]*".join("".join(named)[:24]) + ".*"
        footer = f"|{self.dialect.footer}" if self.dialect.footer else ""
        return rf'^[\s"]*#|^\W*({header}{footer}|(grand )?totals?:?"?[,;|\t ].*|)\W*$'

    def _fits(self, cells: list[str]) -> bool:
        """People leave off optional cells at the end. A tool's row is short only if it was cut."""
        if len(cells) >= len(self.names):
            return not "".join(cells[len(self.names) :]).strip()
        absent = self.names[len(cells) :]
        if all(name.startswith(UNNAMED) for name in absent):
            return True
        return self.dialect.is_generic and self.dialect.bind(absent).keys() <= _OPTIONAL


def _end_of_row(lines: list[bytes], first: int, sound: np.ndarray) -> int:
    """A spreadsheet's cell may hold line breaks. A quote that would take in a sound row is a stray one."""
    if lines[first].count(b'"') % 2:
        for line in range(first + 1, min(first + _LINES_IN_A_CELL, len(lines))):
            if sound[line]:
                break
            if lines[line].count(b'"') % 2:
                return line
    return first


def split_cells(line: str, separator: str) -> list[str]:
    if separator == " " and '"' not in line:
        return line.split()
    try:
        return next(csv.reader([line[:MAX_LINE]], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
