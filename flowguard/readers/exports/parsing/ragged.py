"""Logs whose lines differ in their fields: key=value pairs, or comma-separated values in several layouts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports.dialects import Dialect, Layout, split_names
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.parsing.blocks import ParsedRows, TextFile, cut_at, line_starts, split_lines
from flowguard.readers.exports.recognition import recognise
from flowguard.readers.exports.tools import tool_dialects
from flowguard.readers.exports.values import mask
from flowguard.readers.sources import Source

_QUOTE, _BACKSLASH = b'"\\'
_BEFORE_KEY = " ,;|\t\n>["
_MAY_PRECEDE_KEY = np.isin(np.arange(256), list(_BEFORE_KEY.encode()))
_PAIR = re.compile(rf'(?<![^{re.escape(_BEFORE_KEY)}])([A-Za-z_][\w.-]{{1,60}})=(?:"[^"\n]*")?')
_FEWEST_PAIRS = 4


class _Lines:
    """Whole lines, each ending in a line break, in which places are found without a loop over them."""

    def __init__(self, block: bytes) -> None:
        self.block, self.data = block, np.frombuffer(block, np.uint8)
        bounds = line_starts(block)
        self.starts, self.ends, self.count = bounds[:-1], bounds[1:] - 1, len(bounds) - 1
        self.quotes = self.places_of('"')
        self._quotes_before = np.searchsorted(self.quotes, bounds)

    def places_of(self, sign: str) -> np.ndarray:
        """Where it stands, and is not escaped."""
        places = np.flatnonzero(self.data == ord(sign))
        if sign != "," and b"\\" + sign.encode() in self.block:
            return places[(self.data[places - 1] != _BACKSLASH) | (self.data[places - 2] == _BACKSLASH)]
        return places

    def outside_quotes(self, places: np.ndarray) -> np.ndarray:
        """Quoted text may come from traffic, and must not pass for the log's own fields."""
        if not len(self.quotes):
            return places
        per_line = np.diff(np.searchsorted(places, self.ends), prepend=0)
        before = np.searchsorted(self.quotes, places) - np.repeat(self._quotes_before[:-1], per_line)
        return places[before % 2 == 0]

    def column(self, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
        """A text on each of these lines, in order, and null on the others."""
        places = np.zeros(2 * len(rows) + 1, np.int32)
        places[1::2], places[2::2] = starts, ends
        picks = np.full(self.count, -1)
        picks[rows] = np.arange(1, 2 * len(rows), 2)
        return cut_at(self.block, places).take(pa.array(picks, mask=picks < 0))

    def rows(self, columns: dict[str, pa.Array], is_cut: np.ndarray) -> ParsedRows:
        table = pa.table(columns).filter(~is_cut) if is_cut.any() else pa.table(columns)
        damaged = dict.fromkeys(np.flatnonzero(is_cut).tolist(), "cut short")
        return ParsedRows(table, np.flatnonzero(~is_cut), self.count, damaged)


@dataclass
class KeyValues(TextFile):
    """A value is in quotes, or runs up to the next key, as in CEF. Of a repeated key, the first counts."""

    def owns(self, lines: pa.Array) -> np.ndarray:
        return mask(pc.match_substring_regex(lines, "=.*=.*="))

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        lines = _Lines(block)
        signs = lines.places_of("=")
        endings = lines.data[signs - 2].astype(np.uint16) << 8 | lines.data[signs - 1]
        gaps = np.flatnonzero((lines.data <= ord(" ")) | (lines.data == ord(",")) | (lines.data == ord("|")))
        columns = {}
        for name in wanted:
            key = name.encode()
            found = _with_key(lines, signs[endings == int.from_bytes(key[-2:])], key)
            columns[name] = _values_after(lines, found, signs, gaps)
        has_none = np.searchsorted(signs, lines.starts) == np.searchsorted(signs, lines.ends)
        return lines.rows(columns, has_none | _ends_in_quotes(lines))


def _with_key(lines: _Lines, signs: np.ndarray, key: bytes) -> np.ndarray:
    signs = signs[signs >= len(key)]
    signs = signs[_MAY_PRECEDE_KEY[lines.data[signs - len(key) - 1]]]  # before the block comes its last byte
    for back, letter in enumerate(reversed(key[:-2]), 3):
        signs = signs[lines.data[signs - back] == letter]
    return lines.outside_quotes(signs)


def _values_after(lines: _Lines, found: np.ndarray, signs: np.ndarray, gaps: np.ndarray) -> pa.Array:
    rows = np.searchsorted(lines.ends, found)
    is_first = np.diff(rows, prepend=-1) != 0
    rows, starts = rows[is_first], found[is_first] + 1
    line_ends, quoted = lines.ends[rows], lines.data[starts] == _QUOTE
    starts += quoted
    if quoted.all():
        ends = _next(lines.quotes, starts, line_ends)
    else:
        next_sign = _next(signs, starts, line_ends)
        ends = np.where(next_sign == line_ends, line_ends, gaps[np.searchsorted(gaps, next_sign) - 1])
        ends[quoted] = _next(lines.quotes, starts[quoted], line_ends[quoted])
    return lines.column(rows, starts, np.clip(ends, starts, line_ends))


def _next(places: np.ndarray, starts: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The first of the places from each start on, or its limit if that comes sooner."""
    if not len(places):
        return limits
    following = places.take(np.searchsorted(places, starts), mode="clip")
    return np.where(following >= starts, np.minimum(following, limits), limits)


def _ends_in_quotes(lines: _Lines) -> np.ndarray:
    """A value was opened, and the line has no quote after that."""
    if not len(lines.quotes):
        return np.zeros(lines.count, bool)
    before, after = np.searchsorted(lines.quotes, lines.starts), np.searchsorted(lines.quotes, lines.ends)
    return np.asarray(((after - before) % 2 == 1) & (lines.data[lines.quotes[after - 1] - 1] == ord("=")))


def open_key_values(source: Source, start: str, mapping: UserMapping) -> KeyValues | None:
    names = list(dict.fromkeys(_PAIR.findall(start)))
    if len(names) < _FEWEST_PAIRS:
        return None
    dialect = recognise(names, mapping)
    return KeyValues(source, dialect, list(dict.fromkeys([*names, *split_names(dialect.optional_keys)])))


@dataclass
class LaidOut(TextFile):
    layouts: Sequence[Layout]

    def owns(self, lines: pa.Array) -> np.ndarray:
        return mask(pc.match_substring_regex(lines, "|".join(layout.mark for layout in self.layouts)))

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        lines = _Lines(block)
        commas = lines.outside_quotes(lines.places_of(","))
        first = np.searchsorted(commas, lines.starts)
        width = np.searchsorted(commas, lines.ends) - first + 1
        commas = np.append(commas, len(block))
        kinds = self._kinds(cut_at(block, np.append(lines.starts, len(block))))
        columns = {}
        for name in wanted:
            place = np.array([*(layout.places.get(name, -1) for layout in self.layouts), -1])[kinds]
            rows = np.flatnonzero((place >= 0) & (place < width))
            after = first[rows] + place[rows]
            starts = np.where(place[rows] == 0, lines.starts[rows], commas[after - 1] + 1)
            ends = np.minimum(commas[after], lines.ends[rows])
            quoted = (ends - starts > 1) & (lines.data[starts] == _QUOTE) & (lines.data[ends - 1] == _QUOTE)
            columns[name] = lines.column(rows, starts + quoted, ends - quoted)
        fewest = np.array([*(layout.width for layout in self.layouts), np.inf])[kinds]
        return lines.rows(columns, width < fewest)

    def _kinds(self, texts: pa.Array) -> np.ndarray:
        """The first layout that each line fits, or -1."""
        kinds = np.full(len(texts), -1)
        for kind, layout in enumerate(self.layouts):
            if (kinds < 0).any():
                kinds[(kinds < 0) & mask(pc.match_substring_regex(texts, layout.mark))] = kind
        return kinds


def open_laid_out(source: Source, dialect: Dialect, mapping: UserMapping) -> LaidOut:
    names = list(dict.fromkeys(name for layout in dialect.layouts for name in layout.places))
    return LaidOut(source, mapping.applied_to(dialect, names), names, dialect.layouts)


def laid_out_in(source: Source, start: str, mapping: UserMapping) -> Iterator[LaidOut]:
    lines = split_lines(start.encode())
    for dialect in tool_dialects():
        if dialect.layouts and (file := open_laid_out(source, dialect, mapping)).owns(lines).any():
            yield file
