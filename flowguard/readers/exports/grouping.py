"""Decide which records make one flow, by the rules that a capture's packets follow."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.flows import ACTIVE_TIMEOUT, IDLE_TIMEOUT, MICROSECONDS, numbers
from flowguard.protocols.ip import FIN, ICMP, ICMPV6, RST, SYN, TCP
from flowguard.readers.exports.placing import BOTH_SIDES, FROM_HIGH, FROM_LOW, NO_TIME, Placed
from flowguard.readers.exports.stretches import stable_order, total
from flowguard.readers.orientation import PORT_RANK
from flowguard.runtime.compiling import kernel

_IDLE, _ACTIVE = IDLE_TIMEOUT * MICROSECONDS, ACTIVE_TIMEOUT * MICROSECONDS
_WORTH_COMPILING = 50_000  # records; fewer are done before numba has been imported

# A record's traits, as bits, after those of the sides that it counts.
_OPENS, _CLOSES, _SIDE_RECORD = 4, 8, 16


@dataclass(frozen=True)
class FlowGroups:
    order: np.ndarray  # the records, flow by flow, each flow's first record first
    firsts: np.ndarray  # where in `order` each flow begins
    backwards: np.ndarray  # for each of `order`, whether it runs against its flow's first record
    start: np.ndarray  # of each of `order`, in microseconds
    end: np.ndarray
    conversation: np.ndarray  # of each flow
    flow: np.ndarray  # of each of `order`

    def reduced(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Each flow's sum or maximum, of values not below zero. `reduceat` is slow on such short runs."""
        found = np.zeros(len(self.firsts), np.int64)
        operation.at(found, self.flow, values.astype(np.int64, copy=False))
        return found


def group_records(records: pa.Table, placed: Placed) -> FlowGroups:
    """A side record joins the flow open at its time, but never starts or extends one."""
    conversation, from_high = _connections(records, placed.conversation), placed.from_high
    flags = numbers(records, "src_flags", 0) | numbers(records, "dst_flags", 0)
    traits = (
        placed.sides | (flags & SYN > 0) * np.uint8(_OPENS) | (flags & (FIN | RST) > 0) * np.uint8(_CLOSES)
    )
    traits[placed.is_side] = _SIDE_RECORD
    order = _order(records, conversation, placed, traits)

    start, end = placed.start[order], placed.end[order]
    scan = _compiled if len(order) >= _WORTH_COMPILING or _compiled.is_loaded else _mark_flows
    begins, taken = scan(conversation[order], start, end, traits[order])
    if not taken.all():
        order, begins, start, end = order[taken], begins[taken], start[taken], end[taken]
    firsts, flow, from_high = np.flatnonzero(begins), np.cumsum(begins) - 1, from_high[order]
    backwards = from_high != from_high[firsts][flow]
    return FlowGroups(order, firsts, backwards, start, end, conversation[order[firsts]], flow)


def _connections(records: pa.Table, conversation: np.ndarray) -> np.ndarray:
    """Without a source port, connections cannot be told apart, so each such record gets its own number."""
    if not records["src_port"].null_count:
        return conversation
    icmp = np.isin(numbers(records, "protocol", 0), (ICMP, ICMPV6))
    unknown = records["src_port"].is_null().to_numpy() & ~icmp
    return np.where(unknown, conversation.max() + 1 + np.arange(len(records)), conversation)


def _serves(records: pa.Table) -> np.ndarray:
    """Whether the source is the likelier server. Collectors often write a TCP server's record first."""
    src_port, dst_port = numbers(records, "src_port", 0), numbers(records, "dst_port", 0)
    src_rank, dst_rank = PORT_RANK[src_port], PORT_RANK[dst_port]
    lower = (numbers(records, "protocol", 0) == TCP) & (src_port < dst_port)
    return (src_rank < dst_rank) | ((src_rank == dst_rank) & lower)


def _order(records: pa.Table, conversation: np.ndarray, placed: Placed, traits: np.ndarray) -> np.ndarray:
    """By conversation, then time. Records of the same instant take turns, the likelier client first.

    With whole-second times, a reused port would otherwise put two requests before their two replies.
    """
    start, places = placed.start, np.arange(len(records))
    by_time = stable_order(start)
    order = by_time[stable_order(conversation[by_time])]
    tied = np.append(False, (np.diff(conversation[order]) == 0) & (np.diff(start[order]) == 0))
    instant = np.maximum.accumulate(np.where(tied, 0, places))
    crowded = np.flatnonzero(tied | np.append(tied[1:], False))
    crowded = crowded[~_is_plain_pair(instant[crowded], placed.from_high[order[crowded]])]
    if len(crowded):  # what the records hold decides, not how they arrived
        rows = order[crowded]
        sizes = [numbers(records, name, 0)[rows] for name in ("dst_bytes", "src_bytes")]
        closes_without_opening = traits[rows] & (_OPENS | _CLOSES) == _CLOSES
        keys = (*sizes, placed.end[rows], closes_without_opening, placed.is_side[rows], instant[crowded])
        order[crowded] = rows[np.lexsort(keys)]
    high = placed.from_high[order]
    highs_before = np.cumsum(high) - high
    highs_before -= highs_before[instant]
    turn = np.where(high, highs_before, places - instant - highs_before)
    return order[np.argsort(instant << 32 | turn << 1 | _serves(records)[order], kind="stable")]


def _is_plain_pair(instant: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A request and its reply alone in their instant: too common to sort, and they need no sorting."""
    return np.asarray((np.bincount(instant)[instant] == 2) & (total(instant, high) == 1))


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
        sides = record & BOTH_SIDES
        step = int(sides == FROM_LOW) - int(sides == FROM_HIGH)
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


_compiled = kernel(_mark_flows)
