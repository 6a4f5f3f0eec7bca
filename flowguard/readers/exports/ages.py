"""`connection_age`, by the rules that a capture's flows follow."""

import numpy as np
import pyarrow as pa

from flowguard.flows import MICROSECONDS, numbers
from flowguard.protocols.ip import SYN, TCP
from flowguard.readers.capture.metering import may_go_on


def connection_ages(flows: pa.Table, follows: np.ndarray | bool = False) -> pa.Array:
    """0 where a SYN is seen, and more for a later piece of a connection that a time-out cut.

    `follows` says of each flow whether the one before it is of the same conversation.
    """
    if "src_flags" not in flows.column_names or flows["src_flags"].null_count == len(flows):
        return pa.nulls(len(flows), pa.float64())
    protocol, start = numbers(flows, "protocol", 0), numbers(flows, "start", -1)
    src, dst = numbers(flows, "src_flags", 0), numbers(flows, "dst_flags", -1)
    dst = np.where(dst < 0, src, dst)  # one set stands for both sides
    opens = (protocol == TCP) & ((src | dst) & SYN > 0)
    continues = follows & ~opens & (start >= 0) & np.roll(may_go_on(protocol, src, dst), 1)
    first = np.maximum.accumulate(np.where(continues, 0, np.arange(len(flows))))
    return pa.array((start - start[first]) / MICROSECONDS, mask=~(opens | continues))
