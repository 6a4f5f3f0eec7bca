"""The meter's running sums as the columns of a flow table."""

import numpy as np
import pyarrow as pa

from flowguard.addresses import from_halves
from flowguard.flows import MICROSECONDS, flow_table
from flowguard.protocols.registry import PROTOCOLS
from flowguard.protocols.texts import SIZE_BITS, SIZE_MASK
from flowguard.readers.capture.metering import OPENED_BACKWARD
from flowguard.readers.capture.packets import FLAGS_KNOWN
from flowguard.readers.capture.splicing import copy_ranges
from flowguard.readers.orientation import swap_sides
from flowguard.runtime.compiling import checked_kernel, checked_part

# Extra columns, on request.
FLOW_NUMBER = "number"  # the value of its packets' `flow`
TURNED = "turned"  # whether its first packet is from `dst`

_SIDES = ("src", "dst")
_COUNTS = ("packets", "bytes")
_STATISTICS = ("size_min", "size_max", "size_std", "gap_mean", "gap_max", "gap_std")


def summarise(flows: np.ndarray, sides: np.ndarray, texts: np.ndarray, numbered: bool) -> pa.Table:
    """A table that shares no memory with its arguments."""

    def own(field: str) -> np.ndarray:
        return flows[field].copy()

    counts = np.empty((2, len(_COUNTS), len(flows)), np.int64)
    statistics = np.empty((2, len(_STATISTICS), len(flows)), np.float32)
    flags = np.empty((2, len(flows)), np.uint16)
    _summarise_sides(sides, counts, statistics, flags)
    flags_unseen = (flags[0] | flags[1]) & FLAGS_KNOWN == 0
    start = own("start")

    columns = {
        "input": own("input"),
        "start": start,
        "duration": (flows["end"] - start) / MICROSECONDS,
        "protocol": own("protocol"),
    }
    for protocol in PROTOCOLS:
        for column in protocol.columns:
            if not column.is_text:
                columns[column.name] = pa.array(own(column.name), mask=~flows[f"is_{protocol.name}"])
            elif column.name not in columns:
                columns[column.name] = _strings(texts, own(column.name))
    for at, side in enumerate(_SIDES):
        columns[f"{side}_ip"] = from_halves(np.column_stack([flows[f"{side}_high"], flows[f"{side}_low"]]))
        columns[f"{side}_port"] = own(f"{side}_port")
        columns[f"{side}_flags"] = pa.array(flags[at].astype(np.uint8), mask=flags_unseen)
        for name, values in zip(_COUNTS + _STATISTICS, [*counts[at], *statistics[at]], strict=True):
            columns[f"{side}_{name}"] = values
    # A mirror port can deliver the answer to a SYN before the SYN, which ORed flags cannot show.
    turned = flows["syn_senders"] == OPENED_BACKWARD
    if numbered:
        columns |= {FLOW_NUMBER: own("number"), TURNED: turned}
    return swap_sides(flow_table(columns), turned)


def _strings(texts: np.ndarray, references: np.ndarray) -> pa.Array:
    sizes = references & SIZE_MASK
    joined, offsets = copy_ranges(texts, references >> SIZE_BITS, sizes)
    buffers = (np.packbits(sizes > 0, bitorder="little"), offsets.astype(np.int32), joined)
    return pa.Array.from_buffers(pa.string(), len(sizes), list(map(pa.py_buffer, buffers)))


@checked_part
def _deviation(count: int, total: float, squares: float) -> float:
    return np.sqrt(max(squares - total * total / count, 0.0) / (count - 1)) if count > 1 else 0.0


@checked_kernel
def _summarise_sides(
    sides: np.ndarray, counts: np.ndarray, statistics: np.ndarray, flags: np.ndarray
) -> None:
    """As in nfstream, a statistic with too few packets to go on is zero."""
    for row in range(len(sides)):
        for at in range(2):
            side = sides[row, at]
            gaps, gap_sum = side.packets - 1, np.float64(side.gap_sum)
            flags[at, row] = side.flags
            counts[at, 0, row] = side.packets
            counts[at, 1, row] = side.bytes
            statistics[at, 0, row] = side.size_min
            statistics[at, 1, row] = side.size_max
            statistics[at, 2, row] = _deviation(side.packets, np.float64(side.bytes), side.size_squares)
            statistics[at, 3, row] = gap_sum / max(gaps, 1) / MICROSECONDS
            statistics[at, 4, row] = side.gap_max / MICROSECONDS
            statistics[at, 5, row] = _deviation(gaps, gap_sum, side.gap_squares) / MICROSECONDS
