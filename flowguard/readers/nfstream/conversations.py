"""A number for each conversation, equal for a packet and its flow, whichever way round either is."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowguard.addresses import halves
from flowguard.flows import SIDES, numbers
from flowguard.protocols.ip import TCP, UDP
from flowguard.runtime.hashing import combine, mix


def packet_conversations(packets: np.ndarray) -> np.ndarray:
    ends = [(packets[f"{side}_high"], packets[f"{side}_low"], packets[f"{side}_port"]) for side in SIDES]
    return _conversations(packets["protocol"], ends)


def flow_conversations(flows: pa.Table) -> np.ndarray:
    ends = [(*halves(flows[f"{side}_ip"]).T, numbers(flows, f"{side}_port", 0)) for side in SIDES]
    return _conversations(numbers(flows, "protocol", 0), ends)


def _conversations(protocol: np.ndarray, ends: Sequence[tuple[np.ndarray, ...]]) -> np.ndarray:
    has_ports = (protocol == TCP) | (protocol == UDP)  # nfstream sees no others
    src, dst = (combine(high, low, port * has_ports) for high, low, port in ends)
    return mix(src + dst, protocol).view(np.int64)
