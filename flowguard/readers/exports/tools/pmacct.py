"""pmacct's print plugin, as CSV or JSON."""

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports import values
from flowguard.readers.exports.any_table import ANY_TABLE
from flowguard.readers.exports.block import Block
from flowguard.readers.exports.unknown_tool import UnknownToolHook


class PmacctHook(UnknownToolHook):
    def respelled(self, block: Block, role: str, cells: pa.Array) -> pa.Array:
        """An end that it does not know is the start of 1970, in local time."""
        if role == "end" and values.is_text(cells):
            return pc.if_else(pc.match_substring_regex(cells, "^(1969-12-31|1970-01-01)"), None, cells)
        return cells


PMACCT = ANY_TABLE.variant(
    "pmacct",
    {
        "start": "timestamp_start, timestamp_min, timestamp_arrival, stamp_inserted",
        "end": "timestamp_end, timestamp_max",
    },
    signatures=[
        f"{source}, packets, bytes, {time}"
        for source in ("SRC_IP", "ip_src")
        for time in ("timestamp_start", "timestamp_min", "timestamp_arrival", "stamp_inserted")
    ],
    hook=PmacctHook(),
    writes_local_time=True,
)
DIALECTS = [PMACCT]
