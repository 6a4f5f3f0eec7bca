"""Place each record: in which conversation, in which direction, and when."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import MICROSECONDS, numbers
from flowguard.protocols.ip import ICMP, ICMP_PARTNERS, ICMPV6
from flowguard.readers.exports.side_logs import side_records

NO_TIME = -1
FROM_LOW, FROM_HIGH, BOTH_SIDES = 1, 2, 3  # the ends of a conversation, as bits


@dataclass(frozen=True)
class Placed:
    conversation: np.ndarray  # a number below that of the records that were placed
    from_high: np.ndarray  # whether the record's source is the higher of the two ends
    sides: np.ndarray  # the ends whose packets it counts
    is_side: np.ndarray  # whether it is a side record
    start: np.ndarray  # in microseconds
    end: np.ndarray

    def take(self, rows: np.ndarray) -> "Placed":
        return Placed(*(column[rows] for column in vars(self).values()))


def starts_and_ends(records: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    start = numbers(records, "start", NO_TIME)
    end = start + np.round(records["duration"].fill_null(0).to_numpy() * MICROSECONDS).astype(np.int64)
    return start, end


def place(records: pa.Table) -> Placed:
    start, end = starts_and_ends(records)
    conversation, from_high = _conversations(records, start == NO_TIME)
    is_side = side_records(records)
    forward, reply = numbers(records, "src_packets", 1) > 0, numbers(records, "dst_packets", 0) > 0
    sides = np.where(from_high, reply, forward) * np.uint8(FROM_LOW)
    sides |= np.where(from_high, forward, reply) * np.uint8(FROM_HIGH)
    return Placed(conversation, from_high, sides * ~is_side, is_side, start, end)


def _conversations(records: pa.Table, timeless: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each distinct key, and whether the record's source is the higher of the two ends."""
    src_port, dst_port = numbers(records, "src_port", 0), numbers(records, "dst_port", 0)
    src, dst = (addresses.halves(records[name]).T for name in ("src_ip", "dst_ip"))
    halves = [(ours, theirs) for ours, theirs in zip(src, dst, strict=True) if ours.any() or theirs.any()]
    protocol = numbers(records, "protocol", 256)
    from_high = src_port > dst_port
    for ours, theirs in halves:
        from_high = (ours > theirs) | (from_high & (ours == theirs))
    icmp = np.flatnonzero((protocol == ICMP) | (protocol == ICMPV6))
    # Only requests and replies pair up: two error messages in opposite directions are two flows.
    for number, partners in ICMP_PARTNERS.items():
        rows = icmp[protocol[icmp] == number]
        from_high[rows] &= np.isin(src_port[rows], [0, *partners])
    key = np.empty((len(records), 2 * len(halves) + 1), np.uint64)  # shorter, and so quicker, without IPv6
    for place, (ours, theirs) in enumerate(halves):
        exchange = (ours ^ theirs) * from_high
        key[:, 2 * place], key[:, 2 * place + 1] = ours ^ exchange, theirs ^ exchange
    ports = (src_port << 16 | dst_port) ^ ((src_port ^ dst_port) * from_high * 0x10001)
    key[:, -1] = ports << 16 | protocol << 1 | timeless
    keys = pa.Array.from_buffers(pa.binary(key.strides[0]), len(key), [None, pa.py_buffer(key)])
    return keys.dictionary_encode().indices.to_numpy().astype(np.int64), from_high
