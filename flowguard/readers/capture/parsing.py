"""A batch of openings, read by each protocol's parser into columns of the flow table."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flowguard.protocols.declaration import Column, Protocol
from flowguard.protocols.nulls import Part, from_parts, nullable
from flowguard.protocols.opening import Openings
from flowguard.protocols.registry import APP_PROTOCOL, PROTOCOLS
from flowguard.protocols.texts import Texts, text_room

TEXT_BYTES = 16 << 20  # that a parser writes before they are turned into columns


def read_openings(openings: Openings) -> pa.Table:
    """A row for each opening. Where protocols share a column, the first that fills it wins."""
    parts: dict[str, list[Part]] = defaultdict(list)
    texts = Texts.empty(TEXT_BYTES)
    spoke = np.flatnonzero(openings.connections["kept_turns"])
    spoken = openings._replace(connections=openings.connections.take(spoke))
    for protocol in PROTOCOLS:
        if protocol.openings and len(spoke):
            for name, (rows, values) in _parts_of(protocol, spoken, texts):
                parts[name].append(Part(spoke[rows], values))
    count = len(openings.connections)
    columns = {name: from_parts(own, count) for name, own in parts.items()}
    return pa.table({APP_PROTOCOL.name: pa.nulls(count, APP_PROTOCOL.type)} | columns)


def _parts_of(protocol: Protocol, openings: Openings, texts: Texts) -> Iterator[tuple[str, Part]]:
    parser = protocol.openings
    assert parser
    fields = (*protocol.columns, *parser.working_fields)
    blank = np.zeros(1, [(field.name, _storage(field)) for field in fields])
    for field in fields:
        blank[field.name] = 0 if field.limit else -1
    room, shown = text_room(field.limit for field in fields), np.zeros(len(openings.connections), bool)
    assert room < len(texts.buffer)
    found, first = np.empty(len(shown), blank.dtype), 0
    while first < len(shown):
        texts.used[0] = 0
        last = parser.read(openings, first, blank, found, shown, texts, room)
        if len(rows := np.flatnonzero(shown)):
            read = {
                field.name: _array(found[field.name][: len(rows)].copy(), field, texts) for field in fields
            }
            read |= parser.derive(read)
            for column in protocol.columns:
                if read[column.name].null_count < len(rows):
                    yield column.name, Part(rows, read[column.name].cast(column.type))
            if protocol.names_flows:
                yield APP_PROTOCOL.name, Part(rows, pa.repeat(protocol.name, len(rows)))
        first, shown[:] = last, False


def _storage(field: Column) -> type:
    return np.float64 if pa.types.is_floating(field.type) else np.int64


def _array(values: np.ndarray, field: Column, texts: Texts) -> pa.Array:
    known = values > 0 if field.limit else values >= 0
    if not known.any():  # as with every column that is left to `derive`
        return pa.nulls(len(values), field.type)
    if field.limit:
        return texts.column(values, field.type)
    kind = field.type.to_pandas_dtype()
    if pa.types.is_integer(field.type):  # a count stops at the most that its column holds
        values = np.minimum(values, min(np.iinfo(kind).max, 2**63 - 1))
    return nullable((values * known).astype(kind), known)
