"""The flow table: one row per two-way flow, client first, bytes counted at the IP layer.

What a source does not record is null, never zero. A flow that had no reply has `dst_packets` 0.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.registry import COLUMNS

IDLE_TIMEOUT = 120  # seconds
ACTIVE_TIMEOUT = 1800  # seconds
MICROSECONDS = 1_000_000

# A source's own columns (a benchmark's fields, a label) may follow the schema's, under this prefix.
FIELD_PREFIX = "field."

ADDRESS = pa.binary(16)  # network byte order; IPv4 as ::ffff:a.b.c.d

SIDES = ("src", "dst")
# Of each side: packet sizes in bytes, and gaps between its packets in seconds; sample deviations.
PACKET_STATISTICS = ("size_min", "size_max", "size_std", "gap_mean", "gap_max", "gap_std")

SCHEMA = pa.schema(
    [
        ("input", pa.int32()),  # index of the input that holds the flow's first record
        ("row", pa.int64()),  # 1-based data row of that record, in an export
        ("start", pa.timestamp("us", "UTC")),
        ("duration", pa.float64()),  # seconds
        ("src_ip", ADDRESS),
        ("src_port", pa.uint16()),  # ICMP: the type
        ("dst_ip", ADDRESS),
        ("dst_port", pa.uint16()),  # ICMP: the reply's type if there is one, else the code
        ("protocol", pa.uint8()),
        ("src_packets", pa.int64()),
        ("src_bytes", pa.int64()),
        ("dst_packets", pa.int64()),
        ("dst_bytes", pa.int64()),
        # TCP flags that each side sent, ORed. A source with one set for both sides fills only src_flags.
        ("src_flags", pa.uint8()),
        ("dst_flags", pa.uint8()),
        *[(f"{side}_{statistic}", pa.float32()) for side in SIDES for statistic in PACKET_STATISTICS],
        *[(column.name, column.type) for column in COLUMNS if column.since == 1],  # the protocols' own
        ("application", pa.string()),
        # Seconds for which a TCP connection had been open when the flow began: 0 unless a time-out cut it.
        ("connection_age", pa.float64()),
        *[(column.name, column.type) for column in COLUMNS if column.since > 1],
        # Whether a side's first packet still had a hop limit that systems start with, so passed no router.
        *[(f"{side}_on_link", pa.bool_()) for side in SIDES],
    ]
)


def flow_table(columns: Mapping[str, Any]) -> pa.Table:
    """Build a flow table from arrays. Absent columns are null, and so is NaN."""
    rows = len(next(iter(columns.values())))
    table = {
        field.name: _column(columns[field.name], field.type)
        if field.name in columns
        else pa.nulls(rows, field.type)
        for field in SCHEMA
    }
    return pa.table(table | {name: values for name, values in columns.items() if name not in table})


def _column(values: Any, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values, from_pandas=True)
    return values.cast(kind)


def numbers(flows: pa.Table, name: str, missing: int) -> np.ndarray:
    """An integer or time column as int64, with `missing` in place of null."""
    column = flows[name].cast(pa.int64())
    return np.asarray((column.fill_null(missing) if column.null_count else column).to_numpy())
