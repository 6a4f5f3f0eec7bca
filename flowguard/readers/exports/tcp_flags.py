"""Each side's TCP flags, from whatever trace of them a tool keeps."""

import numpy as np

from flowguard.protocols.ip import TCP
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns, Pair

_LARGEST_BARE_SEGMENT = 80  # IP bytes; a larger average means that data was sent


def read_flags(block: Block, record: Columns) -> Columns:
    """A set that covers both sides goes in src_flags, and leaves dst_flags missing."""
    sides = block.hook.tcp_flags(block, record, _stated(block))
    if sides is None:
        return {}
    src, dst = sides
    tcp = record["protocol"] == TCP
    src = np.where((record["src_packets"] == 0) & ~np.isnan(dst), 0, src)
    dst = np.where(np.isnan(src), np.nan, np.where(record["dst_packets"] == 0, 0, dst))
    if sent_data(record).any() and not np.any(tcp & (src > 0)):  # the exporter writes 0 for "not recorded"
        src = dst = np.full(block.count, np.nan)
    return {"src_flags": np.where(tcp, src, 0), "dst_flags": np.where(tcp, dst, 0)}


def sent_data(record: Columns) -> np.ndarray:
    packets = np.nan_to_num(record["src_packets"], nan=1)  # a firewall may count only bytes
    return (record["protocol"] == TCP) & (record["src_bytes"] > _LARGEST_BARE_SEGMENT * packets)


def _stated(block: Block) -> Pair | None:
    if "src_flags" in block and "dst_flags" in block:
        return block.coded("src_flags", values.flags), block.coded("dst_flags", values.flags)
    if "flags" in block:
        return block.coded("flags", values.flags), np.full(block.count, np.nan)
    return None


def flags_from_counts(block: Block, side: str) -> Pair:
    """From roles such as `src_syn`: the flags that were seen, and how often in all."""
    seen = np.array([block.number(f"{side}_{name}") for name in values.FLAG_BITS])
    total = seen.sum(axis=0)
    return np.where(np.isnan(total), np.nan, np.array(list(values.FLAG_BITS.values())) @ (seen > 0)), total
