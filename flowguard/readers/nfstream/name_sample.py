"""The first packets of some flows, and what nfstream makes of them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowguard.flows import MICROSECONDS, numbers
from flowguard.readers.capture.packets import USED
from flowguard.readers.capture.timeline import reread_blocks
from flowguard.readers.nfstream.conversations import flow_conversations, packet_conversations
from flowguard.readers.nfstream.plain_capture import has_own_headers
from flowguard.readers.nfstream.process import TAG, NfstreamRun
from flowguard.readers.sources import Source

_MAX_BYTES = 128 << 20
_MAX_SECONDS = 60  # a full sample takes a few
_NAMES = pa.schema([("conversation", pa.int64()), ("application", pa.string()), ("hostname", pa.string())])


class NameSample:
    def __init__(self) -> None:
        self._run = NfstreamRun()
        self._size = 0

    @property
    def is_empty(self) -> bool:
        return not self._size

    @property
    def is_full(self) -> bool:
        return self._size >= _MAX_BYTES

    def add(self, data: np.ndarray, packets: np.ndarray) -> None:
        packets = packets[has_own_headers(packets)]
        tags = np.zeros(len(packets), TAG)
        tags["value"] = packet_conversations(packets)
        # nDPI ignores a packet that the snap length has cut, so each is given as if it ended there.
        self._size += self._run.add(data, packets, packets["ip_end"] - packets["ip_at"], tags)

    def add_flows(self, sources: Sequence[Source], flows: pa.Table, packets_each: int) -> None:
        """Find these flows' first packets in the captures, reading no further than they lie."""
        wanted, rows = np.unique(flow_conversations(flows), return_index=True)
        flows = flows.take(rows)
        start = numbers(flows, "start", 0)
        end = start + np.rint(flows["duration"].to_numpy() * MICROSECONDS).astype(np.int64)
        missing = np.minimum(
            numbers(flows, "src_packets", 0) + numbers(flows, "dst_packets", 0), packets_each
        )

        def any_missing(since: int, until: int) -> bool:
            return bool(np.any((missing > 0) & (start <= until) & (end >= since)))

        for block in reread_blocks(sources, wanted=any_missing):
            times = block.packets["time"] // 1000
            conversations = packet_conversations(block.packets)
            flow = np.searchsorted(wanted[:-1], conversations)
            matches = (wanted[flow] == conversations) & (block.packets["status"] == USED)
            chosen = np.flatnonzero(matches & (times >= start[flow]) & (times <= end[flow]))
            chosen = chosen[_earlier_equals(flow[chosen]) < missing[flow[chosen]]]
            self.add(block.data, block.packets[chosen])
            missing -= np.bincount(flow[chosen], minlength=len(missing))
            if self.is_full or not missing.any():
                return

    def start(self) -> None:
        self._run.start()

    def close(self) -> None:
        self._run.close()

    def names(self) -> pa.Table:
        """A row for each conversation that has a name."""
        self._run.limit_time(_MAX_SECONDS)
        tables = [
            pa.table([tags["value"], flows["application"], flows["hostname"]], schema=_NAMES)
            for flows, tags in self._run.flows()
        ]
        names = pa.concat_tables([_NAMES.empty_table(), *tables])
        return names.filter(names["application"].is_valid())


def _earlier_equals(values: np.ndarray) -> np.ndarray:
    """For each value, how many before it are the same."""
    order = np.argsort(values, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
