"""What a meter would record of an exchange: packets, bytes, flags and their statistics."""

from typing import Any

import numpy as np

from flowguard.flows import ACTIVE_TIMEOUT, IDLE_TIMEOUT
from flowguard.protocols.ip import ACK, FIN, ICMP, PSH, RST, SYN, TCP, UDP
from flowguard.simulation.rows import blank
from flowguard.simulation.site import Site

SILENT, REFUSED, OPEN = range(3)  # how a server answers a probe
DATAGRAM_HEADER = 28
ECHO_REQUEST = 8


def flows(site: Site, starts: np.ndarray, clients: np.ndarray, servers: np.ndarray, ports: Any) -> np.ndarray:
    """Flows with ends and times, for one of the functions below to fill in."""
    rows = blank(len(starts))
    rows["start"], rows["src_ip"], rows["dst_ip"], rows["dst_port"] = starts, clients, servers, ports
    rows["src_port"] = site.rng.integers(32768, 65000, len(rows))
    return rows


def tcp(
    site: Site,
    rows: np.ndarray,
    sent: Any,
    received: Any,
    duration: Any,
    turns: Any = 1,
    paced: bool = False,
    opens: Any = True,
) -> np.ndarray:
    """Connections that carry payload in so many turns, evenly spaced if `paced`."""
    count = len(rows)
    header = site.pick((40, 52))
    segment = site.pick((1460, 1448, 1448, 1400, 1360, site.wide(2900, 30000)))  # the last: TCP offload
    payload = {"src": np.rint(sent + np.zeros(count)), "dst": np.rint(received + np.zeros(count))}
    data = {
        side: np.minimum(
            np.maximum(np.rint(turns * site.wide(0.8, 1.5)), np.ceil(size / segment)).clip(1), size
        )
        for side, size in payload.items()
    }
    rows["protocol"], rows["duration"] = TCP, np.minimum(duration, ACTIVE_TIMEOUT)
    ending = site.among(
        [site.pick((FIN, FIN, FIN, FIN, RST, FIN | RST, 0)), FIN, 0, RST], count, site.wide(3, 300)
    )
    # A long connection is often older than the recording, and outlasts it.
    opened = opens & ~((rows["duration"] > 60) & site.chance(0.35) | site.chance(0.03))
    for side, other, handshake in (("src", "dst", 2), ("dst", "src", 1)):
        acknowledgements = np.floor(
            data[other] * site.rng.uniform(0.2, 1) + site.rng.random(count) * site.wide(0.05, 1.5)
        )
        packets = data[side] + acknowledgements + opened * (handshake + (ending > 0) * site.pick((1, 1, 2)))
        packets = np.maximum(packets, 1)
        size = payload[side] + packets * header + opened * (site.pick((52, 60, 60, 64)) - header)
        largest = np.minimum(
            payload[side] / np.maximum(data[side], 1) * np.where(data[side] > 1, site.wide(1, 5), 1),
            payload[side],
        )
        _record(site, rows, side, packets, size, np.maximum(header + np.minimum(largest, segment), 52), paced)
        closing = ending if side == "src" else ending & site.pick((FIN, FIN, FIN, FIN | RST))
        rows[f"{side}_flags"] = ACK | PSH * (payload[side] > 0) | opened * (SYN | closing)
    return rows


def with_key_exchange(site: Site, rows: np.ndarray) -> None:
    """SSH opens with a long list of algorithms each way, which is then its largest packet."""
    for side in ("src", "dst"):
        packets, size = rows[f"{side}_packets"], rows[f"{side}_bytes"]
        largest = np.fmax(
            rows[f"{side}_size_max"], np.minimum(site.wide(650, 1500), size - 52 * (packets - 1))
        )
        rows[f"{side}_size_max"] = largest
        rows[f"{side}_size_std"] = np.fmax(
            rows[f"{side}_size_std"], (largest - 52) * site.wide(1, 1.5) / np.sqrt(packets + 3)
        )


def probes(
    site: Site,
    rows: np.ndarray,
    answers: Any,
    tries: Any = 1,
    flags: int = SYN,
    size: int = 60,
    wait: float = 1,
) -> np.ndarray:
    """TCP packets that lead to no data. A silent server is tried again, `wait` seconds later at first."""
    answers = answers + np.zeros(len(rows), int)
    silent, opened = answers == SILENT, (answers == OPEN) & (flags == SYN)
    packets = np.where(silent, tries, 1)
    closing = opened * site.pick((1, 1, 2))
    rows["protocol"] = TCP
    round_trip = site.around(site.wide(5e-5, 0.1), 0.3, len(rows))
    rows["duration"] = np.where(silent, wait * (2.0 ** np.minimum(packets - 1, 6) - 1), round_trip)
    _record(site, rows, "src", packets + closing, packets * size + closing * site.pick((40, 52)), size)
    answer = np.where(opened, min(size, 60), 40)
    _record(site, rows, "dst", 1.0 * ~silent, answer * ~silent, answer)
    rows["src_flags"] = flags | (closing > 0) * RST | (closing > 1) * ACK
    rows["dst_flags"] = ~silent * np.where(opened, SYN | ACK, RST | (0 if flags & ACK else ACK))
    return rows


def datagrams(
    site: Site,
    rows: np.ndarray,
    sent: Any,
    received: Any,
    duration: Any,
    packets: Any = 1,
    replies: Any = 1,
    spread: float = 0,
    protocol: int = UDP,
    paced: bool = True,
) -> np.ndarray:
    """`packets` of `sent` payload bytes each, with `replies` of `received` bytes to each."""
    packets = np.maximum(np.rint(packets + np.zeros(len(rows))), 1)
    answers = np.rint(packets * replies)
    rows["protocol"] = protocol
    rows["duration"] = np.minimum(duration, ACTIVE_TIMEOUT) * (packets + answers > 1)
    for side, count, payload in (("src", packets, sent), ("dst", answers, received)):
        size = np.minimum(DATAGRAM_HEADER + np.rint(payload), 1500)
        largest = np.where(count > 1, np.minimum(size * (1 + spread), 1500), size)
        _record(site, rows, side, count, count * size, largest, paced)
    if protocol != UDP:
        rows["src_port"], rows["dst_port"] = ECHO_REQUEST * (protocol == ICMP), 0
    return rows


def errors(site: Site, rows: np.ndarray, size: float, packets: int) -> np.ndarray:
    """ICMP's "unreachable" or "time exceeded" messages."""
    datagrams(site, rows, size, 0, site.wide(0.001, 30), packets, 0, protocol=ICMP)
    rows["src_port"], rows["dst_port"] = site.pick((3, 3, 11)), site.pick((0, 1, 3, 4))
    return rows


def questions(
    site: Site, rows: np.ndarray, names: np.ndarray, failed: Any = 0, answered: Any = 1, hidden: Any = 0
) -> np.ndarray:
    """One DNS look-up per flow. `hidden` is the length of the names past the prefix that is kept."""
    count = len(rows)
    size = 18 + np.char.str_len(names) + hidden + site.pick((0, 0, 11, 23))
    asked = 1 + (site.rng.random(count) < site.pick((0, 0, 0.05, 0.5, 1)))  # A and AAAA from one socket
    extra = site.around(site.wide(16, 160), site.wide(0.05, 0.8), count)
    delay = site.around(site.wide(3e-4, 0.15), site.wide(0.2, 1.5), count)
    datagrams(site, rows, size, size + extra, delay, asked, answered, paced=False)
    return named(rows, names, 1, failed)


def named(rows: np.ndarray, names: np.ndarray, different: Any, failed: Any) -> np.ndarray:
    """Mark datagram flows as DNS, with so many different names and that share of failures."""
    rows["hostname"], rows["dns_queries"] = names, rows["src_packets"]
    rows["dns_names"] = np.clip(different, 1, rows["src_packets"])
    rows["dns_failures"] = rows["dst_packets"] * failed
    return rows


def _record(
    site: Site, rows: np.ndarray, side: str, packets: Any, size: Any, largest: Any, paced: bool = False
) -> None:
    rows[f"{side}_packets"], rows[f"{side}_bytes"] = packets, size
    mean = size / np.maximum(packets, 1)
    largest = np.where(packets > 1, np.maximum(largest, mean), mean)
    smallest = np.minimum(mean, np.maximum(40, 2 * mean - largest))
    rows[f"{side}_size_min"], rows[f"{side}_size_max"] = smallest, largest
    rows[f"{side}_size_std"] = np.sqrt((largest - mean) * (mean - smallest)) * site.rng.uniform(0.6, 1.1)
    gaps = np.maximum(packets - 1, 1)
    gap = np.where(packets > 1, rows["duration"] / gaps, np.nan)
    if paced:
        longest = np.minimum(gap * site.wide(1, 6), rows["duration"])
    else:
        longest = (
            rows["duration"]
            * np.clip(site.around(site.wide(0.25, 1), 0.2, len(rows)), 0, 1)
            / gaps ** site.wide(0.01, 0.4)
        )
    longest = np.maximum(np.minimum(longest, IDLE_TIMEOUT), gap)
    rows[f"{side}_gap_mean"], rows[f"{side}_gap_max"] = gap, longest
    rows[f"{side}_gap_std"] = np.sqrt((longest - gap) * gap) * site.rng.uniform(0.6, 1.05)
