"""FortiGate's traffic log: key=value pairs with spaces or commas, CEF, or the same keys in JSON or CSV."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports import counts, values
from flowguard.readers.exports.block import NOT_A_FLOW, Block, Columns, Pair
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook
from flowguard.readers.exports.ports import PINGS

# The last digits of a log's id: a session's start, its totals so far, and a note that it failed.
_SO_FAR = r"(^|000)(15|20|11)$"


class FortiGateHook(Hook):
    def select_rows(self, block: Block) -> None:
        block.skip(NOT_A_FLOW, is_transaction(block))

    def respelled(self, block: Block, role: str, cells: pa.Array) -> pa.Array:
        if role == "event":  # CEF has "traffic:forward"
            return pc.replace_substring_regex(cells.cast(pa.string()), ":.*", "")
        if role == "end" and values.is_text(cells) and pc.any(pc.match_substring(cells, ":")).as_py():
            zoned = pc.binary_join_element_wise(cells, block.text("zone").fill_null(""), "")
            return pc.if_else(pc.match_substring_regex(cells, r"^[\d:]{8}$"), zoned, cells)
        return cells

    def interim(self, block: Block) -> np.ndarray:
        return is_so_far(block)

    def correct_counts(self, block: Block, record: Columns) -> None:
        correct_zeros(block, record, block.kept)

    def icmp_type_and_code(self, block: Block, ports: Pair, icmp: np.ndarray) -> Pair:
        packed = values.by_value(block.raw("service"), _packed_icmp)[0]
        return packed // 256, packed % 256


def is_transaction(block: Block) -> np.ndarray:
    """One request of a session, which has a record of its own."""
    return values.mask(pc.equal(block.text("subtype"), "http-transaction"))


def is_so_far(block: Block) -> np.ndarray:
    return values.mask(pc.match_substring_regex(block.text("kind"), _SO_FAR))


def correct_zeros(block: Block, record: Columns, rows: np.ndarray) -> None:
    uncounted = rows & counts.nothing_counted(record)
    counts.count_as_unknown(record, uncounted)
    counts.count_as_blocked(record, uncounted & values.mask(pc.equal(block.text("action"), "deny")))


def _packed_icmp(service: str) -> float | None:
    if numbers := re.fullmatch(r"icmp6?/(\d{1,3})/(\d{1,3})", service.lower(), re.ASCII):
        return int(numbers[1]) * 256 + int(numbers[2])
    return PINGS.get(service.lower())


_COLUMNS = {
    "event": "type",
    "subtype": "subtype",
    "kind": "logid",
    "end": "eventtime, time",  # a session is logged when it ends. Older versions have only the local time.
    "date": "date",
    "zone": "tz",
    "duration": "duration",
    "src_ip": "srcip",
    "dst_ip": "dstip",
    "src_port": "srcport",
    "dst_port": "dstport",
    "protocol": "proto",
    "src_packets": "sentpkt",
    "src_bytes": "sentbyte",
    "dst_packets": "rcvdpkt",
    "dst_bytes": "rcvdbyte",
    "action": "action",
    "service": "service",
    "application": "app",
    "session": "sessionid",
    "exporter": "devid",
    "translated_ip": "tranip",
    "translated_port": "tranport",
}
_CEF_COLUMNS = {role: f"FTNTFGT{name}" for role, name in _COLUMNS.items()} | {
    "event": "cat",
    "end": "FTNTFGTeventtime",
    "src_ip": "src, c6a2",
    "dst_ip": "dst, c6a3",
    "src_port": "spt",
    "dst_port": "dpt",
    "protocol": "proto",
    "src_bytes": "out",
    "dst_bytes": "in",
    "action": "act",
    "service": "app",
    "session": "externalId",
    "exporter": "deviceExternalId",
    "translated_ip": "destinationTranslatedAddress",
    "translated_port": "destinationTranslatedPort",
}
FORTIGATE = Dialect(
    "fortigate",
    _COLUMNS,
    signatures=["logid, type, subtype", "logid, srcip"],
    hook=FortiGateHook(),
    may_lack_counts=True,
    flow_events=["traffic"],
    optional_keys=", ".join(name for role, name in _COLUMNS.items() if role != "event"),
)
CEF = FORTIGATE.variant(
    FORTIGATE.name, _CEF_COLUMNS, signatures=["FTNTFGTlogid"], optional_keys=", ".join(_CEF_COLUMNS.values())
)
DIALECTS = [FORTIGATE, CEF]
