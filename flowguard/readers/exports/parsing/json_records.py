"""JSON records, one to a line. `documents` brings those of an array, or pretty-printed ones, to that form."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from flowguard.readers.exports.dialects import Dialect, simplified, split_names
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.parsing.blocks import MAX_COLUMNS, ParsedRows, TextFile, count_lines
from flowguard.readers.exports.recognition import recognise
from flowguard.readers.exports.values import mask
from flowguard.readers.sources import HEAD_BYTES, Source

SAMPLE = 2000  # records that the keys are learnt from
MAX_DEPTH = 3  # of the keys that are looked at
_ROOT_DEPTH, _MOST_ROOTS = 2, 12  # of the objects in which a wrapped record is looked for
_ROOT_SAMPLE = 100  # records that those objects are learnt from
_FEW_ROLES = 4  # an inner object with fewer known columns is only a part of the record
NOT_JSON = "not a JSON object"

KeyPath = tuple[str, ...]
# In a path that a dialect names, as in dns.queries.0.rrname and dns.answers.*.rdata.
_FIRST_ITEM, _EVERY_ITEM = "0", "*"
_TEXTS = pa.list_(pa.string())
NumberedRecord = tuple[int, dict[str, Any] | None]  # a line, and the record that starts there if it is sound


@dataclass
class JsonRecords(TextFile):
    paths: dict[str, KeyPath]
    types: dict[str, pa.DataType]  # as last seen; a block that disagrees is parsed the slow way
    texts: list[str]  # the keys whose values have been texts

    def owns(self, lines: pa.Array) -> np.ndarray:
        return mask(pc.starts_with(lines, "{"))

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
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
        return ParsedRows(table, lines, span, {line: NOT_JSON for line, record in found if record is None})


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


DECODER = json.JSONDecoder(parse_int=float, strict=False)


def _records_of_lines(text: str) -> Iterator[NumberedRecord]:
    for number, line in enumerate(text.split("\n")):
        line = line.strip(" \t\ufeff,")
        if line and not line.startswith(("#", "//", "```")):
            try:
                record = DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            yield number, record if isinstance(record, dict) else None


def _key_paths(record: dict[str, Any], above: KeyPath = ()) -> Iterator[KeyPath]:
    for key, value in record.items():
        if not key.isprintable():
            continue
        if not isinstance(value, dict):
            yield (*above, key)
        elif len(above) + 1 < MAX_DEPTH:
            yield from _key_paths(value, (*above, key))


def is_json(start: str) -> bool:
    """An object near the start will do, as the first line of a cut log may be the end of another."""
    return bool(re.match(r'\s*\[\s*(\{|\]\s*\Z)|\s*\{|(.*\n){1,3}\s*\{\s*"', start[:HEAD_BYTES]))


def open_json(source: Source, start: str, mapping: UserMapping) -> JsonRecords | None:
    """The records are the lines' objects, or if those lack columns, the best of the objects inside them."""
    sample = [record for _, record in islice(_records_of_lines(start), SAMPLE) if record is not None]
    if not sample:
        return None
    best, fit = _records_at((), source, sample, mapping)
    for root in _roots(sample[:: len(sample) // _ROOT_SAMPLE + 1]):
        if 2 * fit.flows > len(sample):  # a few odd records must not decide
            break
        inner, inner_fit = _records_at(root, source, sample, mapping)
        if inner_fit > fit and (inner_fit.is_complete or inner_fit.roles >= _FEW_ROLES):
            best, fit = inner, inner_fit
    bound = {name for column in best.dialect.bind(best.names).values() for name in column.names}
    best.types = {name: _column(sample, best.paths[name]).type for name in bound}
    if not fit.is_complete and len(best.names) <= MAX_COLUMNS:
        best.texts = [name for name in best.names if str in map(type, _values(sample, best.paths[name]))]
    return best


class _Fit(NamedTuple):
    is_complete: bool
    flows: int  # the records that have a destination port, if it is complete
    roles: int


def _records_at(
    root: KeyPath, source: Source, sample: list[dict[str, Any]], mapping: UserMapping
) -> tuple[JsonRecords, _Fit]:
    records = [record for record in _values(sample, root) if isinstance(record, dict)]
    seen = dict.fromkeys(path for record in records for path in _key_paths(record))
    paths = {".".join(path): path for path in seen}
    dialect = recognise(list(paths), mapping)
    roles = len(dialect.bind(list(paths)))
    paths |= _optional_paths(dialect, paths)
    bound = dialect.bind(list(paths))
    is_complete = not dialect.missing(bound)
    ports = bound["dst_port"].names if is_complete and "dst_port" in bound else ()
    flows = sum(port is not None for name in ports for port in _values(records, paths[name]))
    rooted = {name: root + path for name, path in paths.items()}
    return JsonRecords(source, dialect, list(paths), rooted, {}, []), _Fit(is_complete, flows, roles)


def _roots(sample: list[dict[str, Any]]) -> list[KeyPath]:
    """The inner objects with the most keys."""
    paths = (path for record in sample for path in _key_paths(record))
    sizes = Counter(path[:depth] for path in paths for depth in range(1, min(len(path), _ROOT_DEPTH + 1)))
    return [root for root, _ in sizes.most_common(_MOST_ROOTS)]


def _optional_paths(dialect: Dialect, seen: dict[str, KeyPath]) -> dict[str, KeyPath]:
    """Tools leave out the keys that a record does not need, so some may first appear much later."""
    known = set(map(simplified, seen))
    objects = {path[:depth] for path in seen.values() for depth in range(1, len(path))}
    paths = {}
    for name in chain(*map(split_names, [dialect.optional_keys, *dialect.log_fields.values()])):
        path = (name,) if dialect.flat_keys else tuple(name.split("."))
        if simplified(name) not in known and path not in objects:
            paths[name] = path
    return paths
