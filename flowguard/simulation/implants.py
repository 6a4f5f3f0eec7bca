"""What an infected host sends: beacons, generated domains and tunnels."""

import numpy as np

from flowguard.protocols.internet import NameKind
from flowguard.protocols.ip import ICMP, SYN
from flowguard.simulation import domains, wire
from flowguard.simulation import openings as say
from flowguard.simulation.infections import held_open
from flowguard.simulation.rows import BOTNET, TUNNEL
from flowguard.simulation.site import Site


def beacon(site: Site) -> np.ndarray:
    """An implant asking its controller for work, with jitter, and now and then getting some."""
    period = site.wide(0.7, 70) if site.chance(0.85) else site.wide(60, 150)
    jitter = site.pick((0.002, 0.02, 0.1, 0.2, 0.3, 0.5, 0.9))
    starts = site.beats(period, jitter, least=max(site.count(25, 150), int(site.wide(300, 1500) / period)))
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
    sent += 500 * secure  # the TLS handshake
    received += site.wide(150, 3000) * secure
    return wire.tcp(site, rows, sent, received, duration, turns=site.count(1, 2) + 2 * secure)


def lost_controller(site: Site) -> np.ndarray:
    """An implant calling a controller that is gone, on a port that no ordinary service uses."""
    starts = site.beats(site.wide(1, 90), site.wide(0.002, 0.5), least=60)
    controllers = site.among(site.outside(site.pick((1, 1, 2, 4))), len(starts))
    rows = wire.flows(site, starts, site.client(1), controllers, site.port((6667, 4444, 23), 0.85))
    answer, tries = site.pick((wire.SILENT, wire.SILENT, wire.REFUSED)), site.count(1, 6)
    return wire.probes(site, rows, answer, tries, SYN, size=site.pick((48, 52, 60)))


def generated_domains(site: Site) -> np.ndarray:
    starts = site.looping(site.count(60, 5 * site.limit), site.wide(0.01, 15))
    rows = wire.flows(site, starts, site.client(0.95), site.resolver, 53)
    failed = site.rng.random(len(rows)) < site.pick((1, 0.98, 0.9))
    # A day's list is tried over and over, and each name at times more than once.
    names = domains.generated(site, site.pick((len(rows), site.count(30, 1000))))
    names = np.resize(np.repeat(names, site.pick((1, 1, 2, 4))), len(rows))
    return wire.questions(site, rows, names, failed, site.chance(0.85))


def dns_tunnel(site: Site) -> np.ndarray:
    """Data in the names, with a new port for each question."""
    starts = site.looping(site.count(25, 2 * site.limit), site.wide(0.01, 15))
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
    packets = site.around(site.wide(40, site.pick((1e3, 3e4))), 0.2, len(rows))
    duration = packets * site.wide(0.005, 5)
    if site.chance(0.3):
        sent, received = site.wide(70, 1000), site.wide(70, 1000)
        replies, spread = site.wide(0.5, 2), site.wide(0.3, 8)
        return wire.datagrams(
            site, rows, sent, received, duration, packets, replies, spread, ICMP, paced=False
        )
    length = site.pick((site.count(18, 50), site.count(18, 220)))
    sent = 38 + length
    received = sent + site.wide(8, site.pick((60, 900)))
    replies, spread = site.rng.uniform(0.9, 1), site.wide(0.02, 2)
    wire.datagrams(site, rows, sent, received, duration, packets, replies, spread, paced=site.chance(0.6))
    first = domains.encoded(site, len(rows), site.pick((length, site.count(4, 14), site.count(5, 40))))
    return wire.named(rows, first, packets * site.pick((1, 1, 1, 0.9, 0.6)), site.pick((0, 0, 0.01)))


def reverse_proxy(site: Site) -> np.ndarray:
    """A host keeps a connection open to a nameless server, which sends its own traffic back through it."""
    port = site.port((80, 443, 8080), 0.8)
    rows = held_open(site, site.client(0.95), site.outside(1), port, site.wide(20, 2000))
    rows["by_content"] = True
    if site.chance(0.6):
        return say.unknown(site, say.named(site, rows, NameKind.NO_NAME, 0.1))
    say.named(site, rows, NameKind.ADDRESS, 0.2)
    agent = site.pick((say.SCRIPT, say.SCRIPT, say.NO_AGENT))
    return say.http(
        site,
        rows,
        agent,
        site.pick(("http_root", "")),
        http_websocket=1,
        download=None,
        turns=site.count(6, 400),
    )


# Each one's class, and how often it is drawn.
ACTIVITIES = {
    beacon: (BOTNET, 5),
    lost_controller: (BOTNET, 2),
    generated_domains: (BOTNET, 2),
    dns_tunnel: (TUNNEL, 4),
    reverse_proxy: (TUNNEL, 1.5),
    one_flow_tunnel: (TUNNEL, 6),
}
