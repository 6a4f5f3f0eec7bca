"""Give an export's rows one meaning: the flow table's columns and units, before any joining."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import MICROSECONDS, SCHEMA
from flowguard.protocols.ip import ICMP, ICMPV6
from flowguard.readers.exports import counts, ports, quirks, saved, tcp_flags, values
from flowguard.readers.exports.cells import Cells, Export
from flowguard.readers.exports.counts import Columns

_SAMPLE = 1000  # values that tell a field's type
_LONGEST = 366 * 86400  # seconds
_WRAP = 2**32 / 1000  # a negative count of milliseconds shows as a little under this many seconds
_SAMPLED = (
    "the records are sampled{rate}: most short flows are missing and the rest look smaller and often "
    "unanswered, so scans and beacons will be missed and false alarms are likelier"
)


def records_of(cells: Cells) -> Columns:
    """Numeric columns are float64, with NaN for a missing value, until `as_table`."""
    dialect = cells.export.dialect
    if dialect.saved:
        return saved.saved_flows(cells)
    quirks.select_rows(cells)
    record: Columns = {"protocol": _protocol(cells)}
    ipv6 = np.zeros(cells.count, bool)
    if "src_ip" in cells:
        record["src_ip"], record["dst_ip"] = cells.address("src_ip"), cells.address("dst_ip")
        ipv6 = ~addresses.is_ipv4(addresses.halves(record["src_ip"])) & values.mask(
            record["src_ip"].is_valid()
        )
        record["protocol"][ipv6 & (record["protocol"] == ICMP)] = ICMPV6  # Zeek calls both "icmp"
    record |= ports.read_ports(cells, record["protocol"])
    record |= _times(cells)
    if "hostname" in cells:
        record["hostname"] = pc.utf8_lower(cells.text("hostname"))
    if "application" in cells:
        record["application"] = cells.text("application")
    if dialect.annotates:
        return quirks.dns_question(cells, record)
    record |= counts.read_counts(cells, record["protocol"], ipv6)
    if not dialect.row_is_flow:
        cells.skip(
            "no counts",
            np.isnan(record["src_packets"]) & np.isnan(record["src_bytes"]) & ~(record["dst_packets"] > 0),
        )
    record |= tcp_flags.read_flags(cells, record)
    quirks.finish(cells, record)
    _note_sampling(cells)
    return record


def _protocol(cells: Cells) -> np.ndarray:
    protocol = cells.coded("protocol", values.protocol)
    if not cells.export.dialect.row_is_flow:
        cells.skip("not IP", protocol == values.NOT_IP)
    protocol[protocol == values.NOT_IP] = np.nan
    return cells.possible("protocol", protocol, ~(protocol > 255))


def _times(cells: Cells) -> Columns:
    start = cells.time("start")
    if "duration" in cells:
        duration = cells.number("duration")
        if "start" not in cells:
            start = np.round(cells.time("end") - duration * MICROSECONDS)
    else:
        duration = (cells.time("end") - start) / MICROSECONDS
    # The NF-v2 sets have the same wrap in microseconds, shown as milliseconds.
    wrapped = (duration <= _WRAP) & (duration > _WRAP - 86400)
    if cells.export.dialect.name == "nf":
        wrapped |= (duration <= _WRAP / 1000) & (duration > _WRAP / 1000 - 300)
    impossible = wrapped | (duration < 0) | (duration > _LONGEST)
    return {"start": start, "duration": cells.possible("duration", duration, ~impossible)}


def _note_sampling(cells: Cells) -> None:
    if "sampling_rate" in cells:
        rate = np.nanmax(values.numbers(cells.raw("sampling_rate"), whole=True)[0], initial=0)
        if rate > 1:
            cells.notices.append(_SAMPLED.format(rate=f" (up to 1 packet in {rate:.0f})"))
    if "sampled" in cells and np.any(values.numbers(cells.raw("sampled"))[0] > 0):
        cells.notices.append(_SAMPLED.format(rate=""))


def fields_of(cells: Cells) -> dict[str, pa.Array]:
    """The file's own columns: float64 if the first block's values are numbers, else text."""
    fields = {}
    for source_name, name in cells.export.fields.items():
        column = cells.column(source_name)
        if name not in cells.export.habits:
            cells.export.habits[name] = _holds_numbers(column.filter(cells.kept), cells.export)
        if cells.export.habits[name]:
            numbers, unreadable = values.numbers(column, decimal=cells.export.decimal)
            fields[name] = _array(
                cells.possible(source_name, numbers, ~np.isinf(numbers) & ~unreadable), pa.float64()
            )
        elif cells.export.dialect.saved:
            fields[name] = saved.saved_text(cells, column)
        else:
            text = pc.utf8_trim_whitespace(column.cast(pa.string()))
            fields[name] = pc.if_else(pc.equal(text, ""), None, text)
    return fields


def _holds_numbers(column: pa.Array, export: Export) -> bool:
    if export.typed and (export.dialect.saved or not values.is_text(column)):
        return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))
    sample, unreadable = values.numbers(values.without_blanks(column).drop_null()[:_SAMPLE])
    return bool(np.sum(~np.isnan(sample)) > 4 * unreadable.sum())


def as_table(record: Columns) -> pa.Table:
    """Only the columns that the export has, in the flow table's types."""
    return pa.table(
        {
            name: _array(column, SCHEMA.field(name).type) if isinstance(column, np.ndarray) else column
            for name, column in record.items()
        }
    )


def _array(numbers: np.ndarray, kind: pa.DataType) -> pa.Array:
    missing = np.isnan(numbers)
    if missing.all():
        return pa.nulls(len(numbers), kind)
    if pa.types.is_floating(kind):
        return pa.array(numbers, mask=missing if missing.any() else None).cast(kind, safe=False)
    if not missing.any():
        return pa.array(numbers.astype(np.int64)).cast(kind, safe=False)
    return pa.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing).cast(kind, safe=False)
