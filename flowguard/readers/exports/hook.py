"""The places where a tool's module can step in, for what names and units cannot express."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from flowguard.readers.sources import Source

if TYPE_CHECKING:
    from flowguard.readers.exports.block import Block, Columns, Pair


class Hook:
    """These defaults change nothing. `record` holds the columns that have been read so far."""

    def select_rows(self, block: Block) -> None:
        """Skip rows, before any value is read."""

    def respelled(self, block: Block, role: str, cells: pa.Array) -> pa.Array:
        """A role's cells in a spelling that is understood."""
        return cells

    def unit(self, block: Block, role: str) -> float | None:
        """Of a time or a duration that is a number, in seconds."""
        return block.export.columns[role].unit

    def interim(self, block: Block) -> np.ndarray | None:
        """The rows that report on a flow so far, and that a later report of it includes."""

    def icmp_type_and_code(self, block: Block, ports: Pair, icmp: np.ndarray) -> Pair | None:
        """From the ports, if the tool has its own way of putting them there."""

    def unanswered(self, block: Block) -> np.ndarray:
        """The rows that are known to have had no reply, where only both sides' totals are given."""
        return np.zeros(block.count, bool)

    def correct_counts(self, block: Block, record: Columns) -> None:
        """Change each side's packets and bytes in place, where the tool's zeros or blanks mean something."""

    def byte_layer(self, block: Block, record: Columns, ipv6: np.ndarray) -> str | np.ndarray:
        """Of all the rows, or of each."""
        return block.export.dialect.bytes

    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair | None:
        """Each side's flags. `stated` are those of the roles `flags`, `src_flags` and `dst_flags`."""
        return stated

    def finish(self, block: Block, record: Columns) -> None:
        """Correct the finished columns in place."""

    def companions(self, sources: Sequence[Source]) -> dict[int, int]:
        """Of a tool that writes several logs: the index of each other log -> that of the one with flows."""
        return {}

    def pass_over(self, companion: Source, main: Source) -> None:
        """Of a companion that could not be used: withdraw its error, if it is only to be ignored."""
