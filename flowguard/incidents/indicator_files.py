"""The entries in a file of indicators, as people keep them: a plain list, a table, or STIX."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.errors import UsageError
from flowguard.incidents.indicator_entries import is_entry

MAX_BYTES = 1 << 30
SAMPLE = 200  # lines that tell a list from a table, and which columns hold the entries
SEPARATORS = (",", "\t", ";", "|")
COMMENT = r"^(#|//|!|;[^;]*\s|;$)"  # a table with semicolons can begin a row with an empty cell
TRAILING_COMMENT = r"\s+(#|//|;).*"
SINKHOLE = r"^(0\.0\.0\.0|127\.0\.0\.1|::1?)\s+"  # before a name, in a hosts file
OWN_NAME = r"^\S+\s+(localhost(\.localdomain)?|local|broadcasthost|ip6-\w+|0\.0\.0\.0)(\s.*)?$"  # likewise

_KINDS = r"ip|ipv[46]|addr|address|cidr|range|network|domain|host|hostname|fqdn|url|uri|ja3|ja4|md5"
_NAMES_ENTRIES = re.compile(rf"\b({_KINDS}|dstip|ioc|indicator|observable|value|fingerprint)(s|es)?\b")
_NAMES_OTHERS = re.compile(r"\b(type|ref|reference|link|reporter|comment|description|notes?|victim)\b")
_NAMES_UNSEEN = re.compile(r"\b(file\w*|e?mail|mac|bitcoin|wallet|link|text|comment)\b")  # of a row's type
_NAMES_TYPES = re.compile(r"((ioc|indicator|attribute|observable) )?(type|kind)")
_COMPARISON = re.compile(r"([a-z0-9-]+):([\w.'\[\]*-]+)\s*(NOT\s+)?(=|ISSUBSET)\s*'((?:[^'\\]|\\.)*)'")
_STIX_TYPES = ("ipv4-addr", "ipv6-addr", "domain-name", "url")
_SIMPLE = rf"^\[({'|'.join(_STIX_TYPES)}):value ?= ?'[^'\\]*'\]$"


class Entries(NamedTuple):
    texts: pa.Array  # as written; some may be empty
    place: Callable[[int], str]  # where one stands, such as `line 7`
    skipped: int = 0  # entries that the file says are of another kind


class _StixObject(msgspec.Struct, gc=False):
    type: str = ""
    id: str = ""
    pattern: str = ""
    pattern_type: str = "stix"
    value: object = None
    revoked: bool = False


class _Bundle(msgspec.Struct):
    objects: list[_StixObject] = []


def read_entries(path: Path) -> Entries:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the indicators {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"the indicators {path} are larger than {MAX_BYTES >> 30} GiB")
    text = decoded(content)
    try:
        if re.match(r"\s*\{", text):
            return _from_stix(text)
        lines = pc.split_pattern(pa.array([text.replace("\r\n", "\n").replace("\r", "\n")]), "\n").flatten()
        return _from_lines(lines)
    except (msgspec.DecodeError, RecursionError, csv.Error) as error:
        raise UsageError(f"{path} is no list, table or STIX bundle of indicators: {error}") from error


def decoded(content: bytes) -> str:
    """A file that someone typed. PowerShell's redirection writes UTF-16."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def _from_lines(lines: pa.Array) -> Entries:
    trimmed = pc.utf8_trim_whitespace(lines)
    is_comment = pc.match_substring_regex(trimmed, COMMENT)
    used = np.flatnonzero(pc.and_not(pc.not_equal(trimmed, ""), is_comment))
    sample = _bare(trimmed.take(used[:SAMPLE])).to_pylist()
    for separator in SEPARATORS:
        if 2 * sum(separator in line for line in sample) > len(sample):
            rows = pc.if_else(is_comment, "", lines).to_pylist()
            return _from_table(rows, separator)
    texts = _bare(trimmed.take(used))
    if sample and _is_heading(sample[0].strip('"')):
        texts, used = texts[1:], used[1:]
    return Entries(texts, lambda at: f"line {used[at] + 1}")


def _bare(lines: pa.Array) -> pa.Array:
    spaced = pc.match_substring_regex(lines, r"\s")
    if not spaced.true_count:
        return lines
    own = pc.replace_substring_regex(lines.filter(spaced), TRAILING_COMMENT, "")
    own = pc.replace_substring_regex(own, f"{OWN_NAME}|{SINKHOLE}", "")
    return pc.replace_with_mask(lines, spaced, own)


def _words(heading: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading)).strip().lower()


def _is_heading(cell: str) -> bool:
    words = _words(cell)
    is_name = bool(_NAMES_ENTRIES.search(words)) and not _NAMES_OTHERS.search(words)
    return is_name and not re.search(r"[.:/]", cell)


def _from_table(lines: list[str], separator: str) -> Entries:
    def rows() -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    sample = list(islice(filter(any, rows()), SAMPLE))
    width = max(map(len, sample), default=1)
    cells = pa.array(
        [cell.strip() for row in sample for cell in row + [""] * (width - len(row))], pa.string()
    )
    fits = is_entry(cells).reshape(len(sample), width)
    # Of the rows above the first entry, the header names the most columns. A title comes before it.
    above = sample[: int(fits.any(axis=1).argmax()) if fits.any() else len(sample)]
    headings = [row for row in reversed(above) if any(map(_is_heading, row))]
    header = max(headings, key=_count_of_names, default=above[0] if above else [])
    named = [at for at, cell in enumerate(header) if _is_heading(cell)]
    columns = [at for at in named if fits[:, at].any()] or named[:1] or _unnamed_columns(sample, fits)
    if not header and len(sample) == 1:  # a list on one line
        columns = list(range(width))
    types = next((at for at, cell in enumerate(header) if _NAMES_TYPES.fullmatch(_words(cell))), None)
    first = next(at for at, row in enumerate(rows()) if row == header) + 1 if header else 0

    def column(at: int) -> pa.Array:
        own = [row[at] if len(row) > at else "" for row in islice(rows(), first, None)]
        return pc.utf8_trim_whitespace(pa.array(own, pa.string()))

    parts, skipped = list(map(column, columns)), 0
    if types is not None:
        parts, skipped = _by_type(parts, column(types))

    def place(at: int) -> str:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        next(islice(reader, first + at % len(parts[0]), None))
        return f"line {reader.line_num}"

    return Entries(pa.concat_arrays(parts), place, skipped)


def _count_of_names(row: list[str]) -> int:
    return sum(_is_heading(cell) or bool(_NAMES_TYPES.fullmatch(_words(cell))) for cell in row)


def _unnamed_columns(sample: list[list[str]], fits: np.ndarray) -> list[int]:
    """The first column of entries and any further ones, but not the feed's name or its links to reports."""
    counts = fits.sum(axis=0)
    rows = [row + [""] * (len(counts) - len(row)) for row, own in zip(sample, fits, strict=True) if own.any()]
    cells = {
        at: [row[at].strip() for row in rows if row[at].strip()] for at in np.flatnonzero(counts).tolist()
    }
    full = [at for at in cells if 2 * counts[at] >= len(cells[at])]
    varied = [at for at in full if not _have_one_host(cells[at])] or full[:1]
    plain = [at for at in varied if not any(cell.startswith("http") and "://" in cell for cell in cells[at])]
    return (plain if plain[:1] == varied[:1] else varied) or [int(counts.argmax())]


def _have_one_host(cells: list[str]) -> bool:
    return len(cells) > 1 and len({cell.split("://")[-1].split("/")[0] for cell in cells}) == 1


def _by_type(parts: list[pa.Array], types: pa.Array) -> tuple[list[pa.Array], int]:
    """Without the rows of other kinds, and their count. A type can also be a threat's, such as `phishing`."""
    encoded = types.dictionary_encode()
    kinds = list(map(_words, encoded.dictionary.to_pylist()))

    def rows_of(chosen: list) -> np.ndarray:
        return np.array(list(map(bool, chosen)), bool)[encoded.indices.to_numpy()]

    other = rows_of([_NAMES_UNSEEN.search(kind) for kind in kinds])
    # A `uri` can be a path alone.
    doubtful = rows_of([kind == "uri" or (kind and not _NAMES_ENTRIES.search(kind)) for kind in kinds])
    if doubtful.any() and any(map(_NAMES_ENTRIES.search, kinds)):
        other[doubtful] |= ~np.any([is_entry(part.filter(doubtful)) for part in parts], axis=0)
    parts = [pc.if_else(other, "", part) for part in parts]
    if (pairs := rows_of([kind == "domain ip" for kind in kinds])).any():  # MISP's `name|address`
        parts = [
            pc.if_else(pairs, pc.replace_substring_regex(part, dropped, ""), rest)
            for part in parts
            for dropped, rest in ((r"\|.*", part), (r".*\|", ""))
        ]
    return parts, int(other.sum())


def _from_stix(text: str) -> Entries:
    objects = msgspec.json.decode(text, type=_Bundle).objects or [msgspec.json.decode(text, type=_StixObject)]
    # Nearly every pattern is one comparison, and those are read all at once.
    patterns = pa.array([None if one.revoked else one.pattern for one in objects], pa.string())
    is_simple = np.asarray(pc.match_substring_regex(patterns, _SIMPLE).fill_null(False))
    simple = pc.list_element(pc.split_pattern(patterns.filter(is_simple), "'"), 1)
    texts, owners, skipped = [], np.flatnonzero(is_simple).tolist(), 0
    for at in np.flatnonzero(~is_simple).tolist():
        one = objects[at]
        if one.type == "indicator" and not one.revoked:
            values = _stix_values(one.pattern) if one.pattern_type == "stix" else []
            skipped += not values
        else:
            values = [one.value] if one.type in _STIX_TYPES and isinstance(one.value, str) else []
        texts += values
        owners += [at] * len(values)
    return Entries(
        pa.concat_arrays([simple, pa.array(texts, pa.string())]), lambda at: objects[owners[at]].id, skipped
    )


def _stix_values(pattern: str) -> list[str]:
    """The addresses, names and fingerprints that a pattern asks for. Its other conditions are dropped."""
    return [
        re.sub(r"\\(.)", r"\1", value) if "\\" in value else value
        for kind, field, negated, _, value in _COMPARISON.findall(pattern)
        if not negated
        and (kind in _STIX_TYPES or field.endswith(("_ref.value", "ja3", "ja4")) or "ja3" in kind)
    ]
