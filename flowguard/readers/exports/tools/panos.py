"""Palo Alto's traffic log: the firewall's syslog and CSV export, and the cloud log service's records."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports import counts, values
from flowguard.readers.exports.any_table import ANY_TABLE
from flowguard.readers.exports.block import Block, Columns
from flowguard.readers.exports.dialects import Layout
from flowguard.readers.exports.unknown_tool import UnknownToolHook

_OFFSET = r"^2\d{3}-.*(?P<offset>[+-]\d\d:\d\d)$"


class PanOsHook(UnknownToolHook):
    def respelled(self, block: Block, role: str, cells: pa.Array) -> pa.Array:
        """The firewall's times are local. Since version 10, one of them gives the zone."""
        if role != "start" or "zoned_time" not in block or not values.is_text(cells):
            return cells
        offsets = pc.extract_regex(block.text("zoned_time"), _OFFSET).flatten()[0]
        zoned = pc.binary_join_element_wise(cells, offsets, "")
        return pc.coalesce(pc.if_else(pc.match_substring(cells, "/"), zoned, None), cells)

    def interim(self, block: Block) -> np.ndarray | None:
        """A rule may log a session at its start as well as at its end."""
        if "subtype" in block:
            return values.mask(pc.equal(pc.ascii_lower(block.text("subtype")), "start"))
        return values.mask(block.text("end_reason").is_null()) if "end_reason" in block else None

    def correct_counts(self, block: Block, record: Columns) -> None:
        """A packet that is dropped before it has a session may be logged without its size."""
        sizeless = (record["src_bytes"] == 0) & (record["src_packets"] == 1)
        counts.count_as_blocked(record, sizeless, counts.SYN_FRAME)


_TRAFFIC = '[ "]*(?i:traffic)[ "]*,'
_PLACES = {
    "Serial #": 2,
    "Subtype": 4,
    "Source address": 7,
    "Destination address": 8,
    "NAT Destination IP": 10,
    "Application": 14,
    "Source Port": 24,
    "Destination Port": 25,
    "NAT Destination Port": 27,
    "IP Protocol": 29,
    "Bytes Sent": 32,
    "Bytes Received": 33,
    "Start Time": 35,
    "Elapsed Time": 36,
    "Packets Sent": 44,
    "Packets Received": 45,
    "High Res Timestamp": 102,
}
PAN_OS = ANY_TABLE.variant(
    "pan-os",
    {
        "subtype": "Threat/Content Type, Subtype",
        "flags": "",  # its "Flags" describe the session, and are not TCP's
        "zoned_time": "High Res Timestamp",
        "exporter": "Serial #, DeviceSN",
        "translated_ip": "NAT Destination IP, NATDestination",
        "translated_port": "NAT Destination Port",
    },
    signatures=["Session End Reason, Bytes Sent", "Session ID, Repeat Count, Bytes Sent"],
    hook=PanOsHook(),
    bytes="frame",
    layouts=[
        Layout("^([^,]*,){3}" + _TRAFFIC, _PLACES, width=46),
        # Some collectors take the first value, which is unused, for a part of the syslog header.
        Layout("^([^,]*,){2}" + _TRAFFIC, {name: place - 1 for name, place in _PLACES.items()}, width=45),
    ],
)
CLOUD_CEF = PAN_OS.variant(
    PAN_OS.name,
    {
        "start": "PanOSSessionStartTime",
        "duration": "cn3",
        "src_packets": "PanOSPacketsSent",
        "dst_packets": "PanOSPacketsReceived",
        "src_bytes": "out",
        "dst_bytes": "in",
        "end_reason": "reason",
        "exporter": "deviceExternalId",
        "translated_ip": "destinationTranslatedAddress",
        "translated_port": "destinationTranslatedPort",
    },
    signatures=["PanOSSessionStartTime, PanOSBytes"],
)
DIALECTS = [PAN_OS, CLOUD_CEF]
