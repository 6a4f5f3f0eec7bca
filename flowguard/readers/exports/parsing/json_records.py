"""JSON records: one to a line, or pretty-printed, or in an array."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from flowguard.errors import InputError
from flowguard.readers.exports.dialects import simplified, split_names
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.parsing.blocks import (
    MAX_LINE,
    ParsedRows,
    PendingBlock,
    TableFile,
    count_lines,
    head_text,
    line_blocks,
    open_text,
)
from flowguard.readers.exports.recognition import recognise
from flowguard.readers.inputs import Progress
from flowguard.readers.sources import Source

SAMPLE = 2000  # records that the keys are learnt from
MAX_DEPTH = 3  # of the keys that are looked at
_BLOCK_RECORDS = 1 << 14
_NOT_JSON = "not a JSON object"
_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
_WRAPPER = re.compile(r'\s*\{\s*"[^"]{1,40}"\s*:\s*(?=\[\s*\{)')  # {"flows": [
_NEXT_RECORD = re.compile(r"\n[ \t]*(?=\{)|\}\s*,\s*(?=\{)")

KeyPath = tuple[str, ...]
# In a path that a dialect names, as in dns.queries.0.rrname and dns.answers.*.rdata.
_FIRST_ITEM, _EVERY_ITEM = "0", "*"
_TEXTS = pa.list_(pa.string())
NumberedRecord = tuple[int, dict[str, Any] | None]  # a line, and the record that starts there if it is sound


@dataclass
class JsonRecords(TableFile):
    paths: dict[str, KeyPath]
    types: dict[str, pa.DataType]  # as last seen; a block that disagrees is parsed the slow way
    one_per_line: bool

    def blocks(self, wanted: Sequence[str], progress: Progress | None) -> Iterator[PendingBlock]:
        if self.one_per_line:
            yield from line_blocks(self.source, partial(self._parse_lines, wanted=wanted), progress)
            return
        with open_text(self.source, progress) as stream:
            records = _records_of_document(stream)
            while found := list(islice(records, _BLOCK_RECORDS)):
                yield partial(self._rows, found, wanted, 0)  # their lines count from the file's start

    def _parse_lines(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        span = count_lines(block)
        schema = pa.schema(_fields({self.paths[name]: self.types.get(name, pa.null()) for name in wanted}))
        try:
            table = arrow_json.read_json(
                pa.BufferReader(block),
                arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except pa.ArrowException:
            table = None
        if table is None or len(table) != span:
            return self._rows(list(_records_of_lines(block.decode())), wanted, span)
        columns = {name: _joined(_nested_column(table, self.paths[name])) for name in wanted}
        return ParsedRows(pa.table(columns), np.arange(span), span)

    def _rows(self, found: list[NumberedRecord], wanted: Sequence[str], span: int) -> ParsedRows:
        records = [record for _, record in found if record is not None]
        columns = {name: _column(records, self.paths[name]) for name in wanted}
        self.types |= {name: column.type for name, column in columns.items() if column.type != pa.null()}
        lines = np.array([line for line, record in found if record is not None], np.int64)
        table = pa.table({name: _joined(column) for name, column in columns.items()})
        return ParsedRows(table, lines, span, {line: _NOT_JSON for line, record in found if record is None})


def _joined(column: pa.Array) -> pa.Array:
    """A list of texts becomes one, with commas, as delimited files have it."""
    if not pa.types.is_list(column.type):
        return column
    items = column.values.cast(pa.string()).fill_null("")
    return pc.binary_join(pa.ListArray.from_arrays(column.offsets, items, mask=column.is_null()), ",")


def _fields(types: dict[KeyPath, pa.DataType]) -> list[pa.Field]:
    nested: dict[str, dict[KeyPath, pa.DataType]] = {}
    for (key, *rest), kind in types.items():
        is_item = key == _EVERY_ITEM and pa.types.is_list(kind)
        nested.setdefault(key, {})[tuple(rest)] = kind.value_type if is_item else kind
    return [pa.field(key, below[()] if () in below else _container(below)) for key, below in nested.items()]


def _container(types: dict[KeyPath, pa.DataType]) -> pa.DataType:
    fields = _fields(types)
    return pa.list_(fields[0].type) if fields[0].name in (_FIRST_ITEM, _EVERY_ITEM) else pa.struct(fields)


def _nested_column(table: pa.Table, path: KeyPath) -> pa.Array:
    return _below(table[path[0]].combine_chunks(), path[1:])


def _below(column: pa.Array, path: KeyPath) -> pa.Array:
    for depth, key in enumerate(path, 1):
        if pa.types.is_list(column.type) and key == _EVERY_ITEM:
            items = _below(column.values, path[depth:])
            return pa.ListArray.from_arrays(column.offsets, items, mask=column.is_null())
        if pa.types.is_list(column.type):
            offsets = column.offsets.to_numpy()
            column = column.values.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0))
        elif pa.types.is_struct(column.type):
            column = pc.struct_field(column, [column.type.get_field_index(key)])
        else:  # the file has a plain value where other records have an object
            return pa.nulls(len(column))
    return column


def _values(values: list[Any], path: KeyPath) -> list[Any]:
    for depth, key in enumerate(path, 1):
        if key == _EVERY_ITEM:
            return [_values(value, path[depth:]) if isinstance(value, list) else None for value in values]
        if key == _FIRST_ITEM:
            values = [{key: value[0]} if value and isinstance(value, list) else value for value in values]
        values = [value.get(key) if isinstance(value, dict) else None for value in values]
    return values


def _column(records: list[dict[str, Any]], path: KeyPath) -> pa.Array:
    values = _values(records, path)
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {float} or kinds == {bool}:
        return pa.array(values)
    if kinds == {list}:
        return pa.array([value and list(map(_text, value)) for value in values], _TEXTS)
    return pa.array(list(map(_text, values)), pa.string())


def _text(value: Any) -> bytes | None:
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return None if value is None else str(value).encode(errors="replace")


_DECODER = json.JSONDecoder(parse_int=float, strict=False)


def _records_of_lines(text: str) -> Iterator[NumberedRecord]:
    for number, line in enumerate(text.split("\n")):
        line = line.strip(" \t\ufeff,")
        if line and not line.startswith(("#", "//", "```")):
            try:
                record = _DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            yield number, record if isinstance(record, dict) else None


def _records_of_document(stream: TextIO) -> Iterator[NumberedRecord]:
    """Each top-level object in turn, keeping at least MAX_LINE characters ahead in memory."""
    text, more = stream.read(2 * MAX_LINE), True
    wrapper = _WRAPPER.match(text)
    line, counted, at = 0, 0, wrapper.end() if wrapper else 0
    while True:
        if more and len(text) - at < MAX_LINE:
            following = stream.read(4 * MAX_LINE)
            line += text.count("\n", counted, at)
            text, more, counted, at = text[at:] + following, bool(following), 0, 0
            continue
        between = _BETWEEN.match(text, at)
        if between and between.end() > at:
            at = between.end()
            continue
        if at == len(text) or (wrapper and text[at] == "}"):
            return
        line, counted = line + text.count("\n", counted, at), at
        try:
            record, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError):
            following_record = _NEXT_RECORD.search(text, at)
            record, at = None, following_record.end() if following_record else len(text)
        yield line, record if isinstance(record, dict) else None


def _key_paths(record: dict[str, Any], above: KeyPath = ()) -> Iterator[KeyPath]:
    for key, value in record.items():
        if not key.isprintable():
            continue
        if not isinstance(value, dict):
            yield (*above, key)
        elif len(above) + 1 < MAX_DEPTH:
            yield from _key_paths(value, (*above, key))


def is_json(source: Source) -> bool:
    """An object near the start will do, as the first line of a cut log may be the end of another."""
    return bool(re.search(r'\A\s*\[\s*(\{|\]\s*\Z)|\A\s*\{|\A(.*\n){1,3}\s*\{"', head_text(source)))


def open_json(source: Source, mapping: UserMapping) -> JsonRecords:
    with open_text(source) as stream:
        start = stream.read(MAX_LINE)
    is_document = (
        start.lstrip().startswith("[") or _WRAPPER.match(start) or re.match(r"\s*\{[^}\n]*\n\s+\"", start)
    )
    with open_text(source) as stream:
        found = _records_of_document(stream) if is_document else _records_of_lines(start)
        sample = [record for _, record in islice(found, SAMPLE) if record is not None]
    if not sample:
        raise InputError("the JSON holds no flow records")
    seen = dict.fromkeys(path for record in sample for path in _key_paths(record))
    paths = {".".join(path): path for path in seen}
    dialect = recognise(list(paths), mapping)
    # Tools leave out the keys that a record does not need, so some may first appear much later.
    known = set(map(simplified, paths))
    objects = {path[:depth] for path in seen for depth in range(1, len(path))}
    for name in chain(*map(split_names, [dialect.optional_keys, *dialect.log_fields.values()])):
        path = (name,) if dialect.flat_keys else tuple(name.split("."))
        if simplified(name) not in known and path not in objects:
            paths[name] = path
    bound = {name for column in dialect.bind(list(paths)).values() for name in column.names}
    types = {name: _column(sample, paths[name]).type for name in bound}
    return JsonRecords(source, dialect, list(paths), paths, types, not is_document)
