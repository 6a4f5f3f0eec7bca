"""Every protocol that flowguard reads."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.announcements import Announcements, Outbox
from flowguard.protocols.declaration import Column
from flowguard.protocols.dns import DNS
from flowguard.protocols.http import HTTP
from flowguard.protocols.logs import SideLog
from flowguard.protocols.texts import Texts
from flowguard.protocols.tls import TLS
from flowguard.runtime.compiling import checked_part

PROTOCOLS = (DNS, HTTP, TLS)  # in order of precedence
PACKET_PARSERS = {protocol.name: protocol.packets for protocol in PROTOCOLS if protocol.packets}

APP_PROTOCOL = Column("app_protocol", pa.string(), reported=True, since=2)  # told from content

_BY_NAME = {column.name: column for protocol in PROTOCOLS for column in (APP_PROTOCOL, *protocol.columns)}
COLUMNS = tuple(sorted(_BY_NAME.values(), key=lambda column: column.since))


def logs_of(tool: str) -> list[SideLog]:
    return [log for protocol in PROTOCOLS for log in protocol.logs if log.tool == tool]


def linked(flows: pa.Table, announcements: Announcements) -> pa.Table:
    """The flows, with what other flows have announced of them."""
    for protocol in PROTOCOLS:
        for name, values in protocol.link(flows, announcements).items() if protocol.link else ():
            flows = flows.set_column(flows.column_names.index(name), name, pc.coalesce(flows[name], values))
    return flows


def _either(first: Callable[..., bool], second: Callable[..., bool]) -> Callable[..., bool]:
    """Compiled code cannot loop over functions, so the parsers are chained two at a time."""

    @checked_part
    def parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> bool:
        return first(payload, packet, flow, texts, outbox) or second(payload, packet, flow, texts, outbox)

    return parse


parse_payload = reduce(_either, (parser.parse for parser in PACKET_PARSERS.values()))
