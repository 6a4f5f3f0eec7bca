"""The column that DNS, TLS and HTTP share: a flow's first question, server name or Host header."""

from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.declaration import Column
from flowguard.protocols.ip import TCP
from flowguard.protocols.texts import Texts, append_name
from flowguard.runtime.compiling import checked_part

MAX_NAME = 255
HOSTNAME = Column("hostname", pa.string(), limit=MAX_NAME, lower_case=True, reported=True)

_EARLY_PACKETS = 32  # a host name comes early, even after STARTTLS or a proxy's greeting


@checked_part
def may_name_host(payload: np.ndarray, packet: Any, flow: Any) -> bool:
    return packet.protocol == TCP and not flow.hostname and packet.rank < _EARLY_PACKETS and len(payload) >= 4


@checked_part
def keep_hostname(payload: np.ndarray, start: int, end: int, flow: Any, texts: Texts) -> None:
    """Half a name is another host's, so one that the packet does not hold whole is left out."""
    if end <= min(len(payload), start + MAX_NAME):
        flow.hostname = append_name(texts, flow.hostname, payload, start, end)
