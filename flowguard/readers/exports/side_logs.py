"""Read the logs that the protocols declare, as side records: they describe a flow and add no packets."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.logs import SideLog
from flowguard.protocols.registry import COLUMNS
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns

IS_SIDE_RECORD = "is_side_record"  # a column of the records, until they are merged
_DECLARED = {column.name: column for column in COLUMNS}


def protocol_columns(block: Block) -> Columns:
    """The protocols' columns that the dialect finds in a flow's own row."""
    return {name: _declared_column(block, name, name) for name in _DECLARED if name in block}


def add_side_records(block: Block, record: Columns) -> None:
    """In a mixed stream they stay counted as skipped. In a log of their own, they are the rows in use."""
    own_file, is_side = bool(block.export.dialect.flows_in), np.zeros(block.count, bool)
    for log in block.export.dialect.side_logs:
        rows = np.ones(block.count, bool) if own_file else block.has_event(log.name)
        if not rows.any():
            continue
        fields = {key: _log_field(block, log, key) for key in log.fields}
        if log.ports:
            rows &= np.isin(record["src_port"], log.ports) | np.isin(record["dst_port"], log.ports)
        if log.needs:
            rows &= values.mask(fields[log.needs].is_valid())
        if own_file:
            block.skip(f"not {log.name.upper()}", ~rows)
        if log.transport:
            record["protocol"][rows & np.isnan(record["protocol"])] = log.transport
        for name, column in log.derive(fields).items():
            record[name] = pc.if_else(rows, column, record.get(name))
        is_side |= rows
    if not is_side.any():
        return
    logged = block.export.clock.read(block.raw("logged"))[0] if "logged" in block else record["start"]
    if not own_file:
        addressed = values.mask(pc.and_(record["src_ip"].is_valid(), record["dst_ip"].is_valid()))
        block.side_records = is_side & addressed & ~np.isnan(logged)
    # A microsecond late, so that a request that opens its flow sorts after the flow's own record.
    record["start"] = np.where(is_side, logged + 1, record["start"])
    record[IS_SIDE_RECORD] = pa.array(is_side)


def _log_field(block: Block, log: SideLog, key: str) -> pa.Array:
    if key in _DECLARED:
        logged = _declared_column(block, log.role(key), key)
        mapped = key in block.export.dialect.mapped
        return pc.coalesce(_declared_column(block, key, key), logged) if mapped else logged
    return block.typed(log.role(key), pa.float64() if key in log.numbers else pa.string())


def _declared_column(block: Block, role: str, name: str) -> pa.Array:
    column = block.typed(role, _DECLARED[name].type)
    return pc.utf8_lower(column) if _DECLARED[name].lower_case else column
