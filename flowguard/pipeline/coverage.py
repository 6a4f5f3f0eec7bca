"""Whether an input shows all of its traffic. If it does not, finding nothing proves little.

The main evidence is TCP connections that carried data, since those cannot have gone without replies or a
handshake. Probes, floods and multicast are one-sided by nature, and count neither way.
"""

from collections import Counter

import numpy as np
import pyarrow as pa

from flowguard.features.values import ipv6_extra_bytes
from flowguard.flows import SIDES, numbers
from flowguard.incidents.profiles import TCP_HEADERS
from flowguard.protocols.ip import ACK, PSH, RST, SYN, TCP
from flowguard.readers.inputs import InputReport

ONE_DIRECTION = "only one direction of the traffic was recorded"
SAMPLED = "the traffic is sampled"
NO_TIMES, NO_ADDRESSES = "flows have no times", "flows have no addresses"
NO_COUNTS = "flows have no packet or byte counts"

COLUMNS = (
    "start",
    "protocol",
    *(f"{side}_{name}" for side in SIDES for name in ("ip", "packets", "bytes", "flags")),
)
LACKING_SHARE = 0.1  # of the flows, without times, addresses or counts
NOTABLE_SHARE = 0.01  # of the flows; a stray half of a connection among more says nothing
CONNECTION_PACKETS = 3  # the fewest that one side of a connection with data sends
SEVERAL, MANY = 3, 10  # flows or different values: more than chance, and than a flood that repeats one packet
ROUND_FACTOR = 32  # no tool repeats each of its packets this often


class Coverage:
    """Counts of one input's flows, by what they show."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._scrap_sizes: set[int] = set()
        self._packet_counts: set[int] = set()
        self._factor = 0  # that all packet and byte counts have in common

    def add(self, flows: pa.Table) -> None:
        sent, received = (numbers(flows, f"{side}_packets", -1) for side in SIDES)  # -1 if not counted
        packets = np.maximum(sent, 0) + np.maximum(received, 0)
        size = numbers(flows, "src_bytes", 0) + numbers(flows, "dst_bytes", 0)
        flags = numbers(flows, "src_flags", 0) | numbers(flows, "dst_flags", 0)
        mean_size, remainder = np.divmod(size, np.maximum(packets, 1))
        request_only, reply_only = (sent > 0) & (received == 0), (sent == 0) & (received > 0)
        one_way, two_way = request_only | reply_only, (sent > 0) & (received > 0)

        # Some exporters give no flags, or always zero.
        established = (numbers(flows, "protocol", 0) == TCP) & ((flags & ACK > 0) | (flags == 0))
        opened = (flags & SYN > 0) | ((flags == 0) & (packets >= 2 * CONNECTION_PACKETS))
        # Packets all of one size are a flood, or one sampled packet that was multiplied.
        connection = established & (packets >= CONNECTION_PACKETS) & (remainder > 0)
        # A scrap is a packet or two from the middle of a connection. Without flags, it must hold data.
        scrap = established & one_way & ~connection & (flags & (SYN | RST) == 0)
        scrap &= (flags > 0) | (mean_size > TCP_HEADERS + ipv6_extra_bytes(flows))
        uncounted = (sent < 0) & (received < 0)
        kinds = {
            "untimed": numbers(flows, "start", 0) == 0,
            "unaddressed": np.asarray(flows["src_ip"].is_null()) | np.asarray(flows["dst_ip"].is_null()),
            "uncounted": (sent < 0) & (numbers(flows, "src_bytes", -1) < 0),
            "lone requests": request_only & (remainder == 0),
            "lone replies": reply_only & (remainder == 0),
            "answered": two_way,
            "one-way connections": (connection & one_way) | (uncounted & _flags_of_one_side(flows)),
            "two-way connections": established & two_way & (packets >= CONNECTION_PACKETS),
            "opened connections": connection & opened,
            "scraps": scrap,
        }
        self._counts.update({name: int(rows.sum()) for name, rows in kinds.items()}, flows=len(flows))
        _remember(self._scrap_sizes, mean_size[scrap])
        if self._factor != 1:
            self._factor = int(np.gcd.reduce(np.concatenate([[self._factor], packets, size])))
            _remember(self._packet_counts, packets[packets > 0])

    def report_to(self, report: InputReport) -> None:
        counts = self._counts
        for kind, limit in (("untimed", NO_TIMES), ("unaddressed", NO_ADDRESSES), ("uncounted", NO_COUNTS)):
            if counts[kind] > LACKING_SHARE * counts["flows"]:
                report.limit(limit)
        if SAMPLED in report.limits:  # the export says so itself
            return
        one_way, two_way = counts["one-way connections"], counts["two-way connections"]
        halved = 2 * one_way > two_way and (one_way >= SEVERAL or one_way >= NOTABLE_SHARE * counts["flows"])
        sign = self._sign_of_sampling()
        # Each fault leaves a few of the other's traces, so the commoner trace decides.
        if halved and not (sign and counts["scraps"] > SEVERAL * one_way):
            report.limit(ONE_DIRECTION)
            report.notice(
                f"{one_way:,} of {one_way + two_way:,} TCP connections show only one side, so attacks will "
                "be missed; record both directions, and scan them together"
            )
        elif sign:
            report.limit(SAMPLED)
            report.notice(f"the traffic looks sampled ({sign}), so short attacks and beacons will be missed")

    def _sign_of_sampling(self) -> str | None:
        counts, factor = self._counts, self._factor
        varied = len(self._packet_counts) >= SEVERAL
        # Counts that are only doubled come from a mirror port.
        if (factor > 2 and varied) or (factor >= ROUND_FACTOR and counts["flows"] >= SEVERAL):
            return f"every count is a multiple of {factor:,}"
        connections = counts["opened connections"] + counts["two-way connections"]
        if len(self._scrap_sizes) >= SEVERAL and counts["scraps"] > connections:
            return "most TCP connections show only a packet or two from their middle"
        fewer, more = sorted((counts["lone requests"], counts["lone replies"]))
        whole = counts["answered"] + counts["one-way connections"]
        if fewer >= SEVERAL and fewer > SEVERAL * whole and MANY * fewer > more:
            return "requests and replies are both seen, but seldom together"
        return None


def _flags_of_one_side(flows: pa.Table) -> np.ndarray:
    """One side sent data and the other nothing, as when Zeek drops a host's packets for their checksums."""
    client, server = (numbers(flows, f"{side}_flags", -1) for side in SIDES)
    opened_and_sent = SYN | ACK | PSH
    return (np.minimum(client, server) == 0) & ((client | server) & opened_and_sent == opened_and_sent)


def _remember(seen: set[int], values: np.ndarray) -> None:
    if len(seen) < SEVERAL:
        seen.update(np.unique(values)[:SEVERAL].tolist())
