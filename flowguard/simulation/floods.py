"""Denial of service, as the flow records it leaves."""

import numpy as np

from flowguard.protocols.ip import ACK, FIN, ICMP, PSH, RST, SYN, UDP, URG
from flowguard.simulation import wire
from flowguard.simulation.people import WEB_PORTS
from flowguard.simulation.rows import DOS, concat_rows, take
from flowguard.simulation.scans import SOUGHT_PORTS
from flowguard.simulation.site import Site

AMPLIFIER_PORTS = (53, 53, 123, 161, 389, 1900, 11211, 19, 500, 3702, 5353)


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
        size, duration = site.wide(1, 1400), site.wide(0.01, 20)
        packets = site.pick((1, 1, site.count(2, 500)))
        return wire.datagrams(site, rows, size, 0, duration, packets, replies=0, protocol=protocol)
    answers = (site.rng.random(count) < site.pick((0, 0, 0.3, 1, 1))) * site.pick(
        (wire.REFUSED, wire.OPEN, wire.OPEN)
    )
    flags = site.pick((SYN,) * 7 + (ACK, RST, FIN | ACK, PSH | ACK))
    tries, size = site.pick((1, 1, 1, 2, 4)), site.pick((40, 40, 44, 52, 60, 60, 160))
    wire.probes(site, rows, answers, tries, flags, size, wait=site.wide(0.01, 3))
    if site.chance(0.5):  # a forged address sends no reset, so the victim repeats its SYN-ACK
        opened = (answers == wire.OPEN) * site.count(1, 6)
        rows["src_packets"], rows["src_bytes"], rows["src_flags"] = 1, rows["src_size_max"], flags
        rows["dst_packets"], rows["dst_bytes"] = opened, 44 * opened
        rows["duration"] = np.maximum(2.0 ** (opened - 1) - 1, 0)
        rows["dst_flags"] = (opened > 0) * (SYN | ACK)
    return rows


def crafted_stream(site: Site) -> np.ndarray:
    """A packet tool left running at one port: bare 40-byte packets, which no TCP stack opens with."""
    starts = site.looping(site.count(40, site.limit), site.wide(1e-4, 1.5))
    rows = wire.flows(
        site, starts, site.client(0.7), site.server(0.5), site.port((*SOUGHT_PORTS, *WEB_PORTS), 0.35)
    )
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
    size = site.around(site.wide(40, 1400), site.wide(0.01, 0.7), count)
    return wire.datagrams(site, rows, size, 0, packets * site.wide(1e-3, 1), packets, 0, site.pick((0, 0.3)))


def one_flow_flood(site: Site) -> np.ndarray:
    """A flood that keeps its ports, and so is a single flow."""
    starts = site.arrivals(site.count(1, 4), 30)
    rows = wire.flows(site, starts, site.client(0.6), site.server(), site.port((80, 53, 443, 123), 0.3))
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
    return concat_rows(
        [take(rows, ~lost), wire.probes(site, take(rows, lost), wire.SILENT, site.count(1, 6))]
    )


def request_swarm(site: Site) -> np.ndarray:
    """One and the same request from very many addresses. Real visitors' requests vary in size."""
    starts = site.arrivals(site.count(600, site.limit), site.wide(2e-5, 0.005))
    count = len(starts)
    sources = site.among(site.outside(site.count(count / 3, 30 * count)), count)
    rows = wire.flows(site, starts, sources, site.server(), site.port(WEB_PORTS))
    sent = site.around(site.wide(40, 900), site.wide(1e-4, 0.02), count)
    if site.chance(0.5):
        received = site.pick((0, site.wide(100, 2e4)))
        return wire.tcp(site, rows, sent, received, site.around(site.wide(0.01, 5), 0.8, count))
    # A forged address cannot finish a handshake, so its request comes without one.
    return wire.probes(site, rows, wire.SILENT, 1, PSH | ACK, site.pick((40, 52)) + int(sent[0]))


# Each one's class, and how often it is drawn.
ACTIVITIES = {
    packet_flood: (DOS, 2.5),
    crafted_stream: (DOS, 1.5),
    reflection: (DOS, 2),
    one_flow_flood: (DOS, 1.5),
    request_flood: (DOS, 2),
    request_swarm: (DOS, 1),
}
