"""Hosts' names and hardware addresses from Zeek's dhcp.log and Suricata's dhcp events."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.protocols.announcements import DAY, FOREVER, SECOND, Announced, address_key
from flowguard.protocols.hardware import HOLDER, LEASE
from flowguard.protocols.hosts import DHCP_NAME
from flowguard.protocols.logins import COMPUTER
from flowguard.protocols.logs import Arrays, SideLog, logged_times
from flowguard.protocols.patterns import matches
from flowguard.protocols.spelling import as_from_packets
from flowguard.runtime.hashing import text_keys

CLIENT_PORT = 68
_LONGEST_LEASE = 2**32  # seconds


def _announce(rows: Arrays, names: pa.Array, own: pa.Array, leased: pa.Array) -> Iterator[Announced]:
    """`own` is an address that the client has already, and `leased` one that a server has granted."""
    macs, since = pc.ascii_lower(rows["mac"]), logged_times(rows)
    is_mac = matches(macs, "^[0-9a-f]{2}(:[0-9a-f]{2}){5}$") & matches(macs, "[1-9a-f]")
    macs, names = pc.if_else(is_mac, macs, None), pc.if_else(is_mac, as_from_packets(names, COMPUTER), None)
    yield Announced(DHCP_NAME, text_keys(macs), since, np.full(len(since), FOREVER), names)
    seconds = np.minimum(np.asarray(rows["lease"].fill_null(DAY / SECOND)), _LONGEST_LEASE).astype(np.int64)
    for kind, stated, life in ((HOLDER, own, DAY), (HOLDER, leased, DAY), (LEASE, leased, seconds * SECOND)):
        held = addresses.from_text(pc.if_else(pc.equal(stated, "0.0.0.0"), None, stated))
        keys = address_key(*addresses.halves(held).T, 0)
        yield Announced(kind, keys, since, since + life, pc.if_else(held.is_valid(), macs, None))


def _from_zeek(row: Arrays) -> Iterator[Announced]:
    """Its client address is the packets' source, which is a relay's if that passed them on."""
    first_label = pc.replace_substring_regex(row["full_name"], r"\..*", "")
    has_address = np.asarray(row["requested"].is_null()) & ~matches(row["messages"], "DISCOVER|OFFER")
    own = pc.if_else(has_address & np.asarray(row["leased"].is_null()), row["own"], None)
    senders = pa.table({"own": own, "mac": row["mac"]}).group_by("own").aggregate([("mac", "count_distinct")])
    relays = senders["own"].filter(pc.greater(senders["mac_count_distinct"], 1))
    return _announce(
        row,
        pc.coalesce(row["name"], first_label),
        pc.if_else(pc.is_in(own, relays), None, own),
        pc.if_else(matches(row["messages"], r"\bACK"), row["leased"], None),
    )


def _from_eve(event: Arrays) -> Iterator[Announced]:
    leased = pc.if_else(matches(event["message"], "^ack$"), event["leased"], None)
    return _announce(event, event["name"], event["own"], leased)


def _stated_by_client(event: Arrays) -> Arrays:
    return {COMPUTER.name: pc.if_else(matches(event["type"], "^request$"), event["name"], None)}


LOGS = (
    SideLog(
        "zeek",
        "dhcp",
        {
            "mac": "mac",
            "name": "host_name",
            "full_name": "client_fqdn",
            "own": "client_addr",
            "requested": "requested_addr",
            "leased": "assigned_addr",
            "lease": "lease_time",
            "messages": "msg_types",
        },
        None,
        numbers=("lease",),
        addressed=False,
        announce=_from_zeek,
        signatures=("msg_types, uids",),
    ),
    SideLog(
        "eve",
        "dhcp",
        {
            "mac": "dhcp.client_mac",
            "name": "dhcp.hostname",
            "own": "dhcp.client_ip",
            "leased": "dhcp.assigned_ip",
            "lease": "dhcp.lease_time",
            "message": "dhcp.dhcp_type",
        },
        None,
        numbers=("lease",),
        announce=_from_eve,
    ),
    SideLog(
        "eve", "dhcp", {"name": "dhcp.hostname", "type": "dhcp.type"}, _stated_by_client, ports=(CLIENT_PORT,)
    ),
)
