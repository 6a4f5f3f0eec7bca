"""A batch of openings, read by each protocol's parser into columns of the flow table."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column, Protocol
from flowguard.protocols.opening import Openings
from flowguard.protocols.registry import APP_PROTOCOL, PROTOCOLS
from flowguard.protocols.texts import Texts, text_room

TEXT_BYTES = 8 << 20  # that a parser writes before they are turned into columns


def read_openings(openings: Openings) -> pa.Table:
    """A row for each opening. Where protocols share a column, the first that fills it wins."""
    count = len(openings.connections)
    columns = {APP_PROTOCOL.name: pa.nulls(count, APP_PROTOCOL.type)}
    for protocol in PROTOCOLS:
        if protocol.openings and len(openings.turns):
            for name, values in _columns_of(protocol, openings):
                columns[name] = pc.coalesce(columns[name], values) if name in columns else values
    return pa.table(columns)


def _columns_of(protocol: Protocol, openings: Openings) -> Iterator[tuple[str, pa.Array]]:
    parser = protocol.openings
    assert parser
    fields = (*protocol.columns, *parser.working_fields)
    blank = np.zeros(1, [(field.name, _storage(field)) for field in fields])
    for field in fields:
        blank[field.name] = 0 if field.limit else -1
    room, shown = text_room(field.limit for field in fields), np.zeros(len(openings.connections), bool)
    found, first = np.empty(len(shown), blank.dtype), 0
    while first < len(shown):
        texts = Texts.empty(TEXT_BYTES + room)
        last = parser.read(openings, first, blank, found, shown, texts, room)
        if count := np.count_nonzero(shown):
            read = {field.name: _array(found[field.name][:count], field, texts) for field in fields}
            read |= parser.derive(read)
            rows = pa.array(np.cumsum(shown) - 1, mask=~shown)
            for column in protocol.columns:
                if read[column.name].null_count < count:
                    yield column.name, read[column.name].cast(column.type).take(rows)
            if protocol.names_flows:
                yield APP_PROTOCOL.name, pc.if_else(shown, protocol.name, None)
        first, shown[:] = last, False


def _storage(field: Column) -> type:
    return np.float64 if pa.types.is_floating(field.type) else np.int64


def _array(values: np.ndarray, field: Column, texts: Texts) -> pa.Array:
    if field.limit:
        return texts.column(values, field.type)
    missing = values < 0
    if pa.types.is_integer(field.type):  # a count stops at the most that its column holds
        values = np.minimum(values, min(np.iinfo(field.type.to_pandas_dtype()).max, 2**63 - 1))
    return pa.array(np.maximum(values, 0), mask=missing).cast(field.type)
