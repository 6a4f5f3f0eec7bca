"""The built-in meter: holds the open flows, and gives the finished ones as flow tables."""

import secrets
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flowguard.addresses import from_halves
from flowguard.flows import MICROSECONDS, flow_table
from flowguard.readers.capture.hostnames import MAX_NAME_TEXT
from flowguard.readers.capture.metering import (
    ENTRY,
    FLOW,
    IDLE,
    OPENED_BACKWARD,
    SIDE,
    STATE,
    index_flows,
    meter_packets,
)
from flowguard.readers.capture.packets import FLAGS_KNOWN, Block
from flowguard.readers.capture.splicing import gather
from flowguard.readers.orientation import swap_sides

MIN_FLOWS = 1 << 16
BATCH_FLOWS = 1 << 16
_NAME_BYTES_PER_FLOW = 32

# Extra columns, on request.
FLOW_NUMBER = "number"  # the value of its packets' `flow`
TURNED = "turned"  # whether its first packet is from `dst`


class Meter:
    """Whether a flow is over is decided when its key next appears, so sweeping only frees memory."""

    def __init__(self, numbered: bool = False) -> None:
        self._numbered = numbered
        self._state = np.zeros(1, STATE)
        self._state["seed"] = secrets.randbits(64)
        self._flows, self._sides = np.zeros(0, FLOW), np.zeros((0, 2), SIDE)
        self._names = np.zeros(0, np.uint8)
        self._keep(np.arange(0))

    @property
    def flows_begun(self) -> int:
        return int(self._state["begun"][0])

    def add(self, block: Block) -> Iterator[pa.Table]:
        """Meter a block, filling in each packet's `flow` and `rank`, and give any flows swept out."""
        packets = block.packets
        while True:
            done = meter_packets(
                block.data,
                packets,
                block.source.index,
                self._flows,
                self._sides,
                self._index,
                self._names,
                self._state,
            )
            if done == len(packets):
                return
            packets = packets[done:]
            yield from self._sweep()

    def finish(self) -> Iterator[pa.Table]:
        count = int(self._state["count"][0])
        for start in range(0, count, BATCH_FLOWS):
            rows = slice(start, min(start + BATCH_FLOWS, count))
            yield self._table(self._flows[rows], self._sides[rows])

    def _sweep(self) -> Iterator[pa.Table]:
        state = self._state[0]
        held = self._flows[: state["count"]]
        over = held["replaced"] | (held["end"] <= state["clock"] - IDLE)
        over[: state["first_open"]] = True
        finished = np.flatnonzero(over)
        for start in range(0, len(finished), BATCH_FLOWS):
            rows = finished[start : start + BATCH_FLOWS]
            yield self._table(self._flows.take(rows), self._sides.take(rows, axis=0))
        self._keep(np.flatnonzero(~over))

    def _keep(self, rows: np.ndarray) -> None:
        """Move these flows to new arrays, with room for at least as many again."""
        capacity = max(MIN_FLOWS, 1 << (2 * len(rows) - 1).bit_length())
        self._flows = _taken(self._flows, rows, capacity)
        self._sides = _taken(self._sides, rows, capacity)
        kept = self._flows[: len(rows)]
        names, offsets = gather(self._names, kept["name_at"], kept["name_size"])
        kept["name_at"] = offsets[:-1]
        self._names = np.empty(2 * len(names) + _NAME_BYTES_PER_FLOW * capacity + MAX_NAME_TEXT, np.uint8)
        self._names[: len(names)] = names
        self._index = np.zeros(2 * capacity, ENTRY)
        index_flows(kept, self._index)
        self._state[["count", "first_open", "names_size"]] = (len(rows), 0, len(names))

    def _table(self, flows: np.ndarray, sides: np.ndarray) -> pa.Table:
        names, offsets = gather(self._names, flows["name_at"], flows["name_size"])
        named = pa.py_buffer(np.packbits(flows["name_size"] > 0, bitorder="little"))
        flags_unseen = (sides["flags"][:, 0] | sides["flags"][:, 1]) & FLAGS_KNOWN == 0
        not_dns = ~flows["is_dns"]
        columns = {
            "input": flows["input"],
            "start": flows["start"],
            "duration": (flows["end"] - flows["start"]) / MICROSECONDS,
            "protocol": flows["protocol"],
            "hostname": pa.StringArray.from_buffers(
                len(flows), pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(names), named
            ),
        }
        for name in ("dns_queries", "dns_names", "dns_failures"):
            columns[name] = pa.array(flows[name], mask=not_dns)
        for name, side in zip(("src", "dst"), sides.T, strict=True):
            columns[f"{name}_ip"] = from_halves(
                np.column_stack([flows[f"{name}_high"], flows[f"{name}_low"]])
            )
            columns[f"{name}_port"] = flows[f"{name}_port"]
            columns[f"{name}_flags"] = pa.array(side["flags"].astype(np.uint8), mask=flags_unseen)
            columns |= {f"{name}_{statistic}": values for statistic, values in _statistics(side).items()}
        # A mirror port can deliver the answer to a SYN before the SYN, which ORed flags cannot show.
        turned = flows["syn_senders"] == OPENED_BACKWARD
        if self._numbered:
            columns |= {FLOW_NUMBER: flows["number"].copy(), TURNED: turned}
        return swap_sides(flow_table(columns), turned)


def _taken(values: np.ndarray, rows: np.ndarray, capacity: int) -> np.ndarray:
    result = np.zeros((capacity, *values.shape[1:]), values.dtype)
    values.take(rows, axis=0, out=result[: len(rows)], mode="clip")  # the other modes copy twice
    return result


def _statistics(side: np.ndarray) -> dict[str, np.ndarray]:
    """As in nfstream, a statistic with too few packets to go on is zero."""
    packets, size_sum = side["packets"].copy(), side["bytes"].copy()
    gaps, gap_sum = np.maximum(packets - 1, 1), side["gap_sum"] / MICROSECONDS
    return {
        "packets": packets,
        "bytes": size_sum,
        "size_min": side["size_min"],
        "size_max": side["size_max"],
        "size_std": _deviation(packets, size_sum.astype(np.float64), side["size_squares"]),
        "gap_mean": (gap_sum / gaps).astype(np.float32),
        "gap_max": (side["gap_max"] / MICROSECONDS).astype(np.float32),
        "gap_std": _deviation(gaps, side["gap_sum"].astype(np.float64), side["gap_squares"]) / MICROSECONDS,
    }


def _deviation(count: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    spread = np.maximum(squares - total * total / np.maximum(count, 1), 0)
    return np.sqrt(spread / np.maximum(count - 1, 1)).astype(np.float32)
