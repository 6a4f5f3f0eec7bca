"""Read the logs that the protocols declare, as side records: they describe a flow and add no packets."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import ADDRESS, MICROSECONDS, SCHEMA
from flowguard.protocols.declaration import APP_PROTOCOL
from flowguard.protocols.logs import Arrays, SideLog, first_items
from flowguard.protocols.registry import COLUMNS
from flowguard.protocols.spelling import as_from_packets
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns

# Columns of the records, until they are merged.
IS_SIDE_RECORD = "is_side_record"
FLOW_ID = "flow_id"  # and a role: the tool's own name for a flow

_DECLARED = {column.name: column for column in COLUMNS}


def side_records(records: pa.Table) -> np.ndarray:
    if IS_SIDE_RECORD not in records.column_names:
        return np.zeros(len(records), bool)
    return values.mask(records[IS_SIDE_RECORD].combine_chunks())


def protocol_columns(block: Block) -> Columns:
    """The protocols' columns that the dialect finds in a flow's own row, and its id."""
    columns = {name: _own_column(block, name) for name in _DECLARED if name in block}
    return columns | ({FLOW_ID: first_items(block.text(FLOW_ID))} if FLOW_ID in block else {})


def add_side_records(block: Block, record: Columns) -> None:
    """In a mixed stream they stay among the skipped rows. In a log of their own, they are the rows in use."""
    dialect = block.export.dialect
    if not dialect.side_logs:
        return
    for name in ("src_ip", "dst_ip"):
        record.setdefault(name, pa.nulls(block.count, ADDRESS))
    logged = block.export.clock.read(block.raw("logged"))[0] if "logged" in block else record["start"]
    addressed = values.mask(pc.and_(record["src_ip"].is_valid(), record["dst_ip"].is_valid()))
    is_side = np.zeros(block.count, bool)
    described: Columns = {}
    for log in dialect.side_logs:
        rows = block.kept.copy() if dialect.flows_in else block.has_event(log.name) & ~np.isnan(logged)
        if log.addressed:
            rows &= addressed
        if log.ports:
            rows &= np.isin(record["src_port"], log.ports) | np.isin(record["dst_port"], log.ports)
        fields, rows = _log_fields(block, log, rows)
        if not rows.any():
            continue
        is_side |= rows
        if log.transport:
            record["protocol"][rows & np.isnan(record["protocol"])] = log.transport
        if log.announce:
            block.announced += log.announce({**fields, **_ends(record, logged, rows)})
        for name, column in log.derive(fields).items() if log.derive else ():
            described[name] = _spread(name, column, rows, described.get(name))
    if dialect.flows_in:
        block.skip(f"not {dialect.side_logs[0].name.upper()}", ~is_side)
    else:
        block.side_records = is_side
    if is_side.any():
        _describe(record, described, is_side)
        # A microsecond late, so that a request that opens its flow sorts after the flow's own record.
        record["start"] = np.where(is_side, logged + 1, record["start"])
        record[IS_SIDE_RECORD] = pa.array(is_side)


def _describe(record: Columns, described: Columns, is_side: np.ndarray) -> None:
    for name in record.keys() & {"application", APP_PROTOCOL.name}:  # a side log's `service` is another thing
        record[name] = pc.if_else(is_side, None, record[name])
    for name, column in described.items():
        own = record.get(name)
        record[name] = column if own is None else pc.if_else(is_side, column, _as_array(name, own))


def _as_array(name: str, column: np.ndarray | pa.Array) -> pa.Array:
    return values.to_array(column, SCHEMA.field(name).type) if isinstance(column, np.ndarray) else column


def _ends(record: Columns, logged: np.ndarray, rows: np.ndarray) -> Arrays:
    ends = {name: record[name] for name in ("src_ip", "dst_ip", "src_port", "dst_port")}
    ends["start"] = np.nan_to_num(logged)
    return {name: _as_array(name, column).filter(rows) for name, column in ends.items()}


def _spread(name: str, column: pa.Array, rows: np.ndarray, others: pa.Array | None) -> pa.Array:
    """A column of one log's rows, put among those that other logs have filled."""
    if name in _DECLARED and _DECLARED[name].is_text:
        column = as_from_packets(column.cast(pa.string()), _DECLARED[name])
    if not rows.all():
        column = column.take(pa.array(np.cumsum(rows) - 1, mask=~rows))
    return column if others is None else pc.if_else(rows, column, others)


def _log_fields(block: Block, log: SideLog, rows: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """The fields of those of the rows that can be used, and which they are."""
    if not rows.any():
        return {}, rows
    if block.export.dialect.flows_in:
        fields = {key: _log_field(block, log, key).filter(rows) for key in log.fields}
        usable = block.kept[rows]
    else:  # another log may have a field of the same name, so only this one's rows are read
        own = Block(block.table.filter(rows), block.export)
        fields, usable = {key: _log_field(own, log, key) for key in log.fields}, np.ones(own.count, bool)
    if log.needs:
        usable &= values.mask(fields[log.needs].is_valid())
    rows[rows] = usable
    return {key: column.filter(usable) for key, column in fields.items()}, rows


def _log_field(block: Block, log: SideLog, key: str) -> pa.Array:
    role, declared = log.role(key), _DECLARED.get(key)
    if key in log.times:
        return values.to_array(block.export.clock.read(block.raw(role))[0] / MICROSECONDS, pa.float64())
    column = block.typed(
        role, declared.type if declared else pa.float64() if key in log.numbers else pa.string()
    )
    if block.export.doubled_backslashes and values.is_text(column):
        column = pc.replace_substring_regex(column, r"\\\\|\\x5c", r"\\")
    if declared and declared.lower_case:
        column = pc.ascii_lower(column)
    mapped = declared and key in block.export.dialect.mapped
    return pc.coalesce(_own_column(block, key), column) if mapped else column


def _own_column(block: Block, name: str) -> pa.Array:
    column = block.typed(name, _DECLARED[name].type)
    return pc.utf8_lower(column) if _DECLARED[name].lower_case else column
