"""Filling a column's nulls from other columns."""

import pyarrow as pa
import pyarrow.compute as pc


def first_known(*columns: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Each row's first value that is not null. `pc.coalesce` would copy even when only one column has any."""
    stating = [column for column in columns if column.null_count < len(column)] or [columns[0]]
    return pc.coalesce(*stating) if len(stating) > 1 else stating[0]
