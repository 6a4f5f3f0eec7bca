"""Captures that overlap in time, such as the two sides of a tap, as one run of packets in time order."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from flowguard.readers.capture.packets import PACKET, Block
from flowguard.runtime.splicing import copy_ranges

MAX_OPEN = 64  # captures read side by side; any more wait their turn

_RAW_PACKET = np.dtype((np.void, PACKET.itemsize))  # numpy would copy records field by field


class _Cursor:
    """The packets that one capture has ready."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks = blocks
        self.block: Block | None = None
        self.clock = np.zeros(0, np.int64)

    def is_ready(self) -> bool:
        if not len(self.clock):
            self.block = next(self._blocks, None)
            if self.block:  # a capture's own order is kept, even where its time runs back
                self.clock = np.maximum.accumulate(self.block.packets["time"])
        return self.block is not None

    def take(self, until: int) -> tuple[Block, np.ndarray]:
        assert self.block
        count = np.searchsorted(self.clock, until, side="right")
        taken = Block(self.block.data, self.block.packets[:count]), self.clock[:count]
        self.block, self.clock = Block(self.block.data, self.block.packets[count:]), self.clock[count:]
        return taken


def merge(captures: Iterable[tuple[int, Iterator[Block]]]) -> Iterator[Block]:
    """Each capture comes with the time of its first packet, and is not opened before then."""
    waiting = deque(sorted(captures, key=lambda capture: capture[0]))
    cursors: list[_Cursor] = []
    latest_start = None
    while (cursors := [cursor for cursor in cursors if cursor.is_ready()]) or waiting:
        until = min((cursor.clock[-1] for cursor in cursors), default=None)
        overlaps = until is not None and waiting and (waiting[0][0] < until or waiting[0][0] == latest_start)
        if until is None or (overlaps and len(cursors) < MAX_OPEN):
            latest_start, blocks = waiting.popleft()
            cursors.append(_Cursor(blocks))
            continue
        parts = [cursor.take(until) for cursor in cursors if cursor.clock[0] <= until]
        yield parts[0][0] if len(parts) == 1 else _interleaved(*zip(*parts, strict=True))


def _interleaved(blocks: tuple[Block, ...], clocks: tuple[np.ndarray, ...]) -> Block:
    frames = [copy_ranges(block.data, block.packets["at"], block.packets["captured"])[0] for block in blocks]
    packets = np.concatenate([block.packets.view(_RAW_PACKET) for block in blocks]).view(PACKET)
    packets["at"] = np.cumsum(packets["captured"]) - packets["captured"]
    return Block(np.concatenate(frames), packets.take(np.argsort(np.concatenate(clocks), kind="stable")))
