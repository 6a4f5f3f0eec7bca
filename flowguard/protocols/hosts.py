"""Who each end of a flow is: the name and hardware address that its address had when the flow began."""

from typing import Any

import pyarrow as pa

from flowguard.protocols.announcements import (
    DAY,
    FORESIGHT,
    Announcements,
    Outbox,
    address_halves,
    address_key,
    announce,
    announcement_kind,
    flow_starts,
    packet_time,
)
from flowguard.protocols.declaration import Column, Protocol
from flowguard.protocols.hardware import MAC_SIZE, MULTICAST_NAME, NETBIOS_NAME, hardware_addresses
from flowguard.protocols.logins import MAX_COMPUTER
from flowguard.protocols.logs import Arrays
from flowguard.protocols.nulls import first_known
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import text_keys

# Under `machine_key`, since a client states its name before it has an address.
DHCP_NAME = announcement_kind("DHCP name")
_NAME_LIFE = 7 * DAY

_SIDES = ("src", "dst")


@checked_part
def announce_name(kind: int, name: int, packet: Any, outbox: Outbox) -> None:
    """The packet's sender gives this text as its own name."""
    time, key = packet_time(packet), address_key(packet.src_high, packet.src_low, 0)
    announce(outbox, kind, key, time, time + _NAME_LIFE, name)


def _link(flows: pa.Table, announcements: Announcements) -> Arrays:
    columns, times = {}, flow_starts(flows)
    for side in _SIDES:
        keys = address_key(*address_halves(flows, side), 0)
        macs = columns[f"{side}_mac"] = hardware_addresses(keys, times, announcements)
        names = [announcements.find(kind, keys, times, FORESIGHT) for kind in (NETBIOS_NAME, MULTICAST_NAME)]
        if DHCP_NAME in announcements and macs.null_count < len(macs):
            names.insert(0, announcements.find(DHCP_NAME, text_keys(macs), times, FORESIGHT))
        columns[f"{side}_name"] = first_known(*names)
    return columns


HOSTS = Protocol(
    "hosts",
    (
        *(Column(f"{side}_name", pa.string(), limit=MAX_COMPUTER, reported=True, since=2) for side in _SIDES),
        *(Column(f"{side}_mac", pa.string(), limit=MAC_SIZE, since=2) for side in _SIDES),
    ),
    link=_link,
)
