"""Decide which records make one flow, by the rules that a capture's packets follow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import ACTIVE_TIMEOUT, IDLE_TIMEOUT, MICROSECONDS, numbers
from flowguard.protocols.ip import FIN, ICMP, ICMP_PARTNERS, ICMPV6, RST, SYN, TCP
from flowguard.readers.orientation import PORT_RANK
from flowguard.runtime.compiling import kernel

_IDLE, _ACTIVE = IDLE_TIMEOUT * MICROSECONDS, ACTIVE_TIMEOUT * MICROSECONDS
_WORTH_COMPILING = 50_000  # records; fewer are done before numba has been imported
NO_TIME = -1

# A record's traits, as bits.
_FROM_LOW, _FROM_HIGH, _OPENS, _CLOSES, _SIDE_RECORD = 1, 2, 4, 8, 16


@dataclass(frozen=True)
class FlowGroups:
    order: np.ndarray  # the records, flow by flow, each flow's first record first
    firsts: np.ndarray  # where in `order` each flow begins
    backwards: np.ndarray  # for each of `order`, whether it runs against its flow's first record
    start: np.ndarray  # of each of `order`, in microseconds
    end: np.ndarray
    orphans: np.ndarray  # side records that no flow took


def group_records(records: pa.Table, is_side: np.ndarray) -> FlowGroups:
    """A side record joins the flow open at its time, but never starts or extends one."""
    start = numbers(records, "start", NO_TIME)
    end = start + np.round(records["duration"].fill_null(0).to_numpy() * MICROSECONDS).astype(np.int64)
    src_port, dst_port = numbers(records, "src_port", 0), numbers(records, "dst_port", 0)
    conversation, from_high = _conversations(records, src_port, dst_port, start == NO_TIME)
    order = _order(conversation, start, from_high, _serves(records, src_port, dst_port))

    flags = numbers(records, "src_flags", 0) | numbers(records, "dst_flags", 0)
    forward, reply = numbers(records, "src_packets", 1) > 0, numbers(records, "dst_packets", 0) > 0
    traits = np.where(from_high, reply, forward) * np.uint8(_FROM_LOW)
    traits |= np.where(from_high, forward, reply) * np.uint8(_FROM_HIGH)
    traits |= (flags & SYN > 0) * np.uint8(_OPENS) | (flags & (FIN | RST) > 0) * np.uint8(_CLOSES)
    traits[is_side] = _SIDE_RECORD

    start, end = start[order], end[order]
    scan = _compiled() if len(order) >= _WORTH_COMPILING or _compiled.cache_info().currsize else _mark_flows
    begins, taken = scan(conversation[order], start, end, traits[order])
    orphans = order[~taken]
    if len(orphans):
        order, begins, start, end = order[taken], begins[taken], start[taken], end[taken]
    firsts, from_high = np.flatnonzero(begins), from_high[order]
    backwards = from_high != from_high[firsts][np.cumsum(begins) - 1]
    return FlowGroups(order, firsts, backwards, start, end, orphans)


def _conversations(
    records: pa.Table, src_port: np.ndarray, dst_port: np.ndarray, timeless: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A number for each distinct key, and whether the record's source is the higher of the two ends."""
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
    conversation = keys.dictionary_encode().indices.to_numpy().astype(np.int64)
    if records["src_port"].null_count:  # without it, connections cannot be told apart, so none is joined
        unknown = np.setdiff1d(np.flatnonzero(records["src_port"].is_null().to_numpy()), icmp)
        conversation[unknown] = len(key) + unknown
    return conversation, from_high


def _serves(records: pa.Table, src_port: np.ndarray, dst_port: np.ndarray) -> np.ndarray:
    """Whether the source is the likelier server. Collectors often write a TCP server's record first."""
    src_rank, dst_rank = PORT_RANK[src_port], PORT_RANK[dst_port]
    lower = (numbers(records, "protocol", 0) == TCP) & (src_port < dst_port)
    return (src_rank < dst_rank) | ((src_rank == dst_rank) & lower)


def _order(
    conversation: np.ndarray, start: np.ndarray, from_high: np.ndarray, serves: np.ndarray
) -> np.ndarray:
    """By conversation, then time. Records of the same instant take turns, the likelier client first.

    With whole-second times, a reused port would otherwise put two requests before their two replies.
    """
    places = np.arange(len(start))
    by_time = np.argsort(start, kind="stable")
    order = by_time[np.sort(conversation[by_time] << 32 | places) & 0xFFFFFFFF]
    tied = np.append(False, (np.diff(conversation[order]) == 0) & (np.diff(start[order]) == 0))
    instant = np.maximum.accumulate(np.where(tied, 0, places))
    high = from_high[order]
    highs_before = np.cumsum(high) - high
    highs_before -= highs_before[instant]
    turn = np.where(high, highs_before, places - instant - highs_before)
    return order[np.argsort(instant << 32 | turn << 1 | serves[order], kind="stable")]


def _mark_flows(
    conversation: np.ndarray, start: np.ndarray, end: np.ndarray, traits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For records in order: whether each begins a flow, and whether it belongs to one at all."""
    begins, taken = np.zeros(len(start), np.bool_), np.ones(len(start), np.bool_)
    current, first, last, seen, lead = -1, 0, 0, 0, 0
    for at in range(len(start)):
        record = int(traits[at])
        ongoing = conversation[at] == current and start[at] - last < _IDLE
        if record & _SIDE_RECORD:
            taken[at] = ongoing
            continue
        sides = record & (_FROM_LOW | _FROM_HIGH)
        step = int(sides == _FROM_LOW) - int(sides == _FROM_HIGH)
        repeats = (sides & seen) != 0
        # `lead` says which side has a piece still unanswered. The answer stays, even just past the time-out.
        awaited = step * lead < 0 and start[at] <= last + MICROSECONDS
        expired = start[at] - first >= _ACTIVE and not awaited
        reopened = (record & _OPENS) != 0 and (seen & _CLOSES) != 0
        if not ongoing or expired or (repeats and (reopened or start[at] == NO_TIME)):
            begins[at] = True
            current, first, last, seen, lead = conversation[at], start[at], end[at], 0, 0
        last, seen, lead = max(last, end[at]), seen | record, step if step * lead >= 0 else 0
    return begins, taken


@cache
def _compiled() -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    return kernel(_mark_flows)
