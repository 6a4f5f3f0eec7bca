"""The ways in which a text may be read, the likeliest first: as it is, or as what it wraps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports.dialects import WRAPPER
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.parsing import documents, prefixes, ragged
from flowguard.readers.exports.parsing.blocks import MAX_COLUMNS, TextFile, as_lines, split_lines
from flowguard.readers.exports.parsing.documents import ITEM, Document
from flowguard.readers.exports.parsing.header import open_delimited, open_wrapper
from flowguard.readers.exports.parsing.json_records import is_json, open_json
from flowguard.readers.exports.parsing.prefixes import MESSAGE, TIME, Prefixed
from flowguard.readers.exports.parsing.wrapped import Wrapped
from flowguard.readers.exports.tools import tool_dialects
from flowguard.readers.sources import HEAD_BYTES, Source

MAX_WRAPPERS = 4  # around one another
_MOST_COLUMNS = 3  # of a wrapper, that are looked into
_LIKE_A_RECORD = r"([\s,;|].*){5}"
_MOST_LINES = 20_000  # of those that a format is told from


def readings(source: Source, start: str, mapping: UserMapping) -> Iterator[TextFile]:
    """`start` is the beginning of the source's text. A reading may lack columns."""
    return _Search(source, mapping, MAX_WRAPPERS).of_text(start)


def other_lines(reading: TextFile, start: str) -> str:
    """Of the lines in a wrapper, those that the reading sets aside as other programs'."""
    others = []
    while isinstance(reading, Wrapped) and (
        texts := _samples(reading.outer, start, [reading.column]).get(reading.column)
    ):
        lines = split_lines(texts.encode())
        own = reading.inner.owns(lines)
        others += lines.filter(~own).to_pylist()
        reading, start = reading.inner, "\n".join(lines.filter(own).to_pylist())
    return "\n".join(filter(None, others))


@dataclass(frozen=True)
class _Search:
    source: Source
    mapping: UserMapping
    wrappers_left: int

    def of_text(self, start: str) -> Iterator[TextFile]:
        return self._of_json(start) if is_json(start) else self._of_lines(start)

    def _of_json(self, start: str) -> Iterator[TextFile]:
        for dialect in tool_dialects():
            for pattern, key in dialect.listed_in.items():
                if re.search(pattern, start[:HEAD_BYTES]):  # even if the lists are empty
                    records = ragged.open_laid_out(self.source, dialect, self.mapping)
                    yield Wrapped.of(self._document(key), ITEM, replace(records, is_alone=True))
        if not documents.is_document(start):
            yield from self._of_objects(start)
            yield from self._in_lists(start, documents.list_keys(start))
        elif 0 in self._document(None).parse(start.encode(), [ITEM]).damaged:
            # One object that is too large to decode: what is found in it would be a list without its start.
            yield from self._in_lists(start, [*documents.list_keys(start), None])
        else:
            yield from self._in_lists(start, [None, *documents.list_keys(start)])

    def _in_lists(self, start: str, keys: Sequence[str | None]) -> Iterator[TextFile]:
        for key in keys if self.wrappers_left else ():
            document = self._document(key)
            for items in _samples(document, start, [ITEM]).values():
                read = self._deeper._of_objects if items.startswith("{") else self._deeper._of_lines
                yield from (Wrapped.of(document, ITEM, inner) for inner in read(items))

    def _of_objects(self, start: str) -> Iterator[TextFile]:
        if records := open_json(self.source, start, self.mapping):
            yield records
            yield from self._in_columns(records, start, records.texts)

    def _of_lines(self, start: str) -> Iterator[TextFile]:
        start = "\n".join(start.split("\n", _MOST_LINES)[:_MOST_LINES])
        for prefix in (prefixes.SYSLOG, prefixes.TIME_ALONE):
            if lines := prefixes.lines_with(prefix, start):
                yield from self._in_columns(self._prefixed(prefix), lines, [MESSAGE])
        as_logs = ragged.ragged_logs(self.source, start, self.mapping)
        if self.wrappers_left == MAX_WRAPPERS:  # they hold other events too, and a wrapper sets those aside
            as_logs = (Wrapped.of(self._prefixed(None), MESSAGE, log) for log in as_logs)
        if any(ragged.ragged_logs(self.source, start.partition("\n")[0] + "\n", self.mapping)):
            yield from as_logs  # the first line is no header, which spares the search for one
        yield from self._of_table(start)
        if objects := "\n".join(re.findall(r'(?m)^[^{\n]*+\{\s*"[^"].*', start)):
            yield from self._in_columns(self._prefixed(prefixes.BEFORE_JSON), objects, [MESSAGE])
        yield from as_logs

    def _of_table(self, start: str) -> Iterator[TextFile]:
        table, wrapper = open_delimited(self.source, start, self.mapping), open_wrapper(self.source, start)
        # What a wrapper holds may pass for a header, but it comes after the wrapper's own.
        is_doubtful = table and wrapper and len(wrapper.names) > 1 and wrapper.first_line < table.first_line
        if table and not is_doubtful:
            yield table
        if wrapper and len(wrapper.names) <= MAX_COLUMNS:
            rows = "".join(start.split("\n", wrapper.first_line - 1)[wrapper.first_line - 1 :])
            yield from self._in_columns(wrapper, rows, wrapper.names)
        if table and is_doubtful:
            yield table

    def _in_columns(self, outer: TextFile, start: str, names: list[str]) -> Iterator[TextFile]:
        if self.wrappers_left and names:
            for name, texts in _samples(outer, start, names).items():
                yield from (Wrapped.of(outer, name, inner) for inner in self._deeper.of_text(texts))

    @property
    def _deeper(self) -> "_Search":
        return replace(self, wrappers_left=self.wrappers_left - 1)

    def _document(self, key: str | None) -> Document:
        return Document(self.source, WRAPPER, [ITEM], key)

    def _prefixed(self, prefix: str | None) -> Prefixed:
        has_time = prefix in (prefixes.SYSLOG, prefixes.TIME_ALONE)
        return Prefixed(self.source, WRAPPER, [MESSAGE, TIME] if has_time else [MESSAGE], prefix)


def _samples(outer: TextFile, start: str, names: list[str]) -> dict[str, str]:
    """The first lines of the columns that may hold records, the longest first."""
    table = outer.parse(start.encode(), names).table if start else pa.table({})
    found = {}
    for name in names if len(table) else ():
        texts = pc.ascii_trim(table[name].combine_chunks().drop_null().cast(pa.string()), " \r\n")
        if len(texts) and (name == ITEM or pc.any(pc.match_substring_regex(texts, _LIKE_A_RECORD)).as_py()):
            found[name] = as_lines(texts).decode()
    return dict(sorted(found.items(), key=lambda column: -len(column[1]))[:_MOST_COLUMNS])
