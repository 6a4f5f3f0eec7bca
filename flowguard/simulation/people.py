"""Ordinary traffic that people cause: irregular in time, and varied in size."""

import numpy as np

from flowguard.protocols.ip import ACK, FIN, PSH, RST, SYN
from flowguard.simulation import domains, wire
from flowguard.simulation.rows import concat_rows, take
from flowguard.simulation.site import Site, ipv4

WEB_PORTS = (80, 80, 80, 443, 443, 443, 8080, 8000, 8443, 3128)
SERVER_PORTS = (*WEB_PORTS, 25, 993, 445, 389, 88, 3306, 5432, 6379, 1883, 22, 3389)


def browsing(site: Site) -> np.ndarray:
    """One user's page loads or, with many pages, a NAT gateway's; at times through a proxy."""
    client = site.client()
    pages = site.arrivals(site.count(1, 150))
    visits = _bursts(site, pages, site.wide(1.5, 25), site.wide(0.2, 5))
    variety = site.count(1 + len(visits) ** 0.5, 2 + len(visits))
    chosen = site.among(np.arange(variety), len(visits), site.wide(0.1, 2))
    visit = np.repeat(np.arange(len(visits)), site.rng.geometric(site.rng.uniform(0.3, 0.9), len(visits)))[
        : site.limit
    ]
    starts = visits[visit] + site.around(site.wide(0.003, 0.3), 1.5, len(visit))
    plain = site.rng.random(variety) < site.pick((0.03, 0.2, 0.5, 0.95))
    servers, ports = site.outside(variety)[chosen[visit]], np.where(plain, 80, 443)[chosen[visit]]
    if site.chance(0.06):
        return _pages(site, wire.flows(site, starts, client, site.server(), site.pick((3128, 8080))))
    rows = wire.flows(site, starts, client, servers, ports)
    quic = (ports == 443) & (site.rng.random(len(rows)) < site.pick((0, 0, 0.1, 0.5)))
    names = domains.ordinary(site, len(visits), 2 * variety)
    parts = [_pages(site, take(rows, ~quic)), _quic(site, take(rows, quic))]
    return concat_rows(
        [*parts, _resolve(site, visits, client, site.resolver, names)][: site.pick((2, 3, 3, 3))]
    )


def one_site(site: Site) -> np.ndarray:
    """A web application in use, or files fetched from a mirror: many connections to one server."""
    starts = _bursts(site, site.arrivals(site.count(1, 60)), site.wide(1.2, 20), site.wide(0.02, 2))
    ends = site.client(), site.server(0.5), site.port(WEB_PORTS)
    rows = _pages(site, wire.flows(site, starts[: site.pick((site.count(5, 40), site.limit))], *ends))
    if site.chance(0.65):
        return rows
    # A pool of idle connections, older than the recording, is closed all at once.
    closing = site.among(rows["start"], 1) + np.arange(site.count(4, 60)) * site.wide(5e-5, 0.01)
    return concat_rows([rows, _last_packets(site, wire.flows(site, closing, *ends))])


def visitors(site: Site, server: np.ndarray, port: int) -> np.ndarray:
    """The sessions of one service's clients."""
    sessions = site.arrivals(site.count(20, site.limit), site.wide(0.002, 10))
    clients = site.among(site.hosts(site.count(2, len(sessions)), 0.4), len(sessions), site.wide(0.1, 3))
    connections = site.rng.geometric(site.rng.uniform(0.25, 1), len(sessions))
    session = np.repeat(np.arange(len(sessions)), connections)[: site.limit]
    starts = sessions[session] + site.around(0.1, 1.5, len(session))
    if port == 53:
        names = domains.ordinary(site, len(starts), site.count(3, len(starts)))
        return _resolve(site, starts, clients[session], server, names)
    return _pages(site, wire.flows(site, starts, clients[session], server, port))


def busy_server(site: Site) -> np.ndarray:
    """Many clients of one server, and at times that server's own calls to a back end."""
    server = site.server(0.8)
    front = visitors(site, server, site.port(SERVER_PORTS, 0.1))
    starts = front["start"]
    if site.chance(0.5):
        return front
    backends = site.among(site.inside(site.count(1, 4)), len(starts))
    back = wire.flows(
        site, starts + 0.01, server, backends, site.port((80, 8080, 9000, 3306, 5432, 6379, 443))
    )
    sent, received = (
        site.around(site.wide(100, high), site.wide(0.3, 1.5), len(back)) for high in (2e3, 5e4)
    )
    duration = site.around(site.wide(0.002, 0.3), 1, len(back))
    wire.tcp(site, back, sent, received, duration, site.count(1, 8))
    return concat_rows([front, back]) if site.chance(0.7) else back  # a sensor may see only the inner side


def busy_resolver(site: Site) -> np.ndarray:
    """Clients asking a DNS server, which asks its forwarders or the domains' own servers."""
    server = site.server(0.85)
    starts = site.arrivals(site.count(30, site.limit), site.wide(0.001, 5))
    clients = site.among(site.hosts(site.count(1, len(starts) / 3), 0.7), len(starts), site.wide(0.1, 3))
    names = domains.ordinary(site, len(starts), site.count(3, 2 * len(starts)))
    if site.chance(0.12):
        names = domains.reverse(site, len(starts))
    missed = site.rng.random(len(starts)) < site.pick((0, 0.2, 0.6, 1))
    upstream = site.among(site.outside(site.pick((1, 2, 4, 1 + len(starts) // 5))), int(missed.sum()), 1)
    asked = _resolve(site, starts, clients, server, names)
    # A server that the Internet can reach also gets the odd meaningless datagram, or a reply sent back.
    strays = site.among(starts, site.pick((0, 0, site.count(1, 12))))
    ports = site.among((53, site.odd_port()), len(strays))
    noise = wire.flows(site, strays, site.outside(len(strays)), server, ports)
    if site.chance(0.5):
        wire.datagrams(site, noise, site.wide(1, 60), 0, 0, replies=0)
    else:
        wire.errors(site, noise, site.wide(28, 1232), site.count(1, 4))
    return concat_rows([asked, _resolve(site, starts[missed], server, upstream, names[missed]), noise])


def mail_server(site: Site) -> np.ndarray:
    """Mail delivered to many domains, a few of them down."""
    starts = _bursts(site, site.arrivals(site.count(5, 300)), site.wide(1.1, 30), site.wide(0.5, 30))
    count = len(starts)
    rows = wire.flows(
        site, starts, site.server(0.8), site.among(site.outside(site.count(3, count)), count, 2), 25
    )
    down = site.rng.random(count) < site.wide(0.005, 0.2)
    sent = site.around(site.wide(3e3, 5e4), 1.2, count)
    received = site.around(site.wide(400, 6000), 0.4, count)
    wire.tcp(site, rows, sent, received, site.around(1.5, 0.8, count), 8)
    return concat_rows([take(rows, ~down), _fail(site, take(rows, down))])


def stub_resolver(site: Site) -> np.ndarray:
    """A client that asks every question from one port, which makes one long flow."""
    rows = wire.flows(site, site.arrivals(site.count(1, 8)), site.client(), site.resolver, 53)
    asked = site.around(site.wide(3, 600), 0.7, len(rows))
    size = site.wide(28, 50)
    duration = asked * site.wide(0.03, 30)
    answer, replies = size + site.wide(20, 200), site.pick((1, 1, 0.95, 0))
    wire.datagrams(site, rows, size, answer, duration, asked, replies, spread=0.5, paced=False)
    names = domains.ordinary(site, len(rows), 99)
    different = asked * site.pick((site.wide(0.02, 0.9), site.rng.uniform(0.4, 1)))
    return wire.named(rows, names, different, failed=site.wide(0.005, 0.4))


def peer_to_peer(site: Site) -> np.ndarray:
    """File sharing, calls and block chains: many scattered peers, and many of them gone."""
    starts = site.arrivals(site.count(15, site.limit), site.wide(0.02, 10))
    count, client = len(starts), site.client()
    peers = site.count(count / 3, 2 * count) if site.chance(0.6) else site.count(12, 12 + count / 3)
    usual = site.port((6881, 6346, 30303, 51413, 443), 0.4)
    on_usual = site.rng.random(peers) < site.pick((0.05, 0.3, 0.6, 0.9, 1))
    ports = np.where(on_usual, usual, site.rng.integers(1024, 65536, peers))
    peer = site.rng.integers(peers, size=count)
    rows = wire.flows(site, starts, client, site.outside(peers)[peer], ports[peer])
    alive = (site.rng.random(peers) < site.rng.uniform(0.03, 0.9))[peer]
    over_udp = site.rng.random(count) < site.pick((0, 0.3, 0.7, 1))
    udp, talking, gone = take(rows, over_udp), take(rows, ~over_udp & alive), take(rows, ~over_udp & ~alive)
    sent, received = (site.around(site.wide(20, high), site.wide(0.05, 0.7), len(udp)) for high in (200, 500))
    packets = site.rng.geometric(site.rng.uniform(0.3, 0.95), len(udp))
    wire.datagrams(
        site, udp, sent, received, site.around(0.2, 1, len(udp)) * packets**2, packets, alive[over_udp], 0.3
    )
    if site.chance(0.8):
        udp["src_port"] = site.odd_port()
    inbound = site.rng.random(len(udp)) < site.pick((0, 0, 0.2, 0.6))
    udp["src_ip"][inbound], udp["dst_ip"][inbound] = udp["dst_ip"][inbound], client
    udp["src_port"][inbound], udp["dst_port"][inbound] = udp["dst_port"][inbound], udp["src_port"][inbound]
    sent, received = (site.around(site.wide(100, 5e3), 2, len(talking)) for _ in range(2))
    wire.tcp(site, talking, sent, received, site.around(5, 1.5, len(talking)), site.count(1, 10))
    gone = _fail(site, gone)
    # Windows tries a refused port three times, which a meter sees as three flows.
    again = [take(gone, gone["dst_packets"] > 0) for _ in range(site.pick((0, 2)))]
    for attempt, refused in enumerate(again, 1):
        refused["start"] += 0.55 * attempt
    calling = take(talking, site.rng.random(len(talking)) < site.pick((0, 0.1, 0.5)))  # peers call back
    calling["src_ip"], calling["dst_ip"] = calling["dst_ip"].copy(), client
    calling["dst_port"] = site.odd_port()
    calling["start"] += site.around(3, 1.5, len(calling))
    return concat_rows([udp, talking, calling, gone, *again])


def long_transfers(site: Site) -> np.ndarray:
    """Backups, streams, calls and VPNs: a few flows of very many packets."""
    starts = site.arrivals(site.count(1, 12))
    count = len(starts)
    duration = site.around(site.wide(2, 1500), 0.7, count)
    if site.chance(0.5):
        port = site.port((443, 443, 80, 22, 445, 873, 2049, 3389, 5900, 1935, 3306), 0.3)
        rows = wire.flows(site, starts, site.client(), site.server(0.5), port)
        bulk = duration * site.wide(2e3, 5e7)
        sent, received = (bulk, bulk * site.wide(1e-5, 0.3) + 500)[:: site.pick((1, -1, -1))]
        turns = duration * site.wide(0.05, 50) + 1
        return wire.tcp(site, rows, sent, received, duration, turns, paced=site.chance(0.5))
    rows = wire.flows(
        site, starts, site.client(), site.server(0.3), site.port((443, 3478, 4500, 1194, 51820, 19302), 0.5)
    )
    replies = site.pick((0, 1, 1, site.wide(0.02, 1), site.wide(1, 20)))
    rate = site.wide(5, 3000 if replies else 300)
    if site.chance(0.1):  # television, or a market feed
        rows["dst_ip"], replies, rate = ipv4(0xEF000000 + site.count(1, 9999)), 0, site.wide(50, 2e4)
    elif count > 1 and site.chance(0.25):  # each side of a call opens its own streams
        rows["src_ip"][::2], rows["dst_ip"][::2] = rows["dst_ip"][0].copy(), rows["src_ip"][0].copy()
        rows["start"] = rows["start"][0] + site.around(1, 1, count)
    protocol = site.pick((17,) * 12 + (47, 50))
    sent, received = site.wide(40, 1300), site.wide(40, 1300)
    spread = site.pick((0, 0.3, 1, 3))
    return wire.datagrams(site, rows, sent, received, duration, duration * rate, replies, spread, protocol)


def logins(site: Site) -> np.ndarray:
    """Remote sessions, with the odd mistyped password; FTP opens a connection per file."""
    client, server = site.client(0.75), site.server()
    port = site.port((22, 22, 22, 21, 21, 23, 3389, 445, 3306), 0.1)
    rows = wire.flows(site, site.arrivals(site.count(1, 7)), client, server, port)
    turns = site.around(site.wide(8, 300), 1, len(rows))
    opening = 0 if port in (21, 23) else 2500
    sent = opening + turns * site.wide(10, 90)
    received = opening + turns * site.around(site.wide(30, 900), 1, len(rows))
    wire.tcp(site, rows, sent, received, turns * site.wide(0.05, 5), turns)
    if port != 21:
        return rows
    starts = rows["start"][0] + np.cumsum(site.around(site.wide(0.05, 20), 1, site.count(1, 200)))
    files = wire.flows(site, starts, client, server, site.rng.integers(1024, 65536, len(starts)))
    up, down = (0, site.around(site.wide(500, 1e6), 2, len(files)))[:: site.pick((1, -1))]
    return concat_rows([rows, wire.tcp(site, files, up, down, site.around(0.05, 1.5, len(files)))])


def ftp_mirror(site: Site) -> np.ndarray:
    """A package manager or script that logs in anew for each file it fetches."""
    count = site.count(3, 120)
    duration = site.around(site.wide(0.5, 20), 0.8, count)
    starts, ends = site.queued(duration, 1, site.wide(0.01, 60), 1.5), (site.client(), site.server(0.3))
    sent, received = (site.around(site.wide(60, high), 0.2, count) for high in (300, 1500))
    control = wire.tcp(site, wire.flows(site, starts, *ends, 21), sent, received, duration, site.count(5, 16))
    files = wire.flows(site, starts + duration / 3, *ends, site.rng.integers(1024, 65536, count))
    return concat_rows(
        [control, wire.tcp(site, files, 0, site.around(site.wide(2e3, 1e6), 2, count), duration / 2)]
    )


def windows_domain(site: Site) -> np.ndarray:
    """Workstations signing in and refreshing policy: bursts of Kerberos, LDAP, SMB and RPC."""
    server, parts = site.server(0.95), []
    moments = site.arrivals(site.count(1, 60))
    clients = site.among(site.fleet(site.count(1, 30)), len(moments))
    for port, often, size, turns in (
        (88, 3, 1200, 1), (389, 2.5, 2500, 5), (445, 1, 5000, 20), (135, 1, 350, 2),
        (49666 + site.count(1, 12), 1, 2000, 5), (3268, 0.2, 2500, 5),
    ):  # fmt: skip
        moment = np.repeat(np.arange(len(moments)), site.rng.poisson(often * site.wide(0.4, 2), len(moments)))
        count = len(moment)
        rows = wire.flows(site, moments[moment] + site.around(0.5, 1.5, count), clients[moment], server, port)
        duration = site.around(0.005 if port == 88 else site.wide(0.02, 40), 1.2, count)
        sent, received = site.around(size, 0.6, count), site.around(size, 0.8, count)
        parts.append(wire.tcp(site, rows, sent, received, duration, turns))
    return concat_rows(
        [*parts, _resolve(site, moments, clients, server, domains.ordinary(site, len(moments), 12))]
    )


def traceroute(site: Site) -> np.ndarray:
    client = site.client()
    starts = site.arrivals(site.count(8, 60), site.wide(0.005, 1))
    hops = site.among(site.outside(site.count(4, 20)), len(starts))
    expired = wire.flows(site, starts, hops, client, 0)
    size, packets = site.pick((28, 60, 68)), site.count(1, 30)
    wire.errors(site, expired, size, packets)
    if site.chance(0.6):
        return expired
    sent = wire.flows(site, starts, client, site.outside(1), 33434 + np.arange(len(starts)))
    return concat_rows([expired, wire.datagrams(site, sent, site.pick((12, 24, 32)), 0, 0, replies=0)])


def leftovers(site: Site) -> np.ndarray:
    """The last packets of connections that are older than the recording, or that timed out."""
    starts = _bursts(site, site.arrivals(site.count(1, 10)), site.wide(1, 12), site.wide(0.001, 5))
    servers = site.among(site.outside(site.count(1, len(starts))), len(starts))
    rows = wire.flows(
        site, starts, site.client(), servers, site.among((443, 443, 80, site.odd_port()), len(starts), 1)
    )
    return _last_packets(site, rows)


def _last_packets(site: Site, rows: np.ndarray) -> np.ndarray:
    flags = site.pick((ACK, ACK | FIN, ACK | FIN, ACK | RST, RST, ACK | PSH | FIN))
    answered = site.rng.random(len(rows)) < site.pick((0, 0.5, 1))
    wire.probes(site, rows, answered, tries=site.count(1, 6), flags=flags, size=site.pick((40, 41, 52, 83)))
    rows["dst_flags"] = (rows["dst_packets"] > 0) * site.pick((ACK, ACK | FIN, RST))
    return rows


def _bursts(site: Site, moments: np.ndarray, size: float, width: float) -> np.ndarray:
    starts = np.repeat(moments, site.rng.geometric(1 / size, len(moments)))[: site.limit]
    return starts + site.around(width, 1.2, len(starts))


def _pages(site: Site, rows: np.ndarray) -> np.ndarray:
    """Requests of every size; some connections are opened ahead and never used, and a few fail."""
    lost = site.rng.random(len(rows)) < site.wide(0.001, 0.15)
    failed, rows = take(rows, lost), take(rows, ~lost)
    count = len(rows)
    used = site.rng.random(count) > site.wide(0.002, 0.3)
    turns = np.ceil(site.around(site.wide(0.4, 5), site.wide(0.2, 1.2), count)) + 2 * (
        rows["dst_port"] == 443
    )
    sent = turns * site.around(site.wide(200, 900), site.wide(0.03, 0.7), count)
    received = site.around(site.wide(1e3, 4e4), site.wide(0.9, 2.2), count) + 200 * turns
    duration = site.around(site.wide(0.02, 100), site.wide(0.5, 1.8), count)
    return concat_rows(
        [wire.tcp(site, rows, sent * used, received * used, duration, turns), _fail(site, failed)]
    )


def _quic(site: Site, rows: np.ndarray) -> np.ndarray:
    count = len(rows)
    packets = 4 + site.around(10, 1.3, count)
    sent, received = site.around(400, 0.5, count), site.around(700, 0.4, count)
    duration, replies = site.around(2, 2, count), site.around(1.3, 0.5, count)
    return wire.datagrams(site, rows, sent, received, duration, packets, replies, spread=2, paced=False)


def _fail(site: Site, rows: np.ndarray) -> np.ndarray:
    answers = site.rng.random(len(rows)) < site.wide(0.05, 1.5)
    tries = site.rng.integers(1, site.count(2, 7) + 1, len(rows))
    return wire.probes(site, rows, answers, tries, SYN, size=site.pick((48, 52, 60, 64)))


def _resolve(
    site: Site, starts: np.ndarray, clients: np.ndarray, servers: np.ndarray, names: np.ndarray
) -> np.ndarray:
    failed = site.rng.random(len(starts)) < site.wide(0.003, 0.35)
    answered = site.rng.random(len(starts)) > site.wide(0.001, 0.1)
    rows = wire.questions(site, wire.flows(site, starts, clients, servers, 53), names, failed, answered)
    if site.chance(0.08):  # over TCP, as on some mobile networks
        wire.tcp(
            site, rows, rows["src_bytes"] - 26, rows["dst_bytes"], rows["duration"] + site.wide(0.01, 0.3)
        )
    return rows


ACTIVITIES = {
    browsing: 5,
    one_site: 3.5,
    busy_server: 3,
    busy_resolver: 2,
    stub_resolver: 2.5,
    peer_to_peer: 4,
    long_transfers: 3,
    logins: 2,
    ftp_mirror: 0.7,
    mail_server: 0.5,
    windows_domain: 1.5,
    traceroute: 0.7,
    leftovers: 1.5,
}
