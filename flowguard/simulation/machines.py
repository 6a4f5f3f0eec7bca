"""Ordinary traffic that machines cause. It repeats like an attack, and is the source of most false alarms."""

import numpy as np

from flowguard.protocols.ip import ICMP, SYN
from flowguard.simulation import domains, wire
from flowguard.simulation.rows import concat_rows
from flowguard.simulation.site import Site, ipv4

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
            ports = site.among([site.port((*POLLED_PORTS, 22, 25)) for _ in range(kinds)], kinds)
            rows["dst_port"] = ports[kind]
            if site.chance(0.6):
                return wire.tcp(site, rows, 0, site.pick((0, 0, 40)), duration)
            return wire.probes(site, rows, alive * wire.OPEN)
        case "snmp":
            rows["dst_port"] = site.port((161, 161, 47808, 623, 514, 8125))
            return wire.datagrams(
                site, rows, site.wide(40, 200), site.wide(45, 900), duration, site.count(1, 40), alive, 0.1
            )
    return _pings(site, rows, duration, site.count(1, 5), alive)


def app_polling(site: Site) -> np.ndarray:
    """An app or dashboard refreshing a few views while it is open, with its user's actions in between."""
    period = site.wide(0.2, 10)
    cloud = site.chance(0.35)
    # A cloud service is polled this fast only for a while, as in pairing or set-up.
    length = site.wide(20, 240) if cloud else site.wide(30, site.length)
    parts = []
    client, server = site.client(0.97), site.server(0 if cloud else 0.97)
    ends = client, server, site.port((80, 80, 80, 443, 8080, 5000), 0.25)
    typical = site.wide(100, 900), site.wide(100, 5000), site.wide(0.003, min(period / 4, 0.3))
    for view in range(site.pick((1, 1, 2, 3, 5))):
        every = period * (site.pick((1, 1, 2, 5, site.wide(1, 10))) if view else 1)
        beats = min(int(length / every) + 2, site.limit // 5)
        starts = np.cumsum(every * (1 + site.wide(0.003, 0.5) * site.rng.uniform(-1, 1, beats)))
        sent = site.around(site.around(typical[0], 0.2, 1), site.pick((0, 0, 0, 0.001)), beats)
        received = site.around(site.around(typical[1], 0.7, 1), site.wide(1e-4, 0.1), beats)
        rows = wire.flows(site, starts + site.rng.random() * period * site.wide(0.01, 1), *ends)
        parts.append(wire.tcp(site, rows, sent, received, site.around(typical[2], site.wide(0.1, 1), beats)))
    actions = int(len(parts[0]) * site.pick((0, 0.03, 0.15, 0.4)))
    rows = wire.flows(site, site.rng.uniform(0, parts[0]["start"][-1], actions), *ends)
    sent, received, duration = (site.around(value, 0.6, actions) for value in typical)
    rows = concat_rows([*parts, wire.tcp(site, rows, sent, received, duration)])
    rows["start"] = site.placed(rows["start"])
    return rows


def small_batches(site: Site) -> np.ndarray:
    """A handful of like requests at once, now and then: tickets, icons, a router's description."""
    size = site.count(2, 20)
    moments = site.beats(site.wide(60, 1800), site.wide(0.001, 1))[: site.pick((1, 1, 3, 90))]
    steps = np.cumsum(site.around(site.wide(1e-4, 1), site.wide(0.1, 1.5), size))
    starts = (moments[:, None] + steps).ravel()
    client, server = site.client(), site.server(0.55)
    rows = wire.flows(
        site, starts, client, server, site.port((80, 80, 80, 443, 443, 88, 389, 135, 8080), 0.3)
    )
    sent, received = (site.around(site.wide(100, high), site.wide(0.003, 0.6), size) for high in (2e3, 1e4))
    duration = site.around(site.wide(0.001, 20), site.wide(0.05, 1), len(rows))
    wire.tcp(
        site, rows, np.resize(sent, len(rows)), np.resize(received, len(rows)), duration, site.count(1, 4)
    )
    if site.chance(0.75):
        return rows
    # A subscriber is called back with events.
    events = wire.flows(
        site, starts[:: site.count(1, 4)] + site.wide(0.01, 10), server, client, site.odd_port()
    )
    sizes = (site.around(site.wide(40, 1500), 0.3, len(events)) for _ in range(2))
    return concat_rows([rows, wire.tcp(site, events, next(sizes), next(sizes), site.wide(0.005, 2))])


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
    duration = site.around(site.wide(0.03, 120), site.wide(0.05, 1), len(rows))
    return wire.tcp(site, rows, sent, received, duration, turns=1 + 3 * secure)


def telemetry(site: Site) -> np.ndarray:
    """An editor or agent uploading events in batches, to a few of its maker's servers."""
    starts = site.looping(site.count(10, 400), site.wide(5, 90))
    count = len(starts)
    # The name resolves to another server every few minutes.
    pool = site.outside(site.count(1, 12))
    servers = site.among(pool, count)[(starts - starts[0]).astype(int) // site.count(60, 900) % count]
    rows = wire.flows(site, starts, site.client(1), servers, 443)
    sent = 600 + site.around(site.wide(500, 6000), site.wide(0.2, 1), count)
    received = site.around(site.wide(500, 7000), site.wide(1e-3, 0.05), count)
    return wire.tcp(
        site, rows, sent, received, site.around(site.wide(0.1, 60), site.wide(0.05, 0.7), count), 3
    )


def heartbeats(site: Site) -> np.ndarray:
    """A small device telling its maker that it is alive, in a few bytes, on a port of the maker's own."""
    period = site.wide(10, 300)
    starts = site.beats(period, site.wide(1e-3, 0.9), least=5)
    rows = wire.flows(site, starts, site.client(1), site.outside(1), site.port((80, 443, 1883, 8883), 0.7))
    sent, received = (site.around(site.wide(4, 90), site.wide(1e-3, 0.3), len(rows)) for _ in range(2))
    duration = site.around(site.wide(0.05, period), site.wide(0.05, 1.5), len(rows))
    if site.chance(0.35):
        return wire.datagrams(site, rows, sent, received, duration, site.count(1, 10), site.chance(0.8))
    return wire.tcp(site, rows, sent, received, duration, site.count(1, 3))


def neighbours(site: Site) -> np.ndarray:
    """Two hosts that each serve the other, as Windows shares, printers and plant stations do."""
    starts = site.arrivals(site.count(2, 20), site.wide(0.05, 60))
    ends = np.concatenate([site.client(1), site.server(1)])
    client = site.rng.random(len(starts)) < site.rng.uniform(0, 0.5)
    # RPC peers connect back on negotiated ports, and send little there.
    ports = site.among(
        [site.port((445, 445, 139, 135, 135, 80, 631, 5357), 0.2) for _ in range(3)], len(starts)
    )
    rows = wire.flows(site, starts, ends[client * 1], ends[1 - client], ports)
    turns = site.around(site.wide(2, 60), 1, len(rows))
    sent, received = (turns * site.around(250, 0.7, len(rows)) for _ in range(2))
    return wire.tcp(site, rows, sent, received, site.around(site.wide(0.02, 30), 1.2, len(rows)), turns)


def repeated_lookups(site: Site) -> np.ndarray:
    """A device that resolves the same few names again and again, also when they fail."""
    starts, _ = _rounds(site, site.wide(0.5, 600), site.wide(1e-3, 0.8), site.count(1, 6))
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
    clients, servers = (
        (site.client(), site.hosts(peers, 0.2)[peer])
        if site.chance(0.75)
        else (site.hosts(peers, 0.6)[peer], site.server())
    )
    rows = wire.flows(site, starts, clients, servers, 123)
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
    starts, client = _rounds(site, site.wide(0.4, 300), site.wide(1e-3, 0.6), clients, together=False)
    servers = site.among(site.hosts(site.count(1, 4), inside), len(starts))
    port = site.port((*POLLED_PORTS, 389, 631, 5432), 0.3) if inside else site.pick((443, 443, 80, 993, 5228))
    rows = wire.flows(site, starts, site.fleet(clients)[client], servers, port)
    if inside and site.chance(0.3):  # it accepts, and then drops the connection
        sent = (site.rng.random(len(rows)) < site.pick((0, 0.5, 1))) * site.wide(5, 60)
        greeting = (site.rng.random(len(rows)) < site.pick((0, 0.5, 1))) * site.wide(5, 60)
        return wire.tcp(site, rows, sent, greeting, site.around(site.wide(0.01, 60), 1, len(rows)))
    if site.chance(0.2):
        return wire.datagrams(site, rows, site.wide(10, 400), 0, site.wide(1, 20), site.count(1, 5), 0)
    answer, tries = site.pick((wire.SILENT, wire.REFUSED)), site.count(1, 7)
    return wire.probes(site, rows, answer, tries, SYN, size=site.pick((44, 48, 52, 60, 64)))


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
        rows["dst_ip"], rows["src_port"] = site.client(1), port
        rows["dst_port"] = site.rng.integers(32768, 65536, count)
    return wire.datagrams(site, rows, size, 0, packets * site.wide(0.05, 30), packets, 0, site.pick((0, 0.3)))


def kept_alive(site: Site) -> np.ndarray:
    """Connections that stay open and say little: push channels, DNS over TLS, plant links, a running ping."""
    starts = site.arrivals(site.count(1, 8))
    duration = site.around(site.wide(20, 1800), 0.5, len(starts)).clip(max=1800)
    client, server = site.client(), site.server(0.35)
    port = site.port((443, 443, 443, 5228, 5223, 993, 1883, 853, 22, 445), 0.25)
    rows = wire.flows(site, starts, client, server, port)
    kind = site.pick(("push", "push", "push", "plant", "udp", "ping", "ping"))
    if kind == "ping":
        return _pings(
            site, rows, duration, duration / site.pick((0.2, 1, 1, 1, 5, 30)), site.pick((1, 1, 0.9, 0))
        )
    turns = 2 + duration / (site.wide(0.05, 2) if kind == "plant" else site.wide(5, 110))
    if kind == "udp":
        sent, received = site.wide(1, 200), site.wide(1, 200)
        replies, spread = site.pick((0, 1, 1)), site.pick((0, 0.5))
        return wire.datagrams(site, rows, sent, received, duration, turns, replies, spread)
    if kind == "plant":
        rows["dst_port"] = site.port((502, 102, 20000, 44818, 1433, 5432), 0.3)
        rows["dst_ip"] = site.server(1)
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
    """Start times with one flow per member in each round, and the member that each belongs to."""
    beats = site.beats(period, jitter, least=3)[: max(site.limit // members, 3)]
    offsets = site.rng.random(members) * period * (site.wide(1e-3, 1) if together else 1)
    return (beats[:, None] + offsets).ravel(), np.tile(np.arange(members), len(beats))


ACTIVITIES = {
    polling: 5,
    app_polling: 5,
    small_batches: 4,
    scheduled_jobs: 1.5,
    check_ins: 3.5,
    telemetry: 2,
    heartbeats: 1.5,
    neighbours: 3,
    repeated_lookups: 2,
    clock_sync: 1,
    dead_service: 3,
    discovery: 2,
    kept_alive: 3,
}
