"""Every protocol that flowguard reads."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.announcements import Announcements, Outbox
from flowguard.protocols.dcerpc import DCERPC
from flowguard.protocols.declaration import APP_PROTOCOL, Protocol
from flowguard.protocols.dhcp import DHCP
from flowguard.protocols.dns import DNS
from flowguard.protocols.exchanges import EXCHANGES
from flowguard.protocols.first_bytes import FIRST_BYTES
from flowguard.protocols.ftp import FTP
from flowguard.protocols.ftp_data import FTP_DATA
from flowguard.protocols.hosts import HOSTS
from flowguard.protocols.http import HTTP
from flowguard.protocols.kerberos import KERBEROS
from flowguard.protocols.logs import Service, SideLog
from flowguard.protocols.mailboxes import IMAP, POP3
from flowguard.protocols.netbios import NETBIOS
from flowguard.protocols.ntlm import NTLM
from flowguard.protocols.nulls import first_known
from flowguard.protocols.smb import SMB
from flowguard.protocols.smtp import SMTP
from flowguard.protocols.ssh import SSH
from flowguard.protocols.texts import Texts
from flowguard.protocols.tls import TLS
from flowguard.protocols.transfers import TRANSFERS
from flowguard.runtime.compiling import checked_part

PROTOCOLS: tuple[Protocol, ...] = (DNS, HTTP, FTP, SMTP, POP3, IMAP, TLS, SSH)  # in order of precedence
PROTOCOLS += (DHCP, NETBIOS, HOSTS, FTP_DATA)
PROTOCOLS += (SMB, DCERPC, KERBEROS, NTLM)
# These need no protocol to be recognised, and give way to those that are.
PROTOCOLS += (FIRST_BYTES, TRANSFERS, EXCHANGES)
PACKET_PARSERS = {protocol.name: protocol.packets for protocol in PROTOCOLS if protocol.packets}

_BY_NAME = {column.name: column for protocol in PROTOCOLS for column in (APP_PROTOCOL, *protocol.columns)}
COLUMNS = tuple(sorted(_BY_NAME.values(), key=lambda column: column.since))


def logs_of(tool: str) -> list[SideLog]:
    return [log for protocol in PROTOCOLS for log in protocol.logs if log.tool == tool]


def services() -> list[Service]:
    """In order of precedence."""
    listed: list[Service] = []
    for protocol in PROTOCOLS:
        by_name = [Service(protocol.name, protocol.name)] if protocol.names_flows else []
        listed += protocol.services or by_name
    return sorted(listed, key=lambda service: service.port is None)


def linked(flows: pa.Table, announcements: Announcements) -> pa.Table:
    """The flows, with what other flows have announced of them."""
    for protocol in PROTOCOLS:
        for name, values in protocol.link(flows, announcements).items() if protocol.link else ():
            flows = flows.set_column(flows.column_names.index(name), name, first_known(flows[name], values))
    return flows


def _either(first: Callable[..., bool], second: Callable[..., bool]) -> Callable[..., bool]:
    """Compiled code cannot loop over functions, so the parsers are chained two at a time."""

    @checked_part
    def parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> bool:
        return first(payload, packet, flow, texts, outbox) or second(payload, packet, flow, texts, outbox)

    return parse


parse_payload = reduce(_either, (parser.parse for parser in PACKET_PARSERS.values()))
