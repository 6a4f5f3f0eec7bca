"""Ordinary traffic that machines cause. It repeats like an attack, and is the source of most false alarms."""

import numpy as np

from flowguard.flows import ICMP, SYN
from flowguard.training.simulation import domains, wire
from flowguard.training.simulation.site import Site, ipv4

GROUPS = (0xE00000FB, 0xE00000FC, 0xEFFFFFFA, 0xFFFFFFFF, 0x0A0000FF)  # mDNS, LLMNR, SSDP, broadcasts
POLLED_PORTS = (80, 80, 443, 8080, 502, 502, 102, 20000, 9100, 10050, 5666, 1433, 3306, 1883, 445)


def polling(site: Site) -> np.ndarray:
    """Health checks, monitoring and plant polling: the same small exchange with each target, on a timer."""
    targets = site.pick((1, 1, site.count(2, 12), site.count(2, 200)))
    period = site.pick((1, 2, 5, 10, 15, 30, 60, 300, site.wide(0.3, 300)))
    starts, target = _rounds(site, period, site.wide(1e-4, 0.15), targets)
    count = len(starts)
    servers = np.concatenate([site.server(0.95), site.inside(targets - 1)])[target]
    rows = wire.flows(site, starts, site.client(0.95), servers, site.port(POLLED_PORTS, 0.2))
    # A poll may be one of a few requests, in turn.
    kinds = site.pick((1, 1, 2, 3, 5))
    kind = np.arange(count) // targets % kinds
    sent = site.around(site.wide(10, 500), 0.2, kinds)[kind]
    received = site.around(site.wide(10, 2e4), 1, kinds)[kind] * site.around(1, site.wide(1e-4, 0.2), count)
    duration = site.around(site.wide(5e-4, min(period, 2)), 0.3, count)
    alive = (site.rng.random(targets) > site.pick((0, 0, 0.05, 0.2)))[target]
    match site.pick(("data", "data", "data", "data", "connect", "snmp", "ping")):
        case "data":
            return wire.tcp(site, rows, sent, received, duration, site.pick((1, 1, 1, 2, 4)))
        case "connect":
            rows["dst_port"] = site.among([site.port((*POLLED_PORTS, 22, 25)) for _ in range(kinds)], kinds)[
                kind
            ]
            return (
                wire.tcp(site, rows, 0, site.pick((0, 0, 40)), duration)
                if site.chance(0.6)
                else wire.probes(site, rows, alive * wire.OPEN)
            )
        case "snmp":
            rows["dst_port"] = site.port((161, 161, 47808, 623, 514, 8125))
            return wire.datagrams(
                site, rows, site.wide(40, 200), site.wide(45, 900), duration, site.count(1, 40), alive, 0.1
            )
    return _pings(site, rows, duration, site.count(1, 5), alive)


def scheduled_jobs(site: Site) -> np.ndarray:
    """Scripted logins, mail checks and synchronisation, minutes apart."""
    targets = site.pick((1, 1, site.count(2, 40)))
    starts, target = _rounds(site, site.pick((60, 120, 300, 600, 900)), site.wide(1e-4, 0.03), targets)
    port = site.port((22, 22, 21, 993, 110, 25, 445, 873, 389, 3306, 5985))
    rows = wire.flows(site, starts, site.client(), site.hosts(targets, 0.6)[target], port)
    sent, received = (
        site.around(site.wide(300, high), site.wide(0.002, 1), len(rows)) for high in (2e4, 1e5)
    )
    return wire.tcp(
        site, rows, sent, received, site.around(site.wide(0.1, 10), 0.4, len(rows)), site.count(4, 30)
    )


def check_ins(site: Site) -> np.ndarray:
    """Telemetry, update and connectivity checks by one device or a fleet."""
    clients = site.pick((1, 1, site.count(2, 60)))
    period = site.pick((60, 120, 300, 300, 600, 900, 1800, site.wide(60, 1800))) / (4 if clients > 4 else 1)
    starts, client = _rounds(site, period, site.wide(1e-4, 0.5), clients, together=False)
    servers = site.among(site.outside(site.pick((1, 1, 2, 5, 12))), len(starts))
    port = site.port((443, 443, 443, 443, 80, 80, 8883, 5223), 0.05)
    rows = wire.flows(site, starts, site.fleet(clients)[client], servers, port)
    secure = port != 80
    sent = site.around(site.wide(80, 4000), site.wide(1e-3, 0.7), len(rows)) + 600 * secure
    received = (
        site.around(site.wide(80, 4000), site.wide(1e-3, 0.7), len(rows)) + site.wide(200, 6000) * secure
    )
    return wire.tcp(
        site,
        rows,
        sent,
        received,
        site.around(site.wide(0.03, 120), site.wide(0.05, 1), len(rows)),
        1 + 3 * secure,
    )


def repeated_lookups(site: Site) -> np.ndarray:
    """A device that resolves the same few names again and again, also when they fail."""
    starts, _ = _rounds(site, site.wide(1, 600), site.wide(1e-3, 0.8), site.count(1, 6))
    names = domains.ordinary(site, len(starts), site.count(1, 8))
    resolvers = site.among(
        np.concatenate([site.resolver, site.outside(site.pick((0, 0, 1, 2)))]), len(starts)
    )
    rows = wire.flows(site, starts, site.client(), resolvers, 53)
    return wire.questions(site, rows, names, site.chance(0.25), site.chance(0.75))


def clock_sync(site: Site) -> np.ndarray:
    peers = site.count(1, 30)
    starts, peer = _rounds(
        site, site.pick((2, 16, 64, 64, 128, 256, 1024)), site.wide(1e-3, 0.1), peers, together=False
    )
    ends = (
        (site.client(), site.hosts(peers, 0.2)[peer])
        if site.chance(0.75)
        else (site.hosts(peers, 0.6)[peer], site.server())
    )
    rows = wire.flows(site, starts, *ends, 123)
    if site.chance(0.5):
        rows["src_port"] = 123
    packets = site.pick((1, 1, 1, 4, 28))
    answered = site.rng.random(len(rows)) > site.pick((0, 0, 0.1, 1))
    return wire.datagrams(
        site, rows, 48, 48, site.around(0.02, 0.5, len(rows)) + 60 * (packets - 1), packets, answered
    )


def dead_service(site: Site) -> np.ndarray:
    """Clients that keep trying a server that is gone."""
    clients, inside = site.pick((1, 1, 1, site.count(2, 20))), site.chance(0.7)
    starts, client = _rounds(site, site.wide(0.7, 300), site.wide(1e-3, 0.6), clients, together=False)
    servers = site.among(site.hosts(site.count(1, 4), inside), len(starts))
    port = site.port((*POLLED_PORTS, 389, 631, 5432), 0.3) if inside else site.pick((443, 443, 80, 993, 5228))
    rows = wire.flows(site, starts, site.fleet(clients)[client], servers, port)
    if site.chance(0.2):
        return wire.datagrams(site, rows, site.wide(10, 400), 0, site.wide(1, 20), site.count(1, 5), 0)
    return wire.probes(
        site,
        rows,
        site.pick((wire.SILENT, wire.REFUSED)),
        site.count(1, 7),
        SYN,
        site.pick((44, 48, 52, 60, 64)),
    )


def discovery(site: Site) -> np.ndarray:
    """Multicast and broadcast chatter."""
    starts = site.arrivals(site.count(2, 600), site.wide(0.05, 100))
    count, port = len(starts), site.port((5353, 5355, 5355, 1900, 137, 138, 67, 3702), 0.25)
    senders = site.among(site.fleet(site.count(1, 30)), count, 1)
    rows = wire.flows(site, starts, senders, ipv4(site.pick(GROUPS)), port)
    if site.chance(0.4):
        rows["src_port"] = port
    packets = site.around(site.wide(1, 20), 0.5, count)
    size = site.around(site.wide(20, 500), site.wide(0.01, 0.5), count)
    if site.chance(0.2):  # the answers, which come from every device to the one that asked
        rows["dst_ip"], rows["src_port"], rows["dst_port"] = (
            site.client(1),
            port,
            site.rng.integers(32768, 65536, count),
        )
    return wire.datagrams(site, rows, size, 0, packets * site.wide(0.05, 30), packets, 0, site.pick((0, 0.3)))


def kept_alive(site: Site) -> np.ndarray:
    """Connections that stay open and say little: push channels, DNS over TLS, plant links, a running ping."""
    starts = site.arrivals(site.count(1, 8))
    duration = site.around(site.wide(20, 1800), 0.5, len(starts)).clip(max=1800)
    rows = wire.flows(
        site,
        starts,
        site.client(),
        site.server(0.35),
        site.port((443, 443, 443, 5228, 5223, 993, 1883, 853, 22, 445), 0.25),
    )
    kind = site.pick(("push", "push", "push", "plant", "udp", "ping", "ping"))
    if kind == "ping":
        return _pings(
            site, rows, duration, duration / site.pick((0.2, 1, 1, 1, 5, 30)), site.pick((1, 1, 0.9, 0))
        )
    turns = 2 + duration / (site.wide(0.05, 2) if kind == "plant" else site.wide(5, 110))
    if kind == "udp":
        return wire.datagrams(
            site,
            rows,
            site.wide(1, 200),
            site.wide(1, 200),
            duration,
            turns,
            site.pick((0, 1, 1)),
            site.pick((0, 0.5)),
        )
    if kind == "plant":
        rows["dst_port"], rows["dst_ip"] = (
            site.port((502, 102, 20000, 44818, 1433, 5432), 0.3),
            site.server(1),
        )
    sent, received = (turns * site.wide(2, 300) + site.wide(10, 5000) for _ in range(2))
    return wire.tcp(site, rows, sent, received, duration, turns, paced=site.chance(0.7))


def _pings(
    site: Site, rows: np.ndarray, duration: np.ndarray, packets: np.ndarray | int, replies: np.ndarray | float
) -> np.ndarray:
    size = site.pick((56, 56, 56, 32, 32, 36, 8, 64, 100))
    return wire.datagrams(site, rows, size, size, duration, packets, replies, protocol=ICMP)


def _rounds(
    site: Site, period: float, jitter: float, members: int, together: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Start times with one flow per member in each round, and whose each is."""
    beats = site.beats(period, jitter, least=3)[: max(site.limit // members, 3)]
    offsets = site.rng.random(members) * period * (site.wide(1e-3, 1) if together else 1)
    return (beats[:, None] + offsets).ravel(), np.tile(np.arange(members), len(beats))


ACTIVITIES = {
    polling: 6,
    scheduled_jobs: 1.5,
    check_ins: 3.5,
    repeated_lookups: 2,
    clock_sync: 1,
    dead_service: 2.5,
    discovery: 2,
    kept_alive: 3,
}
