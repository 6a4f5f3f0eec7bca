"""Every protocol that flowguard reads."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from flowguard.protocols.dns import DNS
from flowguard.protocols.http import HTTP
from flowguard.protocols.logs import SideLog
from flowguard.protocols.texts import Texts
from flowguard.protocols.tls import TLS
from flowguard.runtime.compiling import checked_part

PROTOCOLS = (DNS, HTTP, TLS)  # a packet is offered to them in this order

_BY_NAME = {column.name: column for protocol in PROTOCOLS for column in protocol.columns}
COLUMNS = tuple(sorted(_BY_NAME.values(), key=lambda column: column.since))


def logs_of(tool: str) -> list[SideLog]:
    return [log for protocol in PROTOCOLS for log in protocol.logs if log.tool == tool]


def _either(first: Callable[..., bool], second: Callable[..., bool]) -> Callable[..., bool]:
    """Compiled code cannot loop over functions, so the parsers are chained two at a time."""

    @checked_part
    def parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts) -> bool:
        return first(payload, packet, flow, texts) or second(payload, packet, flow, texts)

    return parse


parse_payload = reduce(_either, (protocol.parse for protocol in PROTOCOLS))
