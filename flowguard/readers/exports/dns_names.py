"""The DNS columns, from an export that names a question in the flow's own row."""

import numpy as np
import pyarrow.compute as pc

from flowguard.protocols.dns import DNS_PORTS
from flowguard.protocols.ip import UDP
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns


def count_questions(block: Block, record: Columns) -> Columns:
    """Over UDP, each of the client's packets is a question. The row tells only of one of them."""
    if "dns_query" not in block:
        return {}
    name = pc.utf8_lower(block.text("dns_query"))
    to_server = np.isin(record["dst_port"], DNS_PORTS)
    is_dns = (to_server | np.isin(record["src_port"], DNS_PORTS)) & values.mask(name.is_valid())
    sent, received = np.asarray(record["src_packets"]), np.asarray(record["dst_packets"])
    asked, answered = np.where(to_server, sent, received), np.where(to_server, received, sent) > 0
    asks = is_dns & (asked != 0)
    code = block.number("dns_code")
    return {
        "hostname": pc.if_else(is_dns, name, record.get("hostname")),
        "dns_queries": np.where(asks, np.where((record["protocol"] == UDP) & (asked > 0), asked, 1), np.nan),
        "dns_names": np.where(asks, 1, np.nan),
        "dns_failures": np.where(is_dns & answered, np.sign(code), np.nan),
    }
