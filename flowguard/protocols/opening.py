"""A connection's opening, as a protocol's parser is given it: reassembled, and cut into turns.

A turn is what one side sent before the other spoke, or one datagram. Turns are whole within each side's
first 4,096 bytes, and after that keep only their start. A lost or cut packet also ends what a turn keeps,
so a parser must be ready for its bytes to stop anywhere.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flowguard.protocols.texts import Texts
from flowguard.runtime.compiling import checked_kernel, checked_part, checked_view
from flowguard.runtime.words import prefetch

_AHEAD = 8  # flows

TURN = np.dtype(
    [
        ("size", np.int64),  # bytes sent. If later turns were not kept, a side's last takes in theirs.
        ("at", np.int32),  # where the kept bytes are in the opening's data
        ("kept", np.int32),
        ("side", np.int8),  # 0 for the sender of the flow's first packet, who need not be its client
    ],
    align=True,
)

# A batch of openings has one of these for each flow.
CONNECTION = np.dtype(
    [
        ("first_turn", np.int32),
        ("kept_turns", np.int32),
        ("turn_count", np.int32),  # of the whole flow: one, and one more each time the speaker changed
        ("src_port", np.uint16),  # of side 0
        ("dst_port", np.uint16),
        ("protocol", np.uint8),
        ("from_start", np.bool_),  # a TCP handshake was seen, so the first turn is the connection's first
    ],
    align=True,
)


class Opening(NamedTuple):
    data: np.ndarray  # uint8
    turns: np.ndarray  # TURN, in the order of the conversation; at least one
    connection: Any  # CONNECTION


class Openings(NamedTuple):
    data: np.ndarray
    turns: np.ndarray
    connections: np.ndarray


@checked_view
def turn_bytes(opening: Opening, number: int) -> np.ndarray:
    turn = opening.turns[number]
    return opening.data[turn.at : turn.at + turn.kept]


@checked_part
def _prefetch_ahead(openings: Openings, row: int) -> None:
    """A parser rejects most flows by their first turns, and would spend most of its time waiting for them."""
    if row + 2 * _AHEAD < len(openings.connections):
        prefetch(openings.turns, openings.connections[row + 2 * _AHEAD].first_turn)
        first = openings.connections[row + _AHEAD].first_turn
        for number in range(first, min(first + 2, len(openings.turns))):
            prefetch(openings.data, openings.turns[number].at)


def opening_kernel(read: Callable[[Opening, Any, Texts], bool]) -> Any:
    """Compile `read(opening, found, texts)`, which gives whether the opening shows its protocol.

    It fills the record `found`, in which a number starts as -1 and a text as 0. Both mean null.
    """
    read = checked_part(read)

    def read_each(
        openings: Openings,
        first: int,
        blank: np.ndarray,
        found: np.ndarray,
        shown: np.ndarray,
        texts: Texts,
        room: int,
    ) -> int:
        """Go on from row `first` while `texts` has `room` left, and give the next. Each has a turn."""
        count = 0
        for row in range(first, len(shown)):
            if texts.used[0] + room > len(texts.buffer):
                return row
            _prefetch_ahead(openings, row)
            connection = openings.connections[row]
            turns = openings.turns[connection.first_turn : connection.first_turn + connection.kept_turns]
            found[count], used = blank[0], texts.used[0]
            shown[row] = read(Opening(openings.data, turns, connection), found[count], texts)
            count += shown[row]
            if not shown[row]:
                texts.used[0] = used
        return len(shown)

    read_each.__qualname__ = f"{read.__module__}.{read.__name__}"  # its compiled code is saved under this
    return checked_kernel(read_each)
