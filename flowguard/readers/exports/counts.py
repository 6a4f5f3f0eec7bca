"""Packets, bytes and size statistics for each side, with bytes brought to the IP layer."""

import numpy as np

from flowguard.flows import PACKET_STATISTICS, SIDES
from flowguard.protocols.ip import IPV4_HEADER, IPV6_HEADER, TCP, TCP_HEADER, UDP_HEADER
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns

ETHERNET, LONGEST_TCP_HEADER = 14, 60
_SMALLEST_FRAME, _LARGEST_FRAME = 54, 1514
_ESTIMATED = (
    "the export does not say how many {what} each side sent, so the totals are shared out by estimate; "
    "add each side's counts to it for exact ones"
)
_SAMPLED = (
    "the records are sampled{rate}: most short flows are missing and the rest look smaller and often "
    "unanswered, so scans and beacons will be missed and false alarms are likelier"
)


def add_counts(block: Block, record: Columns, ipv6: np.ndarray) -> None:
    record |= _both_sides(block)
    block.hook.correct_counts(block, record)
    # Every flow has a packet, so a record with none is from a firewall that does not count them.
    none_at_all = (record["src_packets"] == 0) & (record["dst_packets"] == 0)
    none_at_all &= not block.export.dialect.row_is_flow and "final" not in block  # or a quiet period's report
    for side in SIDES:
        packets = record[f"{side}_packets"]
        uncounted = none_at_all | ((packets == 0) & (record[f"{side}_bytes"] > 0))
        record[f"{side}_packets"] = block.possible("packets", packets, ~uncounted)
        for statistic in PACKET_STATISTICS:
            if (role := f"{side}_{statistic}") in block:
                record[role] = block.number(role, limit=1e9)
    layers = np.asarray(block.hook.byte_layer(block, record, ipv6))
    for layer in set(np.unique(layers).tolist()) - {"ip"}:
        for side in SIDES:
            change = _missing_bytes(block, record, side, layer, ip_header(ipv6))
            _add_bytes(record, side, np.where(layers == layer, change, 0))


def count_as_unknown(record: Columns, rows: np.ndarray) -> None:
    for side in SIDES:
        record[f"{side}_packets"][rows] = record[f"{side}_bytes"][rows] = np.nan


def count_as_blocked(record: Columns, rows: np.ndarray, size: np.ndarray | float = np.nan) -> None:
    """What a firewall drops without counting is one packet, which nothing answers."""
    record["src_packets"][rows] = 1
    record["src_bytes"] = np.where(rows, size, record["src_bytes"])
    record["dst_packets"][rows] = record["dst_bytes"][rows] = 0


def nothing_counted(record: Columns) -> np.ndarray:
    counted = [record[f"{side}_{what}"] > 0 for side in SIDES for what in ("packets", "bytes")]
    return np.asarray(~np.logical_or.reduce(counted))


def ip_header(ipv6: np.ndarray) -> np.ndarray:
    return np.where(ipv6, IPV6_HEADER, IPV4_HEADER)


def _both_sides(block: Block) -> Columns:
    record: Columns = {}
    for what in ("bytes", "packets"):
        src, dst, total = (f"{part}_{what}" for part in ("src", "dst", "total"))
        if what in block and total not in block:  # beside a side's count it is the total; alone, one-way
            src, total = (src, what) if src in block or dst in block else (what, total)
        sent = block.number(src, whole=True)
        if dst in block:
            received = block.number(dst, whole=True)
            if src not in block:
                sent = block.number(total, whole=True) - received
        elif total in block:
            both = block.number(total, whole=True)
            sent = sent if src in block else _estimate(block, what, both, record)
            received = both - sent
        else:
            received = np.full(block.count, np.nan if block.export.dialect.may_lack_counts else 0.0)
        consistent = ~((sent < 0) | (received < 0))
        record[f"src_{what}"] = block.possible(what, sent, consistent)
        record[f"dst_{what}"] = block.possible(what, received, consistent)
    # A tool that can write two-way records leaves the reply out of its one-way ones.
    if not block.export.dialect.is_generic:
        no_reply = np.isnan(record["dst_packets"]) & np.isnan(record["dst_bytes"])
        no_reply &= record["src_packets"] >= 0
        no_reply &= values.mask(block.raw("dst_packets").is_null()) & ("total_packets" not in block)
        record["dst_packets"][no_reply] = record["dst_bytes"][no_reply] = 0
    return record


def _estimate(block: Block, what: str, total: np.ndarray, known: Columns) -> np.ndarray:
    """The source's share of a total: all of it without a reply, else half, as far as the bytes allow."""
    block.notices.append(_ESTIMATED.format(what=what))
    half = np.ceil(total / 2)
    if what == "bytes":
        one_way = block.hook.unanswered(block) | (block.number("total_packets", whole=True) == 1)
        return np.where(one_way, total, half)
    sent, received = known["src_bytes"], known["dst_bytes"]
    fewest = np.maximum(np.ceil(sent / _LARGEST_FRAME), total - received // _SMALLEST_FRAME)
    most = np.minimum(sent // _SMALLEST_FRAME, total - np.ceil(received / _LARGEST_FRAME))
    share = np.clip(np.where(fewest <= most, np.clip(half, fewest, most), half), 1, np.maximum(total - 1, 1))
    return np.select([received == 0, sent == 0], [total, 0], share)


def _missing_bytes(block: Block, record: Columns, side: str, layer: str, network: np.ndarray) -> np.ndarray:
    """What takes a count at that layer to the IP layer."""
    packets, octets, protocol = record[f"{side}_packets"], record[f"{side}_bytes"], record["protocol"]
    if layer == "frame":  # unless it is too small to have had an Ethernet header
        change = np.where(octets >= packets * (network + ETHERNET), -ETHERNET * packets, 0)
    else:
        change = network * packets
    if layer == "payload":
        stated = values.numbers(block.raw(f"{side}_header_bytes"))[0]
        tcp = (protocol == TCP) | (np.isnan(protocol) & (stated >= TCP_HEADER * packets))
        plausible = tcp & (stated >= TCP_HEADER * packets) & (stated <= LONGEST_TCP_HEADER * packets)
        change = change + np.where(plausible, stated, np.where(tcp, TCP_HEADER, UDP_HEADER) * packets)
    return change


def _add_bytes(record: Columns, side: str, change: np.ndarray) -> None:
    packets = record[f"{side}_packets"]
    record[f"{side}_bytes"] = record[f"{side}_bytes"] + change
    for name in (f"{side}_size_min", f"{side}_size_max"):
        if name in record:
            record[name] = record[name] + np.round(change / np.maximum(packets, 1))


def warn_of_sampling(block: Block) -> None:
    if "sampling_rate" in block:
        rate = np.nanmax(values.numbers(block.raw("sampling_rate"), whole=True)[0], initial=0)
        if rate > 1:
            note_sampling(block, f" (up to 1 packet in {rate:.0f})")
    if "sampled" in block and np.any(values.numbers(block.raw("sampled"))[0] > 0):
        note_sampling(block, "")


def note_sampling(block: Block, rate: str) -> None:
    block.notices.append(_SAMPLED.format(rate=rate))
    block.limits.append("the traffic is sampled")
