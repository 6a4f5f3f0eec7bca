"""What an infected host sends: beacons and generated domains."""

import numpy as np

from flowguard.protocols.ip import SYN
from flowguard.simulation import domains, wire
from flowguard.simulation.rows import BOTNET
from flowguard.simulation.site import Site


def beacon(site: Site) -> np.ndarray:
    """An implant asking its controller for work, with jitter, and now and then getting some."""
    period = site.wide(0.7, 70) if site.chance(0.85) else site.wide(60, 150)
    jitter = site.pick((0.002, 0.02, 0.1, 0.2, 0.3, 0.5, 0.9))
    starts = site.beats(period, jitter, least=max(site.count(25, 150), int(site.wide(300, 1500) / period)))
    starts = site.followed_up(starts)
    count, port = len(starts), site.port((80, 80, 80, 443, 443, 443, 8080, 8443), 0.25)
    controllers = site.among(site.hosts(site.pick((1, 1, 1, 1, 2, 3)), 0.25), count)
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


# Each one's class, and how often it is drawn.
ACTIVITIES = {
    beacon: (BOTNET, 5),
    lost_controller: (BOTNET, 2),
    generated_domains: (BOTNET, 2),
}
