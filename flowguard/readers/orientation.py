"""Put the client first: the SYN's sender, else the side that is not on the service port.

The rules read one flow at a time, and only what captures and exports both record, so a flow comes out
the same way round whatever it was read from. Who spoke first decides only what they leave open.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.protocols import ip
from flowguard.protocols.ip import ACK, ICMP_REPLIES, RST, SCTP, SYN, TCP, UDP

# How surely a port is a server's, surest first.
WELL_KNOWN, POPULAR, PRIVILEGED, REGISTERED, DYNAMIC = range(5)
_WELL_KNOWN = """21 22 23 25 53 67 69 80 88 102 110 111 123 135 137 138 139 143 161 162 179 389 443 445
    465 500 502 514 515 547 548 554 587 631 636 853 873 993 995"""
_POPULAR = """1080 1194 1433 1521 1723 1812 1813 1883 1900 2049 2222 3128 3268 3306 3389 3478 3702 4500 5060
    5061 5222 5223 5228 5353 5355 5432 5672 5900 5985 5986 6379 6443 6667 8000 8008 8080 8443 8883 8888 9092
    9100 9200 11211 27017"""
_CLIENTS = [0, 68, 546]  # no port, and DHCP's clients
_FTP_DATA = 20  # the one low port that opens connections by design

PORT_RANK = np.full(1 << 16, DYNAMIC, np.int8)
PORT_RANK[: 1 << 15] = REGISTERED
PORT_RANK[:1024] = PRIVILEGED
PORT_RANK[[int(port) for port in _POPULAR.split()]] = POPULAR
PORT_RANK[[int(port) for port in _WELL_KNOWN.split()]] = WELL_KNOWN
PORT_RANK[_CLIENTS] = REGISTERED

_SYN_SIZES = (ip.SCANNER_SYN, 48, 60, 64)  # in IPv4; they show a SYN where there are no flags to read


@dataclass(frozen=True)
class _Side:
    port: np.ndarray  # here and below, -1 where the source does not say
    packets: np.ndarray
    octets: np.ndarray
    flags: np.ndarray

    @classmethod
    def of(cls, flows: pa.Table, side: str) -> "_Side":
        return cls(*(numbers(flows, f"{side}_{name}", -1) for name in ("port", "packets", "bytes", "flags")))

    def probes(self) -> np.ndarray:
        """Sent TCP without ever acknowledging: a SYN, or a FIN, NULL or Xmas probe. No server does."""
        only_reset = self.flags & (SYN | RST) == RST
        spoke = (self.packets > 0) | ((self.packets < 0) & self.sent(SYN))
        return spoke & (self.flags >= 0) & (self.flags & ACK == 0) & ~only_reset

    def sent(self, flag: int) -> np.ndarray:
        return (self.flags >= 0) & (self.flags & flag != 0)

    def only_resets(self) -> np.ndarray:
        return self.flags & ~ACK == RST

    def sized(self, *sizes: int) -> np.ndarray:
        matches = [self.octets == size * self.packets for size in sizes]
        return (self.packets > 0) & np.logical_or.reduce(matches)


def orient(flows: pa.Table, paired: np.ndarray | None = None) -> pa.Table:
    """Swap the sides of each flow whose first speaker is not its client.

    `paired` marks flows made of one-way records, whose clocks are too coarse to prove who spoke first.
    """
    backwards = _backwards(flows, np.zeros(len(flows), bool) if paired is None else paired)
    # Zeek may name a group as the originator. One that did send is a forged source, or a host after all.
    silent = np.flatnonzero(numbers(flows, "src_packets", -1) == 0)
    if len(silent):
        backwards[silent] |= _is_group(addresses.halves(flows["src_ip"].take(silent)))
    turned = np.flatnonzero(backwards)
    if len(turned):
        backwards[turned] = ~_is_group(addresses.halves(flows["dst_ip"].take(turned)))
    return swap_sides(flows, backwards)


def _backwards(flows: pa.Table, paired: np.ndarray) -> np.ndarray:
    src, dst = _Side.of(flows, "src"), _Side.of(flows, "dst")
    protocol = numbers(flows, "protocol", -1)
    tcp, unanswered = protocol == TCP, dst.packets == 0
    flagless = tcp & (src.flags < 0)
    src_rank, dst_rank = PORT_RANK[src.port], PORT_RANK[dst.port]
    has_ports = (src.port >= 0) & (dst.port >= 0) & (tcp | (protocol == UDP) | (protocol == SCTP))
    src_likelier = has_ports & (src_rank < dst_rank)
    src_serves = src_likelier & (src_rank <= PRIVILEGED)
    # A source with one set of flags for both sides leaves dst_flags missing.
    handshake = tcp & src.sent(SYN) & (dst.sent(SYN) | ((dst.flags < 0) & ~unanswered))
    one_each = src.packets == dst.packets
    reply = np.zeros(len(flows), bool)
    for icmp, replies in ICMP_REPLIES.items():
        rows = np.flatnonzero(protocol == icmp)
        reply[rows] = np.isin(src.port[rows], list(replies.values()))

    # (where a rule applies, whether the flow is backwards); the first that applies decides
    rules: list[tuple[np.ndarray, np.ndarray | bool]] = [
        (reply, True),
        (tcp & (src.probes() != dst.probes()), dst.probes()),
        (handshake, paired & src_serves & (src.port != _FTP_DATA)),
        (flagless & one_each & src.sized(*_SYN_SIZES) & dst.sized(ip.BARE_SEGMENT), False),
        (flagless & one_each & dst.sized(*_SYN_SIZES) & src.sized(ip.BARE_SEGMENT), True),
        (flagless & unanswered & src.sized(ip.SCANNER_SYN), False),
        ((protocol == UDP) & src.sized(ip.EMPTY_DATAGRAM), False),
        # The handshake was missed, so whoever spoke first did so by chance.
        (tcp & ~flagless & (src_rank != dst_rank), src_likelier),
        (tcp & (src.only_resets() != dst.only_resets()) & ~unanswered, src.only_resets()),
        (tcp & (dst.flags > 0) & has_ports, src.port < dst.port),
    ]
    return np.select([where for where, _ in rules], [answer for _, answer in rules], src_serves)


def _is_group(words: np.ndarray) -> np.ndarray:
    """Multicast and likely broadcast addresses, which are never a client."""
    low = words[:, 1]
    ipv4_group = (low >> np.uint64(28) & np.uint64(0xF) >= 0xE) | (low & np.uint64(0xFF) == 0xFF)
    return np.where(addresses.is_ipv4(words), ipv4_group, words[:, 0] >> np.uint64(56) == 0xFF)


def swap_sides(flows: pa.Table, rows: np.ndarray) -> pa.Table:
    """Exchange the src_ and dst_ columns of the marked rows."""
    if not rows.any():
        return flows
    columns = dict(zip(flows.column_names, flows.columns, strict=True))
    marked = pa.array(rows)
    for src in [name for name in columns if name.startswith("src_")]:
        dst = "dst_" + src.removeprefix("src_")
        first, second = columns[src], columns[dst]
        if first.null_count == second.null_count == len(flows):
            continue
        # One set of flags for both sides stays where it is.
        where = pc.and_(marked, second.is_valid()) if src == "src_flags" else marked
        columns[src], columns[dst] = pc.if_else(where, second, first), pc.if_else(where, first, second)
    return pa.table(columns)
