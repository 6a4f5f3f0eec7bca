"""Noticing export datagrams while captures are metered, at next to no cost to those that hold none."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowguard.readers.binary.signatures import KINDS, OTHER, spot_datagrams
from flowguard.readers.capture.packets import Block
from flowguard.readers.capture.timeline import reread_blocks
from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.sources import Source
from flowguard.runtime.spill import Spool


class Spotter(Namer):
    """Stands in for the namer, to which the capture reader shows every block."""

    def __init__(self, captures: Sequence[Source], namer: Namer | None) -> None:
        super().__init__([])
        self._captures, self._namer = captures, namer
        self._counts = np.zeros((max((source.index for source in captures), default=0) + 1, KINDS), np.int64)
        self._held = Spool()

    def start(self) -> None:
        if self._namer:
            self._namer.start()

    def observe(self, block: Block) -> None:
        self._count(block)
        if self._namer:
            self._namer.observe(block)

    def read_all(self) -> None:
        """In a pass of its own."""
        for block in reread_blocks(self._captures):
            self._count(block)

    def has_found(self) -> bool:
        return bool(self._counts[:, OTHER + 1 :].any())

    def _count(self, block: Block) -> None:
        spot_datagrams(block.data, block.packets, np.empty(len(block.packets), np.int8), self._counts)

    def carriers(self) -> list[Source]:
        """The captures that hold export datagrams."""
        return [source for source in self._captures if self._counts[source.index, OTHER + 1 :].any()]

    def has_own_traffic(self, source: Source) -> bool:
        return bool(self._counts[source.index, OTHER])

    def containers(self) -> list[int]:
        """The inputs that hold nothing but export datagrams."""
        return [source.index for source in self.carriers() if not self.has_own_traffic(source)]

    def own_traffic(self, flows: pa.Table) -> pa.Table:
        """A capture of nothing but exports is only their container. Its flows wait until that is known."""
        waits = np.isin(flows["input"].to_numpy(), np.flatnonzero(self._counts[:, OTHER] == 0))
        if not waits.any():
            return flows
        self._held.append(flows.filter(waits))
        return flows.filter(~waits)

    def released(self) -> Iterator[pa.Table]:
        """At the end: the flows that waited, of captures that then showed other traffic."""
        containers = self.containers()
        for flows in self._held:
            yield flows.filter(~np.isin(flows["input"].to_numpy(), containers))
