"""The meter's running sums as the columns of a flow table."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flowguard.addresses import from_halves
from flowguard.flows import MICROSECONDS, PACKET_STATISTICS, SIDES, flow_table
from flowguard.protocols.ip import SYN
from flowguard.protocols.nulls import at_rows, first_known, nullable
from flowguard.protocols.registry import APP_PROTOCOL, PROTOCOLS
from flowguard.protocols.texts import Texts
from flowguard.readers.capture.metering import OPENED_BACKWARD
from flowguard.readers.capture.packets import FLAGS_KNOWN
from flowguard.readers.orientation import swap_sides
from flowguard.runtime.compiling import checked_kernel, checked_part

# Extra columns, on request.
FLOW_NUMBER = "number"  # the value of its packets' `flow`
TURNED = "turned"  # whether its first packet is from `dst`

_COUNTS = ("packets", "bytes")


def summarise(
    flows: np.ndarray, sides: np.ndarray, texts: Texts, openings: pa.Table, numbered: bool
) -> pa.Table:
    """`openings` holds the columns that were read from these flows' openings."""

    def own(field: str) -> np.ndarray:
        return flows[field].copy()

    counts = np.empty((2, len(_COUNTS), len(flows)), np.int64)
    statistics = np.empty((2, len(PACKET_STATISTICS), len(flows)), np.float32)
    flags = np.empty((2, len(flows)), np.uint16)
    _summarise_sides(sides, counts, statistics, flags)
    flags_seen = (flags[0] | flags[1]) & FLAGS_KNOWN > 0
    start = own("start")

    columns = {
        "input": own("input"),
        "start": start,
        "duration": (flows["end"] - start) / MICROSECONDS,
        "protocol": own("protocol"),
        "connection_age": np.select(
            [flows["opened"] > 0, (flags[0] | flags[1]) & SYN > 0],
            [np.maximum(start - flows["opened"], 0) / MICROSECONDS, 0],
            np.nan,
        ),
    }
    stated = defaultdict(list)
    for name, values in (*_parsed(flows, texts), *zip(openings.column_names, openings.columns, strict=True)):
        stated[name].append(values)
    columns |= {name: first_known(*own) for name, own in stated.items()}
    for at, side in enumerate(SIDES):
        columns[f"{side}_ip"] = from_halves(np.column_stack([flows[f"{side}_high"], flows[f"{side}_low"]]))
        columns[f"{side}_port"] = own(f"{side}_port")
        columns[f"{side}_flags"] = nullable(flags[at].astype(np.uint8), flags_seen)
        columns[f"{side}_on_link"] = nullable(flows["on_link"] >> at & 1 > 0, counts[at, 0] > 0)
        for name, values in zip(_COUNTS + PACKET_STATISTICS, [*counts[at], *statistics[at]], strict=True):
            columns[f"{side}_{name}"] = values
    # A mirror port can deliver the answer to a SYN before the SYN, which ORed flags cannot show.
    turned = flows["syn_senders"] == OPENED_BACKWARD
    if numbered:
        columns |= {FLOW_NUMBER: own("number"), TURNED: turned}
    return swap_sides(flow_table(columns), turned)


def _parsed(flows: np.ndarray, texts: Texts) -> Iterator[tuple[str, pa.Array]]:
    """What the protocols read from single packets."""
    named = np.full(len(flows), -1, np.int8)  # the first of PROTOCOLS that each flow shows
    for place, protocol in enumerate(PROTOCOLS):
        if not protocol.packets:
            continue
        shown = flows[f"is_{protocol.name}"].copy()
        if protocol.names_flows:
            named[shown & (named < 0)] = place
        for column in protocol.packets.fills:
            values = flows[column.name].copy()
            yield (
                column.name,
                texts.column(values, column.type) if column.is_text else nullable(values, shown),
            )
    yield APP_PROTOCOL.name, at_rows(pa.array([protocol.name for protocol in PROTOCOLS]), named)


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
