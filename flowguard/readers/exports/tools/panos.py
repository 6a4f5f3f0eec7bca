"""Palo Alto's traffic log: the firewall's syslog, CSV, CEF and LEEF, and the cloud service's records."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports import counts, values
from flowguard.readers.exports.any_table import ANY_TABLE
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.dialects import Layout
from flowguard.readers.exports.ports import PINGS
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
        if "end_reason" not in block:
            return None
        return values.mask(pc.equal(block.text("end_reason").fill_null("n-a"), "n-a"))  # the cloud's "n/a"

    def correct_counts(self, block: Block, record: Columns) -> None:
        correct_zeros(record, block.kept)

    def icmp_type_and_code(self, block: Block, ports: Pair, icmp: np.ndarray) -> Pair:
        """The ports say nothing of the type."""
        packed = values.by_value(block.raw("application"), PINGS.get)[0]
        return packed // 256, packed % 256


def correct_zeros(record: Columns, rows: np.ndarray) -> None:
    """A packet that is dropped before it has a session may be logged without its size."""
    sizeless = rows & (record["src_bytes"] == 0) & (record["src_packets"] == 1)
    counts.count_as_blocked(record, sizeless)


_TRAFFIC = '[ "]*(?i:traffic)[ "]*,'
# A column's place in the firewall's lines, and in the cloud service's, which leave out several fields.
_PLACES = {
    "Serial #": (2, 1),
    "Subtype": (4, 3),
    "Source address": (7, 6),
    "Destination address": (8, 7),
    "NAT Destination IP": (10, 9),
    "Application": (14, 13),
    "Source Port": (24, 22),
    "Destination Port": (25, 23),
    "NAT Destination Port": (27, 25),
    "IP Protocol": (29, 26),
    "Bytes Sent": (32, 29),
    "Bytes Received": (33, 30),
    "Start Time": (35, 32),
    "Elapsed Time": (36, 33),
    "Packets Sent": (44, 38),
    "Packets Received": (45, 39),
}
_FIREWALL = {name: place for name, (place, _) in _PLACES.items()} | {"High Res Timestamp": 102}
_CLOUD = {name: place for name, (_, place) in _PLACES.items()}
PAN_OS = ANY_TABLE.variant(
    "pan-os",
    {
        "subtype": "Threat/Content Type, Subtype, log_subtype",
        "flags": "",  # its "Flags" describe the session, and are not TCP's
        "zoned_time": "High Res Timestamp",
        "exporter": "Serial #, DeviceSN, SerialNumber",
        "translated_ip": "NAT Destination IP, NATDestination, dstPostNAT, dest_translated_ip",
        "translated_port": "NAT Destination Port, dstPostNATPort, dest_translated_port",
    },
    signatures=[
        "Session End Reason, Bytes Sent",
        "Session ID, Repeat Count, Bytes Sent",
        "SessionEndReason, srcBytes",  # LEEF
    ],
    hook=PanOsHook(),
    bytes="frame",
    layouts=[
        Layout("^([^,]*,){3}" + _TRAFFIC, _FIREWALL, width=46),
        Layout("^([^,]*,){2}" + _TRAFFIC + r'([^,]*,){2}[ "]*\d{4}-\d\d-\d\dT', _CLOUD, width=40),
        # Some collectors take the first value, which is unused, for a part of the syslog header.
        Layout("^([^,]*,){2}" + _TRAFFIC, {name: place - 1 for name, place in _FIREWALL.items()}, width=45),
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
FIREWALL_CEF = CLOUD_CEF.variant(
    PAN_OS.name,
    {
        "start": "",
        "end": "start",  # despite its name, when the record was written
        "session": "cn1",
        "src_bytes": "in",  # the other way round from the cloud service's
        "dst_bytes": "out",
    },
    signatures=["PanOSPacketsSent, cn3, !PanOSSessionStartTime"],
)
SPLUNK = PAN_OS.variant(
    PAN_OS.name,
    {
        "src_packets": "packets_out",
        "src_bytes": "bytes_out",
        "dst_packets": "packets_in",
        "dst_bytes": "bytes_in",
    },
    signatures=["session_end_reason, bytes_out, packets_out, !bytes_sent"],
)
DIALECTS = [PAN_OS, CLOUD_CEF, FIREWALL_CEF, SPLUNK]
