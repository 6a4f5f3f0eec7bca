"""Kept segments, in whatever order and however often they came, put together as turns."""

import numpy as np

from flowguard.protocols.ip import SYN, TCP
from flowguard.protocols.opening import CONNECTION, TURN, Openings
from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.words import copy_bytes, prefetch

# Flows that are read at once. A batch has a high fixed cost, much of it to compile patterns.
MAX_FLOWS = 1 << 16
_AHEAD = 16  # segments


def reassemble(
    records: np.ndarray,
    rows: np.ndarray,
    data: np.ndarray,
    flows: np.ndarray,
    sides: np.ndarray,
    space: np.ndarray,
) -> Openings:
    """The openings of `flows`, copied to `space`. `rows` gives each segment's flow among them, or -1."""
    bounds = np.zeros(2 * len(flows) + 1, np.int64)
    order = np.empty(len(records), np.int32)
    _group_by_sender(records, rows, bounds, order)
    connections = np.empty(len(flows), CONNECTION)
    for name in ("src_port", "dst_port", "protocol"):
        connections[name] = flows[name]
    connections["turn_count"] = flows["turns"]
    connections["from_start"] = (sides["flags"][:, 0] | sides["flags"][:, 1]) & SYN
    openings = Openings(space, np.empty(bounds[-1], TURN), connections)
    _reassemble(records, order, bounds, data, sides["position"].copy(), openings)
    return openings


@checked_kernel
def _group_by_sender(records: np.ndarray, rows: np.ndarray, bounds: np.ndarray, order: np.ndarray) -> None:
    """A counting sort. It leaves in `bounds` where each side of each flow begins in `order`."""
    for at in range(len(records)):
        if rows[at] >= 0:
            bounds[2 * rows[at] + records[at].side] += 1
    for sender in range(1, len(bounds)):
        bounds[sender] += bounds[sender - 1]
    for at in range(len(records) - 1, -1, -1):
        if rows[at] >= 0:
            sender = 2 * rows[at] + records[at].side
            bounds[sender] -= 1
            order[bounds[sender]] = at


@checked_part
def _sort(records: np.ndarray, order: np.ndarray) -> None:
    """One side's segments by position. They nearly always are in order, which suits an insertion sort."""
    for done in range(1, len(order)):
        moved, at = order[done], done
        while at and records[order[at - 1]].position > records[moved].position:
            order[at] = order[at - 1]
            at -= 1
        order[at] = moved
    for at in range(len(order) - 1, 0, -1):  # one that came late belongs to no later turn than the next
        records[order[at - 1]].turn = min(records[order[at - 1]].turn, records[order[at]].turn)


@checked_part
def _earlier_side(records: np.ndarray, first: np.ndarray, second: np.ndarray) -> int:
    return int(not len(first) or (len(second) > 0 and records[second[0]].turn < records[first[0]].turn))


@checked_part
def _set_sizes(turns: np.ndarray, side: int, end: int) -> None:
    """Until now `size` has held each turn's position. A turn runs up to its side's next."""
    for number in range(len(turns) - 1, -1, -1):
        turn = turns[number]
        if turn.side == side:
            turn.size, end = max(end - turn.size, turn.kept), turn.size


@checked_kernel
def _reassemble(
    records: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    data: np.ndarray,
    ends: np.ndarray,
    openings: Openings,
) -> None:
    count = used = 0
    for row in range(len(openings.connections)):
        connection = openings.connections[row]
        connection.first_turn = count
        for later in order[: bounds[-1]][bounds[2 * row] + _AHEAD : bounds[2 * row + 2] + _AHEAD]:
            prefetch(data, records[later].at)
        waiting = (
            order[bounds[2 * row] : bounds[2 * row + 1]],
            order[bounds[2 * row + 1] : bounds[2 * row + 2]],
        )
        _sort(records, waiting[0])
        _sort(records, waiting[1])
        speaker, reached = -1, (0, 0)  # each side's furthest kept position
        while len(waiting[0]) or len(waiting[1]):
            side = _earlier_side(records, waiting[0], waiting[1])
            record = records[waiting[side][0]]
            waiting = waiting[0][1 - side :], waiting[1][side:]
            start, end = max(record.position, reached[side]), record.position + record.kept
            if end <= start and record.position < start:  # all of it is here already
                continue
            reached = (reached[0], end) if side else (end, reached[1])
            if side != speaker or connection.protocol != TCP:
                turn = openings.turns[count]
                turn.side, turn.at, turn.kept, turn.size = side, used, 0, start
                speaker, count = side, count + 1
            turn = openings.turns[count - 1]
            if start == turn.size + turn.kept:  # else some bytes before it are missing
                fresh = data[record.at + start - record.position : record.at + record.kept]
                used += copy_bytes(openings.data[used:], fresh)
                turn.kept += len(fresh)
        connection.kept_turns = count - connection.first_turn
        for side in range(2):
            _set_sizes(openings.turns[connection.first_turn : count], side, ends[row, side])
