"""`app_protocol`, from the words with which a tool that reads content names a flow's protocols."""

import numpy as np
import pyarrow as pa

from flowguard.protocols.registry import services
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns

_SERVICES = services()
_NAMES = pa.array([service.name for service in _SERVICES])


def app_protocols(block: Block, record: Columns) -> pa.Array:
    """Of several in one cell, the one that would win in packets. An unknown word counts for none."""
    cells = block.raw("services").dictionary_encode(null_encoding="encode")
    texts, places = values.without_blanks(cells.dictionary).to_pylist(), cells.indices.to_numpy()
    listed = [set((text or "").lower().replace(",", " ").split()) for text in texts]
    chosen = np.full(block.count, -1, np.int8)
    for number, service in reversed(list(enumerate(_SERVICES))):
        named = np.array([not words.isdisjoint(service.words.split()) for words in listed])
        if named.any():
            rows = named[places]
            if service.transport:
                rows &= record["protocol"] == service.transport
            if service.port:
                rows &= (record["src_port"] == service.port) | (record["dst_port"] == service.port)
            chosen[rows] = number
    return _NAMES.take(pa.array(chosen, mask=chosen < 0))
