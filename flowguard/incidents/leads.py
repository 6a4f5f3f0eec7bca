"""Leads: the few best conversations below the threshold."""

from dataclasses import dataclass
from datetime import datetime

from flowguard.incidents.hosts import Host


@dataclass(frozen=True)
class Lead:
    """What one client did with one service, of which nothing was flagged."""

    src_ip: str
    dst_ip: str
    dst_port: int | None
    hostname: str | None
    score: float  # its best flow's
    reasons: list[str]
    start: datetime | None
    end: datetime | None
    flows: int  # those that scored as a lead
    summary: str  # `10.0.0.5 to 203.0.113.9 (a.example) on 443/tcp: 3 flows, 12 kB in 5 min`
    filter: str  # for Wireshark
    hosts: list[Host]  # its local ends
    input: int  # the input that holds its best flow
