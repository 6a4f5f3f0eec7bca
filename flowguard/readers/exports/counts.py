"""Packets, bytes and size statistics for each side, with bytes brought to the IP layer."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from flowguard.protocols.ip import TCP, UDP
from flowguard.readers.exports import values
from flowguard.readers.exports.cells import Cells

Columns = dict[str, Any]  # by the flow table's names

SIDES = ("src", "dst")
ETHERNET, IPV4_HEADER, IPV6_HEADER, TCP_HEADER, LONGEST_TCP_HEADER, UDP_HEADER = 14, 20, 40, 20, 60, 8
_SMALLEST_FRAME, _LARGEST_FRAME = 54, 1514
_ESTIMATED = (
    "the export does not say how many {what} each side sent, so the totals are shared out by estimate; "
    "add each side's counts to it for exact ones"
)


def read_counts(cells: Cells, protocol: np.ndarray, ipv6: np.ndarray) -> Columns:
    record = _both_sides(cells)
    for side in SIDES:
        packets = record[f"{side}_packets"]
        # Firewalls that count only bytes write 0 packets.
        record[f"{side}_packets"] = cells.possible(
            "packets", packets, ~((packets == 0) & (record[f"{side}_bytes"] > 0))
        )
        for statistic in ("size_min", "size_max", "size_std", "gap_mean", "gap_max", "gap_std"):
            if (role := f"{side}_{statistic}") in cells:
                record[role] = cells.number(role, limit=1e9)
    layer = cells.export.dialect.bytes
    if layer == "unstated":
        layer = str(cells.export.habits.setdefault("bytes", _layer_shown(cells, record, protocol, ipv6)))
    if layer != "ip":
        for side in SIDES:
            _to_ip_layer(cells, record, side, layer, protocol, ipv6)
    return record


def _both_sides(cells: Cells) -> Columns:
    record: Columns = {}
    for what in ("bytes", "packets"):
        src, dst, total = (f"{part}_{what}" for part in ("src", "dst", "total"))
        if what in cells and total not in cells:  # a plain count is the total beside a side's, else one-way
            src, total = (src, what) if src in cells or dst in cells else (what, total)
        sent = cells.number(src, whole=True)
        if dst in cells:
            received = cells.number(dst, whole=True)
            if src not in cells:
                sent = cells.number(total, whole=True) - received
        elif total in cells:
            both = cells.number(total, whole=True)
            sent = sent if src in cells else _estimate(cells, what, both, record)
            received = both - sent
        else:
            received = np.zeros(cells.count)
        consistent = ~((sent < 0) | (received < 0))
        record[f"src_{what}"] = cells.possible(what, sent, consistent)
        record[f"dst_{what}"] = cells.possible(what, received, consistent)
    # A tool that can write two-way records leaves the reply out of its one-way ones.
    if cells.export.dialect.name != "table":
        no_reply = (
            np.isnan(record["dst_packets"]) & np.isnan(record["dst_bytes"]) & (record["src_packets"] > 0)
        )
        no_reply &= values.mask(cells.raw("dst_packets").is_null()) & ("total_packets" not in cells)
        record["dst_packets"][no_reply] = record["dst_bytes"][no_reply] = 0
    return record


def _estimate(cells: Cells, what: str, total: np.ndarray, known: Columns) -> np.ndarray:
    """The source's share of a total: all of it without a reply, else half, as far as the bytes allow."""
    cells.notices.append(_ESTIMATED.format(what=what))
    half = np.ceil(total / 2)
    if what == "bytes":
        state = cells.text("state")
        no_reply = values.mask(pc.match_substring_regex(state, "_$|^(INT|REQ)$"))
        no_reply |= values.mask(pc.equal(cells.text("direction"), "->")) & ~values.mask(
            pc.match_substring_regex(state, "_.|^(CON|FIN|RST|ACC|CLO)$")
        )
        return np.where(no_reply | (cells.number("total_packets", whole=True) == 1), total, half)
    sent, received = known["src_bytes"], known["dst_bytes"]
    fewest = np.maximum(np.ceil(sent / _LARGEST_FRAME), total - received // _SMALLEST_FRAME)
    most = np.minimum(sent // _SMALLEST_FRAME, total - np.ceil(received / _LARGEST_FRAME))
    share = np.clip(np.where(fewest <= most, np.clip(half, fewest, most), half), 1, np.maximum(total - 1, 1))
    return np.select([received == 0, sent == 0], [total, 0], share)


def _layer_shown(cells: Cells, record: Columns, protocol: np.ndarray, ipv6: np.ndarray) -> str:
    """The smallest packets give it away: with TCP, no frame is under 54 bytes and no IP packet under 40."""
    rows = ((protocol == TCP) | (protocol == UDP)) & cells.kept
    network = np.where(ipv6, IPV6_HEADER, IPV4_HEADER)
    transport = np.where(protocol == TCP, TCP_HEADER, UDP_HEADER)
    smallest = np.full(cells.count, np.nan)
    for side in SIDES:
        packets = np.where(record[f"{side}_packets"] > 0, record[f"{side}_packets"], np.nan)
        size = np.fmin(record.get(f"{side}_size_min", np.nan), record[f"{side}_bytes"] / packets)
        smallest = np.fmin(smallest, np.where(packets > 0, size, np.nan))
    for layer, floor in (("payload", transport), ("transport", transport + network)):
        if np.any(rows & (smallest < floor)):
            return layer
    if np.any(rows & (smallest < transport + network + ETHERNET)):
        return "ip"
    return "frame"


def _to_ip_layer(
    cells: Cells, record: Columns, side: str, layer: str, protocol: np.ndarray, ipv6: np.ndarray
) -> None:
    packets, octets = record[f"{side}_packets"], record[f"{side}_bytes"]
    network = np.where(ipv6, IPV6_HEADER, IPV4_HEADER)
    if layer == "frame":  # unless it is too small to have had an Ethernet header
        change = np.where(octets >= packets * (network + ETHERNET), -ETHERNET * packets, 0)
    else:
        change = network * packets
    if layer == "payload":
        stated = values.numbers(cells.raw(f"{side}_header_bytes"))[0]
        tcp = (protocol == TCP) | (np.isnan(protocol) & (stated >= TCP_HEADER * packets))
        plausible = tcp & (stated >= TCP_HEADER * packets) & (stated <= LONGEST_TCP_HEADER * packets)
        change = change + np.where(plausible, stated, np.where(tcp, TCP_HEADER, UDP_HEADER) * packets)
    record[f"{side}_bytes"] = octets + change
    for name in (f"{side}_size_min", f"{side}_size_max"):
        if name in record:
            record[name] = record[name] + np.round(change / np.maximum(packets, 1))
