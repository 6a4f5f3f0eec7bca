"""Password guessing, web attacks and exploits, as the flow records they leave."""

import numpy as np

from flowguard.simulation import wire
from flowguard.simulation.people import WEB_PORTS
from flowguard.simulation.rows import BRUTEFORCE, EXPLOIT, WEB, concat_rows, take
from flowguard.simulation.site import Site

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
    cut_short = wire.tcp(site, take(rows, dropped), site.pick((0, 22)), site.pick((0, 30)), 0.02)
    return concat_rows([take(rows, ~dropped), cut_short])


def web_probing(site: Site) -> np.ndarray:
    """Injection, path guessing and web shells: request after request, each a little different."""
    count = site.count(50, 2000)
    turns = site.pick((1, 1, 1, 1, site.count(2, 100)))
    if turns > 20:
        count = site.count(12, 200)
    duration = turns * site.around(site.wide(0.002, 1), site.wide(0.03, 1), count)
    workers = site.pick((1, 1, 1, site.count(2, 20)))
    pause = site.wide(2e-4, 0.1 if site.chance(0.85) else 2)
    starts = site.queued(duration, workers, pause, spread=site.wide(0.1, 1.5))
    duration *= site.pick((1, 1, site.wide(1, 2)))  # a connection may still be closing when the next opens
    port = site.port(WEB_PORTS, 0.25)
    rows = wire.flows(site, starts, site.client(0.6), site.server(), port)
    sent = turns * site.around(
        site.wide(120, 1000 if site.chance(0.7) else 8000), site.wide(0.002, 0.3), count
    )
    if site.chance(0.35):  # blind injection asks one question, with a digit or two changed
        growth = np.arange(count) * site.count(2, 12) // count
        sent = sent[0] + growth + site.rng.integers(site.pick((1, 1, 2, 4)), size=count)
    pages = site.around(site.wide(200, 6000), site.wide(0.02, 0.8), site.count(1, 6))
    received = (
        turns * site.among(pages, count, site.wide(0.2, 4)) * site.around(1, site.wide(1e-4, 0.3), count)
    )
    secure = port in (443, 8443)
    sent += 600 * secure  # the TLS handshake
    received += site.wide(300, 4000) * secure
    return wire.tcp(site, rows, sent, received, duration, turns + 2 * secure)


def web_shell(site: Site) -> np.ndarray:
    """Each command posted along with the code that runs it: large requests, and small answers."""
    count = site.count(15, 500)
    starts = site.placed(np.cumsum(site.around(site.wide(1, 30), site.wide(0.005, 1), count)))
    rows = wire.flows(
        site, starts, site.client(0.6), site.server(), site.port((80, 80, 80, 80, 8080, 8000), 0.3)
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
    sent, received = turns * site.wide(30, 900), stage + turns * site.wide(10, 300)
    return concat_rows([rows, wire.tcp(site, shell, sent, received, site.wide(3, 900), turns)])


def repeated_exploit(site: Site) -> np.ndarray:
    """An RPC exploit that rarely works, so is retried, each time after a query to the endpoint mapper."""
    count, attacker, victim = site.count(15, 1000), site.client(0.7), site.server(0.9)
    duration = site.around(site.wide(0.002, 0.3), 0.3, count)
    starts = site.queued(2 * duration, 1, site.wide(1e-3, 0.2), 0.3)
    parts = []
    for step, port in enumerate((135, site.pick((445, site.count(49152, 50000), site.count(49152, 50000))))):
        rows = wire.flows(site, starts + step * duration, attacker, victim, port)
        held = duration if site.chance(0.7) else np.ptp(starts) + duration
        parts.append(wire.tcp(site, rows, site.wide(150, 900), site.wide(100, 700), held, site.count(2, 5)))
    return concat_rows(parts)


# Each one's class, and how often it is drawn.
ACTIVITIES = {
    guessing: (BRUTEFORCE, 5),
    web_probing: (WEB, 3.5),
    web_shell: (WEB, 1.2),
    exploit_and_shell: (EXPLOIT, 1.5),
    repeated_exploit: (EXPLOIT, 0.7),
}
