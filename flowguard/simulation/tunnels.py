"""Tunnels: data carried in DNS or in pings, and reverse proxies."""

import numpy as np

from flowguard.protocols.internet import NameKind
from flowguard.protocols.ip import ICMP
from flowguard.simulation import domains, everyday, wire
from flowguard.simulation import openings as say
from flowguard.simulation.infections import as_shell, held_open
from flowguard.simulation.rows import TUNNEL
from flowguard.simulation.site import Site


def dns_tunnel(site: Site) -> np.ndarray:
    """Data in the names, with a new port for each question."""
    is_short = site.chance(0.25)
    count = site.count(6, 25) if is_short else site.count(25, 2 * site.limit)
    rows = wire.flows(site, site.looping(count, site.wide(0.01, 15)), site.client(0.95), _server(site), 53)
    length = site.pick((site.count(24 if is_short else 5, 48), site.count(30, 230)))
    names = np.repeat(domains.encoded(site, len(rows), length), site.pick((1, 1, 1, 2)))[: len(rows)]
    wire.questions(site, rows, names, site.chance(0.15), site.chance(0.85), max(length - 35, 0))
    rows["dst_bytes"] += rows["dst_packets"] * site.pick((0, 0, site.wide(20, 900)))
    rows["by_content"] = is_short and length < 60
    return rows


def fetched_by_dns(site: Site) -> np.ndarray:
    """A program or its orders, fetched piece by piece from the text records of one domain."""
    starts = site.looping(site.count(10, 400), site.wide(0.005, 10))
    rows = wire.flows(site, starts, site.client(0.95), _server(site), 53)
    # Until there are orders, it asks for the same name again, and is told that there is none.
    waits = site.rng.random(len(rows)) < site.pick((0, 0, 0.5, 0.8))
    names = domains.numbered(site, len(rows) + 1)[np.cumsum(~waits)]
    wire.questions(site, rows, names, waits * site.chance(0.5))
    rows["dst_bytes"] += ~waits * np.rint(site.around(site.wide(60, 900), site.wide(0.001, 0.8), len(rows)))
    rows["dst_size_max"] = rows["dst_bytes"] / rows["dst_packets"]
    rows["by_content"] = True
    return everyday.question(site, rows, NameKind.UNLISTED, dns_data=1)


def one_flow_tunnel(site: Site) -> np.ndarray:
    """A DNS tunnel that keeps its ports."""
    rows = wire.flows(site, _pieces(site), site.client(0.9), _server(site), 53)
    is_short = site.chance(0.2)
    packets = site.around(
        site.wide(8, 40) if is_short else site.wide(40, site.pick((1e3, 3e4))), 0.2, len(rows)
    )
    length = site.pick((site.count(18, 50), site.count(18, 220)))
    sent = 38 + length
    received = sent + site.wide(8, site.pick((60, 900)))
    replies, spread = site.rng.uniform(0.9, 1), site.wide(0.02, 2)
    duration = packets * site.wide(0.005, 5)
    wire.datagrams(site, rows, sent, received, duration, packets, replies, spread, paced=site.chance(0.6))
    first = domains.encoded(site, len(rows), site.pick((length, site.count(4, 14), site.count(5, 40))))
    wire.named(rows, first, packets * site.pick((1, 1, 1, 0.9, 0.6)), site.pick((0, 0, 0.01)))
    if not is_short:
        return rows
    rows["by_content"] = True
    return everyday.question(site, rows, NameKind.UNLISTED, dns_data=1, dns_raw=site.chance(0.5))


def ping_tunnel(site: Site) -> np.ndarray:
    """Polls that are nearly empty, and now and then a command or its output; or a whole network's packets."""
    rows = wire.flows(site, _pieces(site), site.client(0.9), site.server(0.5), 0)
    packets = site.around(site.wide(8, site.pick((300, 3e4))), 0.2, len(rows))
    sent, received = (site.wide(1, site.pick((100, 1000))) for _ in range(2))
    replies, spread = site.pick((1, 1, site.wide(0.5, 3))), site.wide(0.3, 20)
    duration = packets * site.wide(0.005, 5)
    wire.datagrams(site, rows, sent, received, duration, packets, replies, spread, ICMP, site.chance(0.5))
    return (
        as_shell(site, say.named(site, rows, NameKind.NO_NAME), "reverse_shell") if site.chance(0.2) else rows
    )


def reverse_proxy(site: Site) -> np.ndarray:
    """A host keeps a connection open to a nameless server, which sends its own traffic back through it."""
    port = site.port((80, 443, 8080), 0.8)
    rows = held_open(site, site.client(0.95), site.outside(1), port, site.wide(4, 2000))
    rows["by_content"] = True
    if site.chance(0.6):
        return say.unknown(site, say.named(site, rows, NameKind.NO_NAME, 0.1))
    say.named(site, rows, NameKind.ADDRESS, 0.2)
    agent, target = site.pick((say.SCRIPT, say.SCRIPT, say.NO_AGENT)), site.pick(("http_root", ""))
    return say.http(site, rows, agent, target, http_websocket=1, download=None, turns=site.count(6, 400))


def _server(site: Site) -> np.ndarray:
    return site.resolver if site.chance(0.5) else site.server(0.4)


def _pieces(site: Site) -> np.ndarray:
    """The starts of the flows that the meter cuts one long exchange into."""
    return site.placed(float(wire.ACTIVE_TIMEOUT) * np.arange(site.pick((1, 1, 1, 2, 3))))


# Each one's class, and how often it is drawn.
ACTIVITIES = {
    dns_tunnel: (TUNNEL, 4),
    fetched_by_dns: (TUNNEL, 1.6),
    one_flow_tunnel: (TUNNEL, 4),
    ping_tunnel: (TUNNEL, 2.5),
    reverse_proxy: (TUNNEL, 2.5),
}
