"""Scans and sweeps, as the flow records they leave."""

import numpy as np

from flowguard.protocols.internet import NameKind
from flowguard.protocols.ip import ACK, FIN, ICMP, PSH, SYN, URG
from flowguard.simulation import openings as say
from flowguard.simulation import wire
from flowguard.simulation.people import peer_to_peer
from flowguard.simulation.rows import SCAN, UNKNOWN, concat_rows, take
from flowguard.simulation.site import Site

SOUGHT_PORTS = (
    22,
    23,
    80,
    443,
    445,
    3389,
    21,
    25,
    53,
    135,
    139,
    8080,
    1433,
    3306,
    5900,
    161,
    502,
    2323,
    6379,
)


def port_scan(site: Site) -> np.ndarray:
    """Many ports of a few hosts, from one scanner or shared among several."""
    hosts = site.pick((1, 1, 1, site.count(2, 12)))
    count = min(hosts * site.pick((100, 1000, 1000, site.count(20, 30000))), site.limit)
    ports = site.pick(
        (np.arange(1, 65536), site.rng.permutation(1024) + 1, site.wide(1, 65535, count).astype(int))
    )
    ports = np.resize(np.repeat(ports[:count], hosts), count)
    targets = np.resize(np.concatenate([site.server(0.8), site.inside(hosts - 1)]), (count, 2))
    scanners = site.client(0.6) if site.chance(0.9) else site.among(site.hosts(site.count(2, 20), 0.2), count)
    rows = wire.flows(site, _probe_times(site, count), scanners, targets, ports)
    if site.chance(0.03):
        rows = wire.datagrams(site, rows[:255], 0, 0, 0, replies=0, protocol=0)
        rows["protocol"] = np.arange(len(rows))
        return rows
    closed = site.rng.random(count) < site.pick((0, 0.02, 0.5, 1, 1))
    return _probe(site, rows, np.where(site.rng.random(count) < site.wide(1e-3, 0.05), wire.OPEN, closed))


def sweep(site: Site) -> np.ndarray:
    """A few ports, or a ping, on many hosts."""
    ports = [site.port(SOUGHT_PORTS, 0.4) for _ in range(site.pick((1, 1, 1, 2, 3, 8)))]
    scattered = site.chance(0.25)
    hosts = max(
        min(site.pick((254, site.count(60 if scattered else 10, 30000))), site.limit // len(ports)), 8
    )
    targets = site.outside(hosts) if scattered else site.subnet(hosts, site.chance(0.6))
    count = hosts * len(ports)
    datagrams = site.chance(0.2)
    if scattered and not datagrams:  # worms seek services; scattered peers on an odd port are file sharing
        ports = [site.pick(SOUGHT_PORTS) for _ in ports]
    starts, scanner = _probe_times(site, count), site.client(0.7)
    rows = wire.flows(site, starts, scanner, np.repeat(targets, len(ports), 0), np.tile(ports, hosts))
    alive = np.repeat(site.rng.random(hosts) < site.wide(0.003, 0.1 if scattered else 0.6), len(ports))
    if site.chance(0.2):  # again, in a later pass
        passes = [rows.copy() for _ in range(site.count(2, 3))]
        for number, again in enumerate(passes):
            again["start"] += number * (np.ptp(rows["start"]) + site.wide(0.1, 300))
        rows, alive = concat_rows(passes), np.tile(alive, len(passes))
    if datagrams:
        size = 0 if scattered else site.pick((0, site.wide(1, 300), site.wide(1, 300)))
        return wire.datagrams(
            site, rows, size, 60, site.wide(1e-5, 5), site.count(1, 3), alive * site.chance(0.3)
        )
    if site.chance(0.2):
        size = site.pick((0, 0, 8, 32, 56))
        pings, answered = rows[:: len(ports)].copy(), alive[:: len(ports)]  # one for each host
        duration, packets = site.wide(1e-3, 2), site.count(1, 2)
        return wire.datagrams(site, pings, size, size, duration, packets, answered, protocol=ICMP)
    return _probe(site, rows, alive * site.rng.integers(wire.REFUSED, wire.OPEN + 1, len(rows)))


def shuffled_scan(site: Site) -> np.ndarray:
    """Many hosts and ports in a random order, so that no host or port sees more than a few probes."""
    count = site.count(100, 2 * site.limit)
    starts = site.arrivals(count, site.wide(1e-4, 0.5))
    hosts = site.subnet(site.count(30, 20 * count), site.chance(0.7))
    ports = site.rng.integers(1, site.pick((1025, 10_000, 65_536)), len(starts))
    rows = wire.flows(site, starts, site.client(0.6), site.among(hosts, len(starts)), ports)
    if site.chance(0.6):
        rows["src_port"] = rows["src_port"][0]
    refused = site.rng.random(len(rows)) < site.pick((0, 0.1, 0.5, 1))
    return wire.probes(site, rows, refused * wire.REFUSED, size=site.pick((40, 44, 60)))


def neighbour_sweep(site: Site) -> np.ndarray:
    """On the scanner's own link only the hosts that answered ARP are probed, so the sweep is a short one."""
    hosts = site.rng.permutation(site.inside(254))[: site.count(5, 40)]
    ports = [site.port(SOUGHT_PORTS, 0.1) for _ in range(site.count(2, 5))]
    starts = site.looping(len(hosts) * len(ports), site.wide(1e-4, 0.2))
    targets = np.tile(hosts, (len(ports), 1))
    rows = wire.flows(site, starts, site.client(1), targets, np.repeat(ports, len(hosts)))
    answers = site.among((wire.REFUSED, wire.REFUSED, wire.SILENT, wire.SILENT, wire.OPEN), len(rows))
    wire.probes(site, rows, answers, size=site.pick((44, 44, 52, 60, 64)))
    again = take(rows, (answers == wire.SILENT) & site.chance(0.6))
    again["start"] += site.wide(0.1, 3)
    again["src_port"] += 1
    return concat_rows([rows, again])


def worm(site: Site) -> np.ndarray:
    """Random addresses tried at leisure, on the few ports that it can attack."""
    starts = site.looping(site.count(60, site.limit), site.wide(0.02, 5))
    ports = [site.pick(SOUGHT_PORTS), *(site.port(SOUGHT_PORTS, 0.3) for _ in range(site.count(1, 6) - 1))]
    rows = wire.flows(site, starts, site.client(1), site.outside(len(starts)), site.among(ports, len(starts)))
    refused = site.rng.random(len(rows)) < site.wide(0.003, 0.1)
    wire.probes(site, rows, refused * wire.REFUSED, site.count(1, 7), size=site.pick((48, 52, 60)))
    if site.chance(0.7):
        return rows
    site.desktops = rows["src_ip"][:1]  # some take their orders from peers
    peers = peer_to_peer(site)
    peers["start"] += np.median(starts) - np.median(peers["start"])
    peers["label"] = UNKNOWN
    return concat_rows([rows, peers])


def service_probing(site: Site) -> np.ndarray:
    """A few open ports asked what they run, again and again, by a tool that does not hide its name."""
    ends = site.client(0.7), site.server(0.9)
    parts: list[np.ndarray] = []
    begins, gap = site.arrivals(1), site.wide(0.002, 1)
    for port in (
        site.pick((80, 80, 8080)),
        *site.rng.permutation((21, 22, 25, 443, 445))[: site.count(1, 4) - 1],
    ):
        count = site.count(4, 60) if not parts else site.count(1, 15)
        rows = wire.flows(site, begins + np.cumsum(site.around(gap, 1.5, count)), *ends, port)
        sent, received = (
            site.around(site.wide(30, 400), 0.6, count),
            site.around(site.wide(50, 3e3), 1.2, count),
        )
        wire.tcp(site, rows, sent, received, site.around(site.wide(0.005, 1), 1.2, count))
        if not parts:
            say.named(site, rows, NameKind.ADDRESS)
            say.http(
                site, rows, say.TOOL, site.pick(("", "http_root")), http_method=site.pick(("GET", "unusual"))
            )
        elif port == 22:
            say.speaks(site, say.named(site, rows, NameKind.NO_NAME), "SSH", ssh_client="a scanner")
        parts.append(rows)
    rows = concat_rows(parts)
    rows["by_content"] = True
    return rows


def stack_probing(site: Site) -> np.ndarray:
    """Packets that no TCP stack sends, to a few ports, since systems differ in how they answer."""
    ends, ports = (site.client(0.7), site.server(0.9)), [site.port(SOUGHT_PORTS, 0.4) for _ in range(3)]
    starts = site.looping(site.count(10, 60), site.wide(0.01, 0.3))
    rows = wire.flows(site, starts, *ends, site.among(ports, len(starts), 1))
    kinds = (SYN, SYN, ACK, 0, FIN, FIN | PSH | URG, SYN | FIN)
    parts = []
    for kind, part in zip(kinds, np.array_split(site.rng.permutation(len(rows)), len(kinds)), strict=True):
        answers, size = site.rng.integers(wire.OPEN + 1, size=len(part)), site.pick((40, 52, 56, 60))
        parts.append(wire.probes(site, take(rows, part), answers, site.count(1, 4), kind, size, 0.1))
    rows = concat_rows(parts)
    rows["by_content"] = True
    return rows


def _probe_times(site: Site, count: int) -> np.ndarray:
    gap = site.wide(2e-5, 0.05) if site.chance(0.7) else site.wide(0.05, 45)
    return site.looping(count, gap)


def _probe(site: Site, rows: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Send the probes one of the ways that scanners do. Some try again from a new port, or read banners."""
    if site.chance(0.6):
        rows["src_port"] = site.pick((53, 20, 80)) if site.chance(0.05) else site.rng.integers(32768, 65000)
    if site.chance(0.3):
        again = take(rows, answers == wire.SILENT)
        again["start"] += site.wide(0.1, 3)
        again["src_port"] += 1
        rows, answers = concat_rows([rows, again]), np.concatenate([answers, np.zeros(len(again), int)])
    if site.chance(0.22):
        size = site.pick((0, 0, site.wide(1, 100))) * site.around(1, site.pick((0, 0.5)), len(rows))
        return wire.datagrams(
            site, rows, size, 80, site.wide(0.01, 2), site.count(1, 2), answers == wire.OPEN
        )
    flags = site.pick((SYN,) * 9 + (ACK, ACK, FIN, 0, FIN | PSH | URG, FIN | ACK))
    size = site.pick((40, 44, 44, 44, 48, 52, 60, 60)) if flags == SYN else 40
    wire.probes(site, rows, answers, site.pick((1, 1, 1, 2, 3)), flags, size, site.wide(0.1, 3))
    if site.chance(0.75):
        return rows
    found = take(rows, np.repeat(np.flatnonzero(answers == wire.OPEN)[:20], site.count(1, 10)))
    starts = rows["start"].max() + site.around(8, 1, len(found))
    found = wire.flows(site, starts, found["src_ip"], found["dst_ip"], found["dst_port"])
    sent, received, duration = (site.around(typical, 1.3, len(found)) for typical in (60, 250, 0.3))
    return concat_rows([rows, wire.tcp(site, found, sent, received, duration)])


# Each one's class, and how often it is drawn.
ACTIVITIES = {
    shuffled_scan: (SCAN, 1),
    port_scan: (SCAN, 3),
    sweep: (SCAN, 3.5),
    neighbour_sweep: (SCAN, 0.8),
    worm: (SCAN, 1),
    service_probing: (SCAN, 0.8),
    stack_probing: (SCAN, 0.5),
}
