"""Text from a library or a log, spelled and cut as the parsers do with text from packets."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column
from flowguard.protocols.distinct import map_distinct
from flowguard.protocols.patterns import matches

_UNPRINTABLE = re.compile(rb"[^ -~]")
_ONE_BYTE = r"(?:\\x[0-9a-f]{2}|.)"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda byte: b"\\x%02x" % ord(byte[0]), text.encode()).decode()


def all_printable(texts: pa.Array) -> pa.Array:
    odd = matches(texts, "[^ -~]")
    if not odd.any():
        return texts
    return pc.replace_with_mask(texts, odd, map_distinct(printable, [texts.filter(odd)], pa.string()))


def as_from_packets(texts: pa.Array, column: Column) -> pa.Array:
    texts = all_printable(pc.ascii_lower(texts) if column.lower_case else texts)
    long = pc.greater(pc.binary_length(texts), column.limit).fill_null(False)
    if not column.limit or not long.true_count:
        return texts
    cut = map_distinct(partial(_within_limit, column=column), [texts.filter(long)], pa.string())
    return pc.replace_with_mask(texts, long, cut)


def _within_limit(text: str, column: Column) -> str | None:
    """An escaped byte counts once."""
    start = re.match(f"{_ONE_BYTE}{{0,{column.limit}}}", text)
    assert start
    return None if column.whole and start.end() < len(text) else start[0]
