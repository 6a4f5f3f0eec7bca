"""The flow records that attacks leave, with wide random parameters."""

from collections.abc import Callable

import numpy as np

from flowguard.flows import ACK, FIN, ICMP, PSH, RST, SYN, UDP, URG
from flowguard.training.simulation import domains, wire
from flowguard.training.simulation.rows import BOTNET, BRUTEFORCE, DOS, EXPLOIT, SCAN, TUNNEL, WEB, join, take
from flowguard.training.simulation.site import Site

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
WEB_PORTS = (80, 80, 80, 80, 443, 443, 8080, 8000, 8443)
AMPLIFIER_PORTS = (53, 53, 123, 161, 389, 1900, 11211, 19, 500, 3702, 5353)
# Ports, then the bytes each way and the turns that one connection's guesses take.
LOGINS = (
    ((22,), (900, 4000), (1200, 5000), (5, 22)),
    ((22,), (900, 4000), (1200, 5000), (5, 22)),
    ((22,), (900, 4000), (1200, 5000), (5, 22)),
    ((21, 21, 23, 110, 143, 25), (20, 300), (60, 700), (2, 14)),
    ((21, 21, 23, 110, 143, 25), (20, 300), (60, 700), (2, 14)),
    ((3389, 445, 445, 5900, 993, 389, 88), (300, 3000), (300, 3000), (2, 8)),
    ((3306, 1433, 5432, 6379), (60, 600), (80, 600), (1, 4)),
    ((80, 80, 443, 8080), (200, 1200), (300, 9000), (1, 2)),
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
    ports = [site.port(SOUGHT_PORTS, 0.3) for _ in range(site.pick((1, 1, 1, 2, 3, 8)))]
    scattered = site.chance(0.25)
    hosts = max(
        min(site.pick((254, site.count(60 if scattered else 10, 30000))), site.limit // len(ports)), 8
    )
    targets = site.outside(hosts) if scattered else site.subnet(hosts, site.chance(0.7))
    count = hosts * len(ports)
    if scattered:  # worms seek services; scattered peers on an odd port are file sharing
        ports = [site.pick(SOUGHT_PORTS) for _ in ports]
    rows = wire.flows(
        site,
        _probe_times(site, count),
        site.client(0.7),
        np.repeat(targets, len(ports), 0),
        np.tile(ports, hosts),
    )
    alive = np.repeat(site.rng.random(hosts) < site.wide(0.003, 0.1 if scattered else 0.6), len(ports))
    if site.chance(0.2):
        size = site.pick((0, 0, 8, 32, 56))
        return wire.datagrams(
            site,
            rows[:: len(ports)].copy(),
            size,
            size,
            site.wide(1e-3, 2),
            site.count(1, 2),
            alive[:: len(ports)],
            protocol=ICMP,
        )
    return _probe(site, rows, alive * site.rng.integers(wire.REFUSED, wire.OPEN + 1, count))


def packet_flood(site: Site) -> np.ndarray:
    """SYN, ACK, UDP or ICMP packets from one host, a botnet or forged addresses."""
    starts = site.arrivals(site.pick((site.count(40, site.limit), site.limit)), site.wide(2e-5, 0.1))
    count = len(starts)
    sources = site.pick(
        (site.client(0.6), site.among(site.hosts(site.count(2, 300), 0.4), count), site.outside(count))
    )
    scattered = len(sources) > 1 and site.chance(0.2)
    ports = (
        site.rng.integers(1, 65536, count) if scattered else site.port((80, 80, 443, 53, 22, 1883, 25), 0.3)
    )
    rows = wire.flows(site, starts, sources, site.server(), ports)
    if site.chance(0.4):
        rows["src_port"] = site.rng.integers(1, 65536, count)
    if site.chance(0.25):
        protocol = ICMP if len(sources) > 1 and site.chance(0.3) else UDP
        return wire.datagrams(
            site,
            rows,
            site.wide(1, 1400),
            0,
            site.wide(0.01, 20),
            site.pick((1, 1, site.count(2, 500))),
            0,
            protocol=protocol,
        )
    answers = (site.rng.random(count) < site.pick((0, 0, 0.3, 1, 1))) * site.pick(
        (wire.REFUSED, wire.OPEN, wire.OPEN)
    )
    flags = site.pick((SYN,) * 7 + (ACK, RST, FIN | ACK, PSH | ACK))
    wire.probes(
        site,
        rows,
        answers,
        site.pick((1, 1, 1, 2, 4)),
        flags,
        site.pick((40, 40, 44, 52, 60, 60, 160)),
        site.wide(0.01, 3),
    )
    if site.chance(0.5):  # a forged sender never resets, so the victim repeats its answer
        opened = (answers == wire.OPEN) * site.count(1, 6)
        rows["src_packets"], rows["src_bytes"], rows["src_flags"] = 1, rows["src_size_max"], flags
        rows["dst_packets"], rows["dst_bytes"], rows["duration"] = (
            opened,
            44 * opened,
            np.maximum(2.0 ** (opened - 1) - 1, 0),
        )
        rows["dst_flags"] = (opened > 0) * (SYN | ACK)
    return rows


def crafted_stream(site: Site) -> np.ndarray:
    """A packet tool left running at one port: bare 40-byte packets, which no TCP stack opens with."""
    starts = site.beats(site.wide(1e-4, 1.5), site.wide(0.005, 1), least=40)[: site.count(40, site.limit)]
    rows = wire.flows(site, starts, site.client(0.7), site.server(0.5), site.port(SOUGHT_PORTS, 0.4))
    first = site.rng.integers(1, 3000)
    rows["src_port"] = (
        first + np.arange(len(rows)) if site.chance(0.6) else site.rng.integers(1, 65536, len(rows))
    )
    flags = site.pick((SYN, SYN, SYN, 0, FIN, FIN | PSH | URG))
    return wire.probes(site, rows, site.pick((wire.SILENT, wire.REFUSED, wire.OPEN)), 1, flags, 40)


def reflection(site: Site) -> np.ndarray:
    """Answers from many servers to questions that the victim never asked."""
    starts = site.arrivals(site.count(100, site.limit), site.wide(2e-5, 0.05))
    count = len(starts)
    reflectors = site.among(site.outside(site.count(30, 3 * count)), count)
    ports = site.rng.integers(1024, 65536, count) if site.chance(0.7) else site.port(WEB_PORTS, 0.6)
    rows = wire.flows(site, starts, reflectors, site.server(), ports)
    packets = site.rng.geometric(site.wide(0.1, 1), count)
    if site.chance(0.25):
        rows["src_port"] = site.among((80, 443), count)
        return wire.probes(
            site, rows, wire.SILENT, packets, SYN | ACK, site.pick((40, 44, 52, 60)), site.wide(0.01, 1)
        )
    rows["src_port"] = site.among([site.port(AMPLIFIER_PORTS, 0.25) for _ in range(site.count(1, 3))], count)
    size = site.around(site.wide(100, 1400), site.wide(0.01, 0.7), count)
    return wire.datagrams(site, rows, size, 0, packets * site.wide(1e-3, 1), packets, 0, site.pick((0, 0.3)))


def one_flow_flood(site: Site) -> np.ndarray:
    """A flood that keeps its ports, and so is a single flow."""
    rows = wire.flows(
        site,
        site.arrivals(site.count(1, 4), 30),
        site.client(0.6),
        site.server(),
        site.port((80, 53, 443, 123), 0.3),
    )
    duration = site.around(site.wide(1, 600), 0.3, len(rows))
    packets, size = 1000 + duration * site.wide(300, 3e5), site.pick((0, 56, site.wide(1, 1472), 1472))
    if site.chance(0.35):
        return wire.datagrams(
            site, rows, size, size, duration, packets, site.pick((0, 1, 0.5)), protocol=ICMP
        )
    wire.datagrams(site, rows, size if site.chance(0.6) else 12, 12, duration, packets, 0)
    if size == 0 or site.chance(0.3):
        rows["protocol"], rows["src_flags"], rows["dst_flags"] = 6, site.pick((SYN, SYN, ACK, RST)), 0
        rows["src_bytes"], rows["src_size_max"] = 40 * rows["src_packets"], 40
    return rows


def request_flood(site: Site) -> np.ndarray:
    """Web requests as fast as they can be made, or connections held open with a trickle of headers."""
    count = site.count(80, site.limit)
    sources = (
        site.client(0.6)
        if site.chance(0.75)
        else site.among(site.hosts(site.count(2, 2 + count / 60), 0.3), count)
    )
    server, port = site.server(), site.port(WEB_PORTS)
    if site.chance(0.3):
        count = max(count, 600)
        rows = wire.flows(
            site, site.arrivals(count, site.wide(2e-4, 0.01)), np.resize(sources, (count, 2)), server, port
        )
        sent, received = site.around(site.wide(20, 600), site.wide(1e-3, 0.2), count), site.wide(100, 2e4)
        return wire.tcp(site, rows, sent, received, site.around(site.wide(0.01, 5), 0.8, count))
    held = site.count(80, 1000)
    hold = site.wide(5, 400)
    starts = site.placed(np.arange(count) // held * hold + np.arange(count) % held * site.wide(1e-4, 0.05))
    rows = wire.flows(site, starts, sources, server, port)
    turns = 2 + hold / site.wide(5, 100)
    sent = site.around(site.wide(20, 350), site.wide(1e-3, 0.1), count) + turns * site.wide(5, 30)
    received = (site.rng.random(count) < site.pick((0, 0, 0.5, 1))) * site.wide(100, 600)
    wire.tcp(site, rows, sent, received, site.around(hold, site.wide(0.005, 0.5), count), turns, paced=True)
    lost = site.rng.random(count) < site.pick((0, 0, 0.2, 0.6, 0.85))
    if site.chance(0.3):  # once the server is full, each worker retries on its own time-out
        rows["start"] = site.arrivals(count, site.wide(0.02, 0.5))
    return join([take(rows, ~lost), wire.probes(site, take(rows, lost), wire.SILENT, site.count(1, 6))])


def guessing(site: Site) -> np.ndarray:
    """Logins tried on one server, sprayed over many, or shared among many sources."""
    ports, sent, received, turns = site.pick(LOGINS)
    count = site.pick((site.count(8, 60), site.count(20, 1500)))
    clients, servers = site.client(0.6), site.server(0.8)
    if ports[0] == 80:
        count += 60
    elif site.chance(0.12):
        servers = site.among(site.subnet(site.count(3, count), site.chance(0.8)), count)
    elif site.chance(0.12):
        clients = site.among(site.outside(site.count(2, 2 + count / 6)), count)
    duration = site.around(
        site.wide(2 if ports == (22,) else 0.01, 3 if ports[0] == 80 else 45), site.wide(0.02, 0.6), count
    )
    pause = site.wide(1e-3, 0.3) if ports[0] == 80 or site.chance(0.7) else site.wide(0.3, 40)
    starts = site.queued(duration, site.pick((1, 1, 4, 16, site.count(2, 64))), pause, site.wide(0.02, 1))
    rows = wire.flows(site, starts, clients, servers, site.port(ports))
    sizes = (site.around(site.wide(*span), site.wide(1e-3, 0.15), count) for span in (sent, received))
    wire.tcp(site, rows, next(sizes), next(sizes), duration, site.count(*turns), paced=site.chance(0.3))
    dropped = site.rng.random(count) < site.pick((0, 0, 0.1, 0.4, 0.8))  # by a server at its limit
    return join(
        [
            take(rows, ~dropped),
            wire.tcp(site, take(rows, dropped), site.pick((0, 22)), site.pick((0, 30)), 0.02),
        ]
    )


def web_probing(site: Site) -> np.ndarray:
    """Injection, path guessing and web shells: request after request, each a little different."""
    count = site.count(50, 2000)
    turns = site.pick((1, 1, 1, 1, site.count(2, 100)))
    if turns > 20:
        count = site.count(12, 200)
    duration = turns * site.around(site.wide(0.002, 1), site.wide(0.1, 1), count)
    starts = site.queued(
        duration,
        site.pick((1, 1, 1, site.count(2, 20))),
        site.wide(2e-4, 0.1 if site.chance(0.85) else 2),
        site.wide(0.1, 1.5),
    )
    duration *= site.pick((1, 1, site.wide(1, 2)))  # closing goes on while the next request is made
    port = site.port(WEB_PORTS, 0.25)
    rows = wire.flows(site, starts, site.client(0.6), site.server(), port)
    sent = turns * site.around(
        site.wide(120, 1000 if site.chance(0.7) else 8000), site.wide(0.002, 0.3), count
    )
    if site.chance(0.35):  # blind injection asks one question, with a digit or two changed
        sent = (
            sent[0]
            + np.arange(count) * site.count(2, 12) // count
            + site.rng.integers(site.pick((1, 2, 4)), size=count)
        )
    pages = site.around(site.wide(200, 6000), site.wide(0.02, 0.8), site.count(1, 6))
    received = (
        turns * site.among(pages, count, site.wide(0.2, 4)) * site.around(1, site.wide(1e-4, 0.3), count)
    )
    secure = port in (443, 8443)
    return wire.tcp(
        site,
        rows,
        sent + 600 * secure,
        received + site.wide(300, 4000) * secure,
        duration,
        turns + 2 * secure,
    )


def web_shell(site: Site) -> np.ndarray:
    """Each command posted along with the code that runs it: large requests, and small answers."""
    count = site.count(15, 500)
    starts = site.placed(np.cumsum(site.around(site.wide(1, 30), site.wide(0.005, 1), count)))
    rows = wire.flows(
        site, starts, site.client(0.6), site.server(), site.port(WEB_PORTS[:4] + WEB_PORTS[6:8], 0.3)
    )
    payloads = site.around(site.wide(900, 15000), site.wide(0.05, 0.6), site.count(1, 8))
    sent = site.among(payloads, count, site.wide(0.2, 4)) * site.around(1, site.wide(0.004, 0.1), count)
    received = site.wide(120, 400) + site.around(site.wide(30, 500), site.wide(0.8, 2), count)
    return wire.tcp(site, rows, sent, received, site.around(site.wide(0.005, 15), site.wide(0.3, 1.3), count))


def exploit_and_shell(site: Site) -> np.ndarray:
    """A few connections to a service, and then a session on a new port, mostly opened by the victim."""
    attacker, victim = site.client(0.6), site.server(0.9)
    starts = site.arrivals(site.pick((1, 1, 2, site.count(2, 30))), site.wide(0.01, 3))
    rows = wire.flows(
        site, starts, attacker, victim, site.port((445, 445, 445, 139, 135, 80, 8080, 21, 3389), 0.1)
    )
    sent, received = (site.around(site.wide(100, high), 1, len(rows)) for high in (7e4, 5e3))
    wire.tcp(site, rows, sent, received, site.around(site.wide(0.05, 15), 0.7, len(rows)), site.count(1, 40))
    ends = (victim, attacker) if site.chance(0.85) else (attacker, victim)
    shell = wire.flows(site, starts[-1:] + site.wide(0.05, 10), *ends, site.odd_port())
    turns = site.wide(3, 200)
    stage = site.pick((0, site.wide(1e5, 1.3e6)))
    return join(
        [
            rows,
            wire.tcp(
                site,
                shell,
                turns * site.wide(30, 900),
                stage + turns * site.wide(10, 300),
                site.wide(3, 900),
                turns,
            ),
        ]
    )


def repeated_exploit(site: Site) -> np.ndarray:
    """An RPC call that works by luck, made until it does, each time after asking where the service is."""
    count, attacker, victim = site.count(15, 1000), site.client(0.7), site.server(0.9)
    duration = site.around(site.wide(0.002, 0.3), 0.3, count)
    starts = site.queued(2 * duration, 1, site.wide(1e-3, 0.2), 0.3)
    parts = []
    for step, port in enumerate((135, site.pick((445, site.count(49152, 50000), site.count(49152, 50000))))):
        rows = wire.flows(site, starts + step * duration, attacker, victim, port)
        held = duration if site.chance(0.7) else np.ptp(starts) + duration
        parts.append(wire.tcp(site, rows, site.wide(150, 900), site.wide(100, 700), held, site.count(2, 5)))
    return join(parts)


def beacon(site: Site) -> np.ndarray:
    """An implant asking its controller for work, with jitter, and now and then getting some."""
    period = site.wide(0.7, 70) if site.chance(0.85) else site.wide(60, 300)
    starts = site.beats(
        period,
        site.pick((0.002, 0.02, 0.1, 0.2, 0.3, 0.5, 0.9)),
        least=max(site.count(25, 150), int(site.wide(300, 1500) / period)),
    )
    count, port = len(starts), site.port((80, 80, 80, 443, 443, 443, 8080, 8443), 0.25)
    controllers = site.among(site.hosts(site.pick((1, 1, 1, 1, 2, 3)), 0.15), count)
    rows = wire.flows(site, starts, site.client(0.95), controllers, port)
    tasked = site.rng.random((2, count)) < site.wide(0.003, 0.15)
    sent, received = (
        site.around(site.wide(60, 1500), site.wide(1e-4, 0.2), count) + work * site.around(3000, 2, count)
        for work in tasked
    )
    secure = port in (443, 8443)
    duration = site.around(site.wide(0.005, min(period, 8)), site.wide(0.05, 0.7), count)
    return wire.tcp(
        site,
        rows,
        sent + 500 * secure,
        received + site.wide(150, 3000) * secure,
        duration,
        site.count(1, 2) + 2 * secure,
    )


def lost_controller(site: Site) -> np.ndarray:
    """An implant calling a controller that is gone, on a port that no ordinary service uses."""
    starts = site.beats(site.wide(1, 90), site.wide(0.002, 0.5), least=60)
    controllers = site.among(site.outside(site.pick((1, 1, 2, 4))), len(starts))
    rows = wire.flows(site, starts, site.client(1), controllers, site.port((6667, 4444, 23), 0.85))
    return wire.probes(
        site,
        rows,
        site.pick((wire.SILENT, wire.SILENT, wire.REFUSED)),
        site.count(1, 6),
        SYN,
        site.pick((48, 52, 60)),
    )


def generated_domains(site: Site) -> np.ndarray:
    starts = site.beats(site.wide(0.01, 20), site.wide(0.05, 1), least=60)[: site.count(100, 5 * site.limit)]
    rows = wire.flows(site, starts, site.client(0.95), site.resolver, 53)
    failed = site.rng.random(len(rows)) < site.pick((1, 0.98, 0.9))
    # A day's list is tried over and over, and each name at times more than once.
    names = domains.generated(site, site.pick((len(rows), site.count(30, 1000))))
    names = np.resize(np.repeat(names, site.pick((1, 1, 2, 4))), len(rows))
    return wire.questions(site, rows, names, failed, site.chance(0.85))


def dns_tunnel(site: Site) -> np.ndarray:
    """Data in the names, with a new port for each question."""
    starts = site.beats(site.wide(0.01, 20), site.wide(0.01, 1), least=30)[: site.count(30, site.limit)]
    rows = wire.flows(
        site, starts, site.client(0.95), site.resolver if site.chance(0.6) else site.server(0.3), 53
    )
    length = site.pick((site.count(5, 48), site.count(30, 230)))
    names = np.repeat(domains.encoded(site, len(rows), length), site.pick((1, 1, 1, 2)))[: len(rows)]
    wire.questions(site, rows, names, site.chance(0.15), site.chance(0.85), max(length - 35, 0))
    rows["dst_bytes"] += rows["dst_packets"] * site.pick((0, 0, site.wide(20, 900)))
    return rows


def one_flow_tunnel(site: Site) -> np.ndarray:
    """A DNS or ICMP tunnel that keeps its ports."""
    starts = site.placed(1800.0 * np.arange(site.pick((1, 1, 1, 2, 3))))
    rows = wire.flows(
        site, starts, site.client(0.9), site.resolver if site.chance(0.4) else site.server(0.5), 53
    )
    packets = site.around(site.wide(25, 3e4), 0.2, len(rows))
    duration = packets * site.wide(0.005, 5)
    if site.chance(0.3):
        sent, received = site.wide(70, 1000), site.wide(70, 1000)
        return wire.datagrams(
            site,
            rows,
            sent,
            received,
            duration,
            packets,
            site.wide(0.5, 2),
            site.wide(0.3, 8),
            ICMP,
            paced=False,
        )
    length = site.count(6, 220)
    sent = 38 + length
    wire.datagrams(
        site,
        rows,
        sent,
        sent + site.wide(15, 900),
        duration,
        packets,
        site.rng.uniform(0.9, 1),
        site.wide(0.02, 2),
        paced=site.chance(0.6),
    )
    first = domains.encoded(site, len(rows), site.pick((length, site.count(5, 40))))
    return wire.named(rows, first, packets * site.pick((1, 1, 1, 0.9, 0.6)), site.pick((0, 0, 0.01)))


def _probe_times(site: Site, count: int) -> np.ndarray:
    gap = site.wide(2e-5, 0.05) if site.chance(0.7) else site.wide(0.05, 45)
    return site.placed(np.cumsum(site.around(gap, site.wide(0.02, 2), count)))


def _probe(site: Site, rows: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Send the probes one of the ways that scanners do. Some try again from a new port, or read banners."""
    if site.chance(0.6):
        rows["src_port"] = site.pick((53, 20, 80)) if site.chance(0.05) else site.rng.integers(32768, 65000)
    if site.chance(0.3):
        again = take(rows, answers == wire.SILENT)
        again["start"] += site.wide(0.1, 3)
        again["src_port"] += 1
        rows, answers = join([rows, again]), np.concatenate([answers, np.zeros(len(again), int)])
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
    found = wire.flows(
        site,
        rows["start"].max() + site.around(8, 1, len(found)),
        found["src_ip"],
        found["dst_ip"],
        found["dst_port"],
    )
    sent, received, duration = (site.around(typical, 1.3, len(found)) for typical in (60, 250, 0.3))
    return join([rows, wire.tcp(site, found, sent, received, duration)])


ACTIVITIES: dict[Callable[[Site], np.ndarray], tuple[int, float]] = {
    port_scan: (SCAN, 3),
    sweep: (SCAN, 2.5),
    packet_flood: (DOS, 2.5),
    crafted_stream: (DOS, 1),
    reflection: (DOS, 1.2),
    one_flow_flood: (DOS, 1.5),
    request_flood: (DOS, 2),
    guessing: (BRUTEFORCE, 5),
    web_probing: (WEB, 3.5),
    web_shell: (WEB, 1.2),
    exploit_and_shell: (EXPLOIT, 1.5),
    repeated_exploit: (EXPLOIT, 0.7),
    beacon: (BOTNET, 3.5),
    lost_controller: (BOTNET, 1.2),
    generated_domains: (BOTNET, 1.5),
    dns_tunnel: (TUNNEL, 3),
    one_flow_tunnel: (TUNNEL, 3),
}
