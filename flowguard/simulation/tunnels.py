"""Tunnels: data carried in DNS or in pings, and reverse proxies."""

import numpy as np

from flowguard.protocols.internet import NameKind
from flowguard.protocols.ip import ICMP
from flowguard.simulation import domains, everyday, wire
from flowguard.simulation import openings as say
from flowguard.simulation.infections import as_shell, borrow_name, held_open
from flowguard.simulation.rows import TUNNEL, UNKNOWN, concat_rows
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
    everyday.question(site, rows, NameKind.UNLISTED, dns_data=1)
    return _with_other_questions(site, rows) if site.chance(0.4) else rows


def _with_other_questions(site: Site, rows: np.ndarray) -> np.ndarray:
    """Amid them, the host's own questions, or those that a system's look-up tool adds to each."""
    count = int(len(rows) * site.pick((1, 1, 2, site.wide(0.1, 3)))) + 1
    starts = np.resize(rows["start"], count) - site.around(site.wide(0.002, 2), 0.3, count)
    names = site.pick((domains.reverse(site, 1), domains.ordinary(site, count, site.count(1, 30))))
    others = wire.flows(site, starts, rows["src_ip"][:1], rows["dst_ip"][:1], 53)
    wire.questions(site, others, np.resize(names, count), site.chance(0.4))
    everyday.question(site, others, site.pick((NameKind.POPULAR, NameKind.UNLISTED)))
    others["label"] = UNKNOWN
    return concat_rows([rows, others])


def dns_signals(site: Site) -> np.ndarray:
    """An implant asks for one name again and again, and the answer is its order."""
    starts = site.beats(site.wide(1, 90), site.pick((0.002, 0.05, 0.2, 0.5, 0.9)), least=site.count(40, 600))
    is_direct = site.chance(0.6)  # to a rented server of its own
    rows = wire.flows(site, starts, site.client(1), site.outside(1) if is_direct else site.resolver, 53)
    variety = site.count(1, 4)
    names = site.pick((domains.numbered(site, variety), domains.encoded(site, variety, site.count(4, 40))))
    wire.questions(site, rows, site.among(names, len(rows), site.wide(0.1, 30)), site.chance(0.15))
    rows["by_content"] = True
    everyday.question(site, rows, NameKind.UNLISTED, dns_data=not is_direct or site.chance(0.3))
    return say.put(rows, in_cloud=1) if is_direct else rows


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
    if site.chance(0.4):
        rows = concat_rows([rows, _work_connections(site, rows[:1])])
    rows["by_content"] = True
    if site.chance(0.7):
        return say.unknown(site, say.named(site, rows, NameKind.NO_NAME, 0.1))
    say.named(site, rows, NameKind.ADDRESS, 0.2)
    agent, target = site.pick((say.SCRIPT, say.SCRIPT, say.NO_AGENT)), site.pick(("http_root", ""))
    return say.http(site, rows, agent, target, http_websocket=1, download=None, turns=site.count(6, 400))


def _work_connections(site: Site, control: np.ndarray) -> np.ndarray:
    """Some proxies call the same port again for each visitor that the server announces."""
    starts = control["start"] + control["duration"] * site.rng.random(site.count(1, 30)) ** site.wide(1, 8)
    rows = wire.flows(site, starts, control["src_ip"], control["dst_ip"], int(control["dst_port"][0]))
    sent, received = (site.around(site.wide(30, high), 1, len(rows)) for high in (1e5, 1e4))
    return wire.tcp(
        site, rows, sent, received, site.around(site.wide(0.01, 300), 1, len(rows)), site.count(1, 20)
    )


def wrapped_in_http(site: Site) -> np.ndarray:
    """A proxy's messages, each dressed as an upload, often to a popular site that the relay is not."""
    port = site.port((80, 80, 8080), 0.3)
    rows = held_open(site, site.client(0.95), site.hosts(1, 0.4), port, site.wide(300, 3000))[:1]
    if site.chance(0.3):
        rows = concat_rows([rows, _work_connections(site, rows)])
    rows["by_content"], requests = True, site.count(6, 400)
    body, answer = site.pick((say.BINARY, say.BINARY, say.ENCODED)), site.pick((say.SUCCESS, None))
    values = {"http_requests": requests, "turns": 2 * requests * site.wide(0.3, 1), "http_answer": answer}
    if site.chance(0.7):
        borrow_name(site, rows)
    else:
        say.named(site, rows, site.pick((NameKind.ADDRESS, NameKind.DYNAMIC_DNS)), 0.1)
    agent = site.pick((say.BROWSER, say.BROWSER, say.OLD_BROWSER, say.NO_AGENT))
    target = site.pick(("", "", "http_root", "http_server_page"))
    return say.http(site, rows, agent, target, body, pretends=site.chance(0.5), download=None, **values)


def _server(site: Site) -> np.ndarray:
    return site.resolver if site.chance(0.5) else site.server(0.4)


def _pieces(site: Site) -> np.ndarray:
    """The starts of the flows that the meter cuts one long exchange into."""
    return site.placed(float(wire.ACTIVE_TIMEOUT) * np.arange(site.pick((1, 1, 1, 2, 3))))


# Each one's class, and how often it is drawn.
ACTIVITIES = {
    dns_tunnel: (TUNNEL, 6),
    fetched_by_dns: (TUNNEL, 2.5),
    dns_signals: (TUNNEL, 1.2),
    one_flow_tunnel: (TUNNEL, 4),
    ping_tunnel: (TUNNEL, 2.5),
    reverse_proxy: (TUNNEL, 3.5),
    wrapped_in_http: (TUNNEL, 0.9),
}
