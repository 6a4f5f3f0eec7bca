"""Templates of NetFlow v9 (RFC 3954) and IPFIX (RFC 7011): where each element lies in a record."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.readers.binary.signatures import FIRST_DATA_SET, IPFIX_OPTIONS, IPFIX_TEMPLATES, V9_OPTIONS
from flowguard.readers.binary.statements import UNKNOWN

MAX_FIELDS = 1 << 19  # in all the different templates together
VARIABLE = 0xFFFF  # as a field's length
REVERSE = 1 << 16  # added to an element's number, for its counterpart in the other direction
_REVERSE_ENTERPRISE = 29305  # RFC 5103
_ENTERPRISE_BIT = 0x8000
_IGNORED = -1  # as an element's number
_REMEMBERED_BYTES = 4 << 20

Fields = tuple[tuple[int, int], ...]  # each one's element and length


@dataclass(frozen=True)
class Field:
    run: int
    offset: int  # within the run
    length: int


class Layout:
    """A record is runs of fields of fixed length, with one of variable length between each two."""

    def __init__(self, fields: Sequence[tuple[int, int]], is_options: bool = False) -> None:
        self.is_options = is_options
        self.fields: dict[int, Field] = {}
        runs = [0]
        for element, length in fields:
            self.fields.setdefault(element, Field(len(runs) - 1, runs[-1], length))
            if length == VARIABLE:
                runs.append(0)
            else:
                runs[-1] += length
        self.runs = np.array(runs, np.int64)
        self.shortest = sum(runs) + len(runs) - 1


class Templates:
    """Numbers the different layouts. Exporters repeat their templates, often in every message."""

    def __init__(self) -> None:
        self.layouts: list[Layout] = []
        self._numbers: dict[tuple[Fields, bool], int] = {}
        self._sets: dict[tuple[int, bytes], list[tuple[int, int]]] = {}
        self._fields = self._bytes = 0

    def number(self, fields: Fields, is_options: bool = False) -> int:
        if (fields, is_options) not in self._numbers:
            if self._fields + len(fields) > MAX_FIELDS or not any(length for _, length in fields):
                return UNKNOWN
            self._fields += len(fields)
            self._numbers[fields, is_options] = len(self.layouts)
            self.layouts.append(Layout(fields, is_options))
        return self._numbers[fields, is_options]

    def as_table(self) -> pa.Table:
        """The layouts, in order of number."""
        return pa.Table.from_pylist([{"fields": one[0], "is_options": one[1]} for one in self._numbers])

    def defined_in(self, set_id: int, body: bytes) -> list[tuple[int, int]]:
        """Each template's id, and its layout's number."""
        if (set_id, body) not in self._sets:
            self._bytes += len(body)
            if self._bytes > _REMEMBERED_BYTES:
                self._sets, self._bytes = {}, 0
            is_options = set_id in (V9_OPTIONS, IPFIX_OPTIONS)
            parsed = _parse(set_id, body)
            self._sets[set_id, body] = [(name, self.number(fields, is_options)) for name, fields in parsed]
        return self._sets[set_id, body]


def _parse(set_id: int, body: bytes) -> Iterator[tuple[int, Fields]]:
    """A template that is cut has no fields, so that its data is not read by an older one."""
    at = 0
    while at + 4 <= len(body):
        name, count = struct.unpack_from(">HH", body, at)
        at += 4
        if not count and set_id != V9_OPTIONS:
            continue  # padding, or a withdrawal: a new template must precede new data
        if name < FIRST_DATA_SET:
            return
        try:
            fields, at = _fields(set_id, body, at, count)
        except struct.error:
            yield name, ()
            return
        yield name, fields


def _fields(set_id: int, body: bytes, at: int, count: int) -> tuple[Fields, int]:
    scopes = 0  # version 9 numbers these apart from the elements
    if set_id == V9_OPTIONS:  # it gives bytes, of the scopes and then of the options
        scopes = count // 4
        count = scopes + struct.unpack_from(">H", body, at)[0] // 4
    if set_id in (V9_OPTIONS, IPFIX_OPTIONS):
        at += 2
    fields = []
    for place in range(count):
        element, length = struct.unpack_from(">HH", body, at)
        at += 4
        if set_id >= IPFIX_TEMPLATES and element & _ENTERPRISE_BIT:
            (enterprise,) = struct.unpack_from(">I", body, at)
            at += 4
            element = element - _ENTERPRISE_BIT + REVERSE if enterprise == _REVERSE_ENTERPRISE else _IGNORED
        fields.append((element if place >= scopes else _IGNORED, length))
    return tuple(fields), at
