"""Give an export's rows one meaning: the flow table's columns and units, before any joining."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import MICROSECONDS, SCHEMA
from flowguard.protocols.declaration import APP_PROTOCOL
from flowguard.protocols.ip import ICMP, ICMPV6
from flowguard.readers.exports import (
    counts,
    dns_names,
    interim,
    ports,
    saved,
    services,
    side_logs,
    tcp_flags,
    values,
    zones,
)
from flowguard.readers.exports.block import NO_COUNTS, NOT_A_FLOW, Block, Columns, Export

_SAMPLE = 1000  # values that tell a field's type
_LONGEST = 366 * 86400  # seconds
_WRAPPED = (2**32 / 1e3 - 86400, 2**32 / 1e3)  # seconds that a negative 32-bit count of ms shows as
_FIRST_YEAR = 365 * 86400 * MICROSECONDS
_WIDEST_OFFSET = 14 * 3600 * MICROSECONDS  # of any time zone
_LOCAL_TIME = "its times are local, and were taken in this machine's zone ({zone}); --timezone gives another"


def read_record(block: Block) -> Columns:
    dialect = block.export.dialect
    if dialect.is_saved_table:
        return saved.saved_flows(block)
    if "event" in block:
        block.skip(NOT_A_FLOW, ~block.has_event(*dialect.flow_events))
    block.hook.select_rows(block)
    record: Columns = {"protocol": _protocol(block)}
    ipv6 = np.zeros(block.count, bool)
    if "src_ip" in block:
        record["src_ip"], record["dst_ip"] = block.address("src_ip"), block.address("dst_ip")
        ipv6 = ~addresses.is_ipv4(addresses.halves(record["src_ip"]))
        ipv6 &= values.mask(record["src_ip"].is_valid())
        record["protocol"][ipv6 & (record["protocol"] == ICMP)] = ICMPV6  # some tools call both "icmp"
    record |= ports.read_ports(block, record["protocol"])
    record |= _times(block)
    record |= side_logs.protocol_columns(block)
    if "application" in block:
        record["application"] = block.text("application")
    if "services" in block:
        record[APP_PROTOCOL.name] = services.app_protocols(block, record)
    if dialect.other_flows_in and "src_packets" not in block:
        block.skip(NO_COUNTS, block.kept)
    elif not dialect.flows_in:
        _add_traffic(block, record, ipv6)
    if block.export.mergeable:
        side_logs.add_side_records(block, record)
        if (rows := block.hook.interim(block)) is not None:
            record[interim.IS_INTERIM] = pa.array(rows)
            if interim.SESSION in block:
                record[interim.SESSION] = block.text(interim.SESSION)
    if block.export.clock.took_machine_zone and not np.isnan(record["start"]).all():
        block.notices.append(_LOCAL_TIME.format(zone=zones.machine_zone_name()))
    return record


def _add_traffic(block: Block, record: Columns, ipv6: np.ndarray) -> None:
    counts.add_counts(block, record, ipv6)
    uncounted = np.isnan(record["src_packets"]) & np.isnan(record["src_bytes"]) & ~(record["dst_packets"] > 0)
    if block.export.dialect.row_is_flow:  # only a row that says nothing, such as one of units, is no flow
        uncounted &= np.isnan(record["protocol"]) & np.isnan(record["duration"])
    if not block.export.dialect.may_lack_counts:
        block.skip(NO_COUNTS, uncounted)
    record |= tcp_flags.read_flags(block, record)
    record |= dns_names.count_questions(block, record)
    block.hook.finish(block, record)
    counts.warn_of_sampling(block)


def _protocol(block: Block) -> np.ndarray:
    protocol = block.coded("protocol", values.protocol)
    if not block.export.dialect.row_is_flow:
        block.skip("not IP", protocol == values.NOT_IP)
    protocol[protocol == values.NOT_IP] = np.nan
    return block.possible("protocol", protocol, ~(protocol > 255))


def _times(block: Block) -> Columns:
    start = block.time("start")
    if "duration" in block:
        duration = block.number("duration")
        if "start" not in block:
            start = np.round(block.time("end") - np.nan_to_num(duration) * MICROSECONDS)
    else:
        duration = (block.time("end") - start) / MICROSECONDS
    impossible = (duration < 0) | (duration > _LONGEST)
    for low, high in filter(None, [_WRAPPED, block.export.dialect.wrapped_durations]):
        impossible |= (duration > low) & (duration <= high)
    unset = _unset(block, start)
    start[unset] = duration[unset & (duration == 0)] = np.nan
    return {"start": start, "duration": block.possible("duration", duration, ~impossible)}


def _unset(block: Block, start: np.ndarray) -> np.ndarray:
    """An exporter that has no time sends zero, which prints as the start of 1970 in some zone.

    A clock that was started at zero shows that time too, but then it moves on.
    """
    early = start < _FIRST_YEAR
    moves = bool(early.any() and np.ptp(start[early]) > 0)
    if block.export.learned.setdefault("clock from zero", moves) or moves:
        return np.zeros(block.count, bool)
    early[early] = (start[early] <= _WIDEST_OFFSET) & (start[early] % zones.QUARTER_HOUR == 0)
    return early


def read_fields(block: Block) -> dict[str, pa.Array]:
    """The file's own columns: float64 if the first block's values are numbers, else text."""
    fields = {}
    for source_name, name in block.export.fields.items():
        column = block.column(source_name)
        if name not in block.export.learned:
            block.export.learned[name] = _holds_numbers(column.filter(block.kept), block.export)
        if block.export.learned[name]:
            numbers, unreadable = values.numbers(column, decimal=block.export.decimal)
            numbers = block.possible(source_name, numbers, ~np.isinf(numbers) & ~unreadable)
            fields[name] = values.to_array(numbers, pa.float64())
        elif block.export.dialect.is_saved_table:
            fields[name] = saved.saved_text(block, column)
        else:
            text = pc.utf8_trim_whitespace(column.cast(pa.string()))
            fields[name] = pc.if_else(pc.equal(text, ""), None, text)
    return fields


def _holds_numbers(column: pa.Array, export: Export) -> bool:
    if export.typed and (export.dialect.is_saved_table or not values.is_text(column)):
        return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))
    stated = values.without_blanks(column[:_SAMPLE]).drop_null()
    if len(stated) < _SAMPLE:
        stated = values.without_blanks(column).drop_null()[:_SAMPLE]
    sample, unreadable = values.numbers(stated)
    return bool(np.sum(~np.isnan(sample)) > 4 * unreadable.sum())


def as_table(record: Columns) -> pa.Table:
    """Only the columns that the export has, in the flow table's types."""
    numbers = {name: column for name, column in record.items() if isinstance(column, np.ndarray)}
    typed = {name: values.to_array(column, SCHEMA.field(name).type) for name, column in numbers.items()}
    return pa.table(record | typed)
