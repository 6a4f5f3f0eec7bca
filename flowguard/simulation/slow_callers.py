"""Programs that call every few minutes to every hour, all day: implants, and the software that they mimic."""

import numpy as np

from flowguard.protocols.internet import NameKind
from flowguard.simulation import openings as say
from flowguard.simulation import wire
from flowguard.simulation.rows import BOTNET, UNKNOWN, concat_rows
from flowguard.simulation.site import Site

LONGEST = 30 * 3600  # seconds
TELLING_CALLS = 6  # before so many, there is no rhythm to see


def slow_beacon(site: Site) -> np.ndarray:
    """One host alone calls a server that few know."""
    port = site.port((443, 443, 443, 80, 80, 8080, 8443), 0.25)
    rows = _calls(site, site.client(1), site.outside(1), port, site.wide(1e-4, 0.15))
    rows["label"][:TELLING_CALLS] = UNKNOWN
    rows["by_content"] = port in (80, 443) and site.chance(0.5)
    nameless = NameKind.ADDRESS if port in (80, 8080) else NameKind.NO_NAME
    kind = site.pick((nameless, nameless, NameKind.UNLISTED, NameKind.UNLISTED, NameKind.DYNAMIC_DNS))
    say.named(site, rows, kind, 0.15, throwaway=True)
    if port in (80, 8080):
        agent = site.pick((say.BROWSER, say.BROWSER, say.OLD_BROWSER, say.SCRIPT, say.NO_AGENT))
        target, body = site.pick(("", "http_static", "http_server_page")), site.pick((None, None, say.BINARY))
        return say.http(site, rows, agent, target, body, pretends=True)
    if site.chance(0.25 if port in (443, 8443) else 0.7):
        return say.unknown(site, rows)
    return say.tls(site, rows, False, site.pick(("", "", "public", "self-made")))


def slow_check_ins(site: Site) -> np.ndarray:
    """Updaters, devices and agents: mostly to a known name or a large cloud, and often from many hosts."""
    server, port = site.outside(1), site.port((443, 443, 443, 443, 80, 80, 993, 8883), 0.06)
    hosts = site.fleet(site.pick((1, 1, site.count(2, 12))))
    spread = site.wide(1e-4, 1)
    rows = concat_rows([_calls(site, host[None], server, port, spread) for host in hosts])
    kind = site.pick((NameKind.POPULAR,) * 3 + (NameKind.UNLISTED, NameKind.UNLISTED, NameKind.HOSTING))
    say.named(site, rows, kind, 0.5 if len(hosts) > 1 else 0.75 if kind == NameKind.POPULAR else 0.9)
    if port != 80:
        return say.tls(site, rows, site.chance(0.3), site.pick(("", "public", "public")))
    agent = site.pick((say.SYSTEM, say.APPLICATION, say.APPLICATION, say.SCRIPT, say.OTHER_AGENT))
    return say.http(
        site, rows, agent, site.pick(("", "http_static", "http_root")), http_again=site.chance(0.3)
    )


def small_makers_device(site: Site) -> np.ndarray:
    """It does little but report to its maker, who has a plain name, a port of its own and any provider."""
    rows = _calls(site, site.inside(1), site.outside(1), site.odd_port(), site.wide(1e-4, 0.3))
    say.put(say.named(site, rows, NameKind.UNLISTED, 0.5), unnamed=0, domain_cheap=0)
    return say.unknown(site, rows)


def revisits(site: Site) -> np.ndarray:
    """A person comes back to one small site through the day."""
    visits = np.cumsum(site.around(site.wide(300, 7200), site.wide(0.8, 2), site.count(4, 60)))
    starts = np.repeat(visits[visits - visits[0] < LONGEST], site.count(1, 6))
    starts += site.around(0.5, 1.5, len(starts))
    rows = wire.flows(site, starts, site.client(1), site.outside(1), site.pick((443, 443, 80)))
    sent, received, duration = (site.around(usual, 1.2, len(rows)) for usual in (2000, 3e4, 10))
    return wire.tcp(site, rows, sent, received, duration, site.count(2, 10))


def cut_connection(site: Site) -> np.ndarray:
    """A push channel whose keep-alives are so far apart that the meter makes a flow of each."""
    starts = _times(site, site.wide(130, 1700))
    rows = wire.flows(site, starts, site.client(1), site.outside(1), site.port((443, 5228, 5223, 993), 0.2))
    rows["src_port"] = rows["src_port"][0]
    wire.tcp(site, rows, site.wide(2, 200), site.wide(2, 200), site.around(0.05, 1, len(rows)), opens=False)
    say.put(rows, connection_age=starts - starts[0] + site.wide(130, 1e4))
    say.named(site, rows, site.pick((NameKind.POPULAR, NameKind.NO_NAME)), 0.5)
    return say.speaks(site, rows, "TLS") if site.chance(0.7) else say.unknown(site, rows)


def _times(site: Site, period: float) -> np.ndarray:
    count = site.count(TELLING_CALLS + 4, min(LONGEST / period, 150))
    jitter = site.pick((0.002, 0.02, 0.1, 0.2, 0.3, 0.5))
    gaps = period * (1 + jitter * site.rng.uniform(-1, 1, count))
    asleep = site.rng.random(count) < site.pick((0, 0, 0.03))
    return site.placed(np.cumsum(gaps + asleep * site.wide(3600, 4e4)))


def _calls(site: Site, host: np.ndarray, server: np.ndarray, port: int, spread: float) -> np.ndarray:
    rows = wire.flows(site, _times(site, site.wide(180, 3700)), host, server, port)
    sent, received = (site.around(site.wide(150, high), spread, len(rows)) for high in (3000, 8000))
    duration = site.around(site.wide(0.05, 30), site.wide(0.05, 0.7), len(rows))
    return wire.tcp(site, rows, sent, received, duration, site.count(1, 4))


# Each one's class, and how often it is drawn.
ACTIVITIES = {slow_beacon: (BOTNET, 4.5)}
ORDINARY = {slow_check_ins: 1.5, small_makers_device: 0.4, revisits: 0.5, cut_connection: 0.7}
