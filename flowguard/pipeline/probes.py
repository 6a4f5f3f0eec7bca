"""A size for the unanswered packets that a log gives without one. Only the model sees it.

The model tells a failed attempt by its bare headers, so it would miss a scan that a firewall blocked.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.protocols.ip import IPV4_HEADER, IPV6_HEADER, SYN
from flowguard.readers.batches import with_columns

_USUAL_SYN = 40  # bytes of TCP header and options


def with_probe_sizes(flows: pa.Table) -> pa.Table:
    sizes = flows["src_bytes"]
    if not sizes.null_count:
        return flows
    packets = numbers(flows, "src_packets", 0)
    is_attempt = (packets > 0) | (numbers(flows, "src_flags", 0) == SYN)
    is_unanswered = numbers(flows, "dst_packets", -1) == 0
    header = np.where(addresses.is_ipv4(addresses.halves(flows["dst_ip"])), IPV4_HEADER, IPV6_HEADER)
    assumed = pa.array(
        (header + _USUAL_SYN) * np.maximum(packets, 1), sizes.type, mask=~(is_attempt & is_unanswered)
    )
    return with_columns(flows, {"src_bytes": pc.coalesce(sizes, assumed)})
