"""The starts of sampled frames, decoded as a capture's are, as records of one packet each."""

import numpy as np

from flowguard.protocols.ip import ICMP, ICMPV6
from flowguard.readers.binary.tables import Columns, Tables
from flowguard.readers.binary.words import Words
from flowguard.readers.capture.decoder import Decoder
from flowguard.readers.capture.packets import FLAGS_KNOWN, PACKET, SKIP_REASONS, USED

ETHERNET_LINK = 1


def add_frames(
    tables: Tables,
    words: Words,
    starts: np.ndarray,
    sizes: np.ndarray,
    links: np.ndarray,
    known: Columns,
    lengths: np.ndarray | int = 0,
) -> None:
    """`known` has the columns that a frame does not show. `lengths` are the whole frames', if known."""
    packets = np.zeros(len(starts), PACKET)
    packets["at"], packets["captured"], packets["link"] = starts, sizes, links
    packets["wire"] = np.maximum(sizes, lengths)
    Decoder().decode(words.data, packets, 0)
    for status, reason in SKIP_REASONS.items():
        tables.count(reason, known["input"][packets["status"] == status])
    is_icmp = (packets["protocol"] == ICMP) | (packets["protocol"] == ICMPV6)
    type_and_code = 256.0 * packets["src_port"] + packets["dst_port"] * packets["one_way"]
    columns = {
        "src_ip": np.stack([packets["src_high"], packets["src_low"]], axis=1),
        "dst_ip": np.stack([packets["dst_high"], packets["dst_low"]], axis=1),
        "src_port": np.where(is_icmp, 0, packets["src_port"]),
        "dst_port": np.where(is_icmp, type_and_code, packets["dst_port"]),
        "protocol": packets["protocol"],
        "src_packets": np.ones(len(packets)),
        "src_bytes": packets["size"],
        "src_flags": np.where(packets["flags"] & FLAGS_KNOWN, packets["flags"] & 0xFF, np.nan),
    }
    tables.add(known | columns, packets["status"] == USED)
