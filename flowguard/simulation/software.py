"""Ordinary software that looks most like malware: updaters, devices, apps, games, VPNs and remote support."""

import numpy as np

from flowguard.protocols.internet import NameKind
from flowguard.simulation import domains, everyday, wire
from flowguard.simulation import openings as say
from flowguard.simulation.infections import (
    connections,
    held_open,
    posts_to_service,
    request_counts,
    turned_to_tls,
)
from flowguard.simulation.rows import concat_rows, take
from flowguard.simulation.site import Site

_MAKERS_AGENTS = (
    say.SYSTEM,
    say.SYSTEM,
    say.APPLICATION,
    say.APPLICATION,
    say.SCRIPT,
    say.OTHER_AGENT,
    say.NO_AGENT,
)


def update(site: Site) -> np.ndarray:
    """Programs from a known maker or a local server, or fetched by a person with a browser."""
    local, by_person = site.chance(0.2), site.chance(0.3)
    port = site.pick((80, 80, 8530, 8080)) if local else 80
    rows = connections(
        site, site.client(1), site.hosts(1, local), port, site.count(1, 40), 300, site.wide(2e4, 1e8)
    )
    kind = (
        NameKind.NOT_PUBLIC
        if local
        else site.pick((NameKind.POPULAR, NameKind.UNLISTED))
        if by_person
        else NameKind.POPULAR
    )
    agent = site.pick((say.BROWSER, say.BROWSER, say.OLD_BROWSER) if by_person else _MAKERS_AGENTS)
    if agent == say.SYSTEM and site.chance(0.3):  # an update service that is sent to a nearby cache
        kind = NameKind.ADDRESS
    if agent in (say.SYSTEM, say.APPLICATION) and not local and site.chance(0.25):  # a small maker's
        kind = site.pick((NameKind.UNLISTED, NameKind.HOSTING))
    say.named(site, rows, kind, 0.7)
    return say.http(
        site,
        rows,
        agent,
        site.pick(("http_program", "http_program", "")),
        download=site.pick((say.PROGRAM, say.PROGRAM, say.ARCHIVE, say.DATA, say.DATA)),
        http_answer=say.SUCCESS,
        http_no_referer=not by_person,
        http_again=not by_person and site.chance(0.5),
        http_deep=site.chance(0.5),
        http_encoded_path=site.chance(0.3),
    )


def firmware(site: Site) -> np.ndarray:
    """A device or a server fetches its own software by script, from a mirror or its maker's cloud."""
    rows = connections(site, site.client(1), site.outside(1), 80, site.count(1, 6), 150, site.wide(2e4, 5e7))
    kind = site.pick((NameKind.HOSTING, NameKind.UNLISTED, NameKind.POPULAR))
    say.named(site, rows, kind, 0.95 if kind == NameKind.HOSTING else 0.5)
    file = site.pick((say.UNIX_PROGRAM, say.UNIX_PROGRAM, say.ARCHIVE, say.DATA))
    agent = site.pick((say.SCRIPT, say.SCRIPT, say.NO_AGENT))
    return say.http(site, rows, agent, "", download=file, http_deep=site.chance(0.5), http_answer=say.SUCCESS)


def media(site: Site) -> np.ndarray:
    """A player is sent to a nearby cache by its address, with a long token for each piece of a film."""
    sizes = site.wide(300, 1200), site.wide(2e4, 3e7)
    rows = connections(site, site.client(1), site.outside(1), 80, site.count(1, 60), *sizes)
    say.named(site, rows, site.pick((NameKind.ADDRESS, NameKind.ADDRESS, NameKind.UNLISTED)), 0.15)
    token = {"http_encoded_query": 1, "http_query_size": site.wide(60, 600)} if site.chance(0.7) else {}
    return say.http(
        site,
        rows,
        site.pick((*_MAKERS_AGENTS, say.BROWSER)),
        site.pick(("", "", "http_static")),
        pretends=True,
        download=say.PICTURE,
        http_answer=say.SUCCESS,
        http_again=site.chance(0.5),
        **token,
    )


def stray_packets(site: Site) -> np.ndarray:
    """A few packets that lead nowhere: a closed port tried again, or an empty datagram to keep a NAT open."""
    local = site.chance(0.6)
    server, port = site.hosts(1, local), site.port((80, 443, 445, 515, 631, 9100), 0.5 if local else 0.12)
    starts = site.looping(site.count(1, 25), site.wide(0.3, 60))
    rows = wire.flows(site, starts, site.client(1), server, port)
    if site.chance(0.3):
        return wire.datagrams(
            site, rows[:3], site.pick((0, 0, 1, 4)), 0, site.wide(0.01, 60), site.count(1, 4), 0
        )
    answer = site.pick((wire.SILENT, wire.REFUSED))
    return wire.probes(site, rows, answer, site.count(1, 5), size=site.pick((48, 52, 60, 64)))


def app_reports(site: Site) -> np.ndarray:
    """Analytics, certificate checks and messengers: raw data over HTTP, to a maker that is known or named."""
    known = site.chance(0.7)
    port = site.port((80,) * 6 + (8080, 443 if known else 80), 0.1)
    sizes = site.wide(250, 8000), site.wide(130, 5000)
    rows = connections(site, site.client(1), site.outside(1), port, site.count(1, 40), *sizes)
    polling = {}
    if site.chance(0.12):
        rows = held_open(site, rows["src_ip"][:1], site.hosts(1, 0.3 * (not known)), port, sizes[0])
        polling = request_counts(rows)
    kind = NameKind.POPULAR if known else site.pick((NameKind.UNLISTED, NameKind.ADDRESS, NameKind.HOSTING))
    say.named(
        site, rows, site.pick((NameKind.ADDRESS, NameKind.NOT_PUBLIC)) if say.is_local(rows) else kind, 0.7
    )
    agent = site.pick(
        (*_MAKERS_AGENTS, say.BROWSER, say.OLD_BROWSER, say.GARBLED)
        if known
        else (say.APPLICATION, say.SYSTEM)
    )
    answer = site.pick((None, say.PAGE, say.PAGE, say.DATA))
    return say.http(
        site,
        rows,
        agent,
        site.pick(("", "", "", "http_root", "http_server_page")),
        site.pick((say.TEXT, say.TEXT, say.BINARY, say.BINARY, say.ENCODED, None, None)),
        pretends=site.chance(0.5),
        download=answer,
        http_disguised_data=answer == say.DATA and site.chance(0.2),
        http_encoded_query=site.chance(0.25),
        http_encoded_path=site.chance(0.15),
        http_crude=site.chance(0.05),
        **polling,
    )


def local_devices(site: Site) -> np.ndarray:
    """Printers, televisions and routers: bare addresses, odd ports, and certificates of their own making."""
    kind = site.pick(("http", "http", "tls", "own"))
    port = site.port((443, 8443, 8009) if kind == "tls" else (80, 8080, 631, 5000), 0.5)
    ends = site.client(1), site.inside(1)
    if kind != "http" and site.chance(0.5):
        rows = held_open(site, *ends, port, site.wide(10, 600))
    else:
        rows = connections(site, *ends, port, site.count(1, 20), site.wide(150, 2000), site.wide(200, 2e4))
    say.named(site, rows, NameKind.ADDRESS if kind == "http" else NameKind.NO_NAME)
    if kind == "http":
        body = site.pick((None, None, say.TEXT, say.TEXT, say.BINARY))
        target = site.pick(("", "", "http_static", "http_root"))
        return say.http(
            site, rows, site.pick((*_MAKERS_AGENTS, say.BROWSER)), target, body, http_crude=site.chance(0.1)
        )
    return say.tls(site, rows, site.chance(0.4), "self-made") if kind == "tls" else say.unknown(site, rows)


def makers_cloud(site: Site) -> np.ndarray:
    """Cameras, games, messengers, VPNs and remote support, with their makers' own ports and protocols."""
    usual_ports = 443, 443, 80, 8080, 5222, 8883
    port, server = site.port(usual_ports, 0.55), site.outside(1)
    if site.chance(0.65):
        rows = held_open(site, site.client(1), server, port, site.wide(8, 2000))
    else:
        rows = connections(
            site, site.client(1), server, port, site.count(1, 20), site.wide(50, 5000), site.wide(50, 9000)
        )
    kind = site.pick((NameKind.POPULAR,) * 4 + (NameKind.UNLISTED, NameKind.HOSTING, NameKind.NO_NAME))
    cloud = 0.6 if kind == NameKind.POPULAR else 0.9
    say.named(site, rows, kind, cloud if port in usual_ports else everyday.OWN_PORTS_IN_CLOUD)
    if site.chance(0.45):
        certificates = (
            "public",
            "",
            "private",
            "private",
            *["self-made"] * (kind == NameKind.POPULAR and site.chance(0.4)),
        )
        return say.tls(site, rows, False, site.pick(certificates))
    return say.unknown(site, rows, compressed=site.chance(0.05))


def connectivity(site: Site) -> np.ndarray:
    """A system or a widget fetches one small page now and then, to see if it is on line or up to date."""
    sizes = site.wide(70, 300), site.wide(120, 900)
    rows = connections(site, site.client(1), site.outside(1), 80, site.count(1, 60), *sizes)
    say.named(site, rows, site.pick((NameKind.POPULAR, NameKind.UNLISTED)), 0.5)
    target = site.pick(("http_root", "http_static", ""))
    return say.http(
        site, rows, site.pick((*_MAKERS_AGENTS, say.NO_AGENT)), target, http_query_size=0, http_cookie=0
    )


def stand_in(site: Site) -> np.ndarray:
    """A local server answers for a popular name: a login portal, a filter, a cache, or the site's own."""
    sizes = site.wide(100, 2000), site.wide(200, 1e5)
    rows = connections(
        site, site.client(1), site.inside(1), site.pick((80, 80, 8080)), site.count(1, 40), *sizes
    )
    say.put(say.named(site, rows, NameKind.POPULAR), unnamed=site.chance(0.1))
    agent, target = (
        site.pick((say.BROWSER, say.BROWSER, *_MAKERS_AGENTS)),
        site.pick(("http_root", "http_static", "")),
    )
    answer = site.pick((say.SUCCESS, say.SUCCESS, say.MOVED, say.REFUSAL))
    return say.http(site, rows, agent, target, site.pick((None, None, None, say.TEXT)), http_answer=answer)


def own_address(site: Site) -> np.ndarray:
    """A router or a VPN client asks where it is, and a person reaches their home under a dynamic name."""
    by_person, port = site.chance(0.3), site.pick((80, 443))
    sizes = site.wide(100, 900), site.wide(200, 2e4)
    rows = connections(site, site.client(1), site.outside(1), port, site.count(1, 12), *sizes)
    say.named(site, rows, NameKind.DYNAMIC_DNS if by_person else NameKind.ADDRESS_ECHO)
    if port == 443:
        return say.tls(
            site, rows, by_person, site.pick(("public", "")), tls_no_alpn=not by_person and site.chance(0.6)
        )
    return say.http(site, rows, say.BROWSER if by_person else site.pick(_MAKERS_AGENTS), "http_root")


def notifications(site: Site) -> np.ndarray:
    """A script reports to a chat channel, or saves a file on line."""
    return posts_to_service(site, site.client(1))


def mail_and_files(site: Site) -> np.ndarray:
    """A person's mail, chat and file transfers, with a provider or the site's own server."""
    protocol, port = site.pick(
        (("SMTP", 587), ("SMTP", 25), ("mailbox", 110), ("FTP", 21), ("IRC", 6667), ("Telnet", 23))
    )
    local = protocol == "Telnet" or site.chance(0.4)
    host, server = site.client(1), site.hosts(1, local)
    rows = connections(site, host, server, port, site.count(1, 5), site.wide(100, 1e5), site.wide(300, 1e4))
    kind = site.pick((NameKind.NOT_PUBLIC, NameKind.NO_NAME)) if local else NameKind.POPULAR
    say.named(site, rows, kind)
    say.speaks(
        site, rows, protocol, login_accepted=site.pick((1, None)), logins_refused=site.pick((0, 0, 0, 1, 2))
    )
    if protocol in ("SMTP", "FTP") and site.chance(0.4 if local else 0.8 if protocol == "SMTP" else 0.2):
        kind = kind if local else site.pick((NameKind.POPULAR, NameKind.POPULAR, NameKind.UNLISTED))
        return turned_to_tls(site, say.named(site, rows, kind), protocol)
    say.put(rows, sent_in_clear=protocol in ("SMTP", "FTP") and site.chance(0.8 if local else 0.25))
    if protocol != "FTP":
        return rows
    sizes = site.pick(((0, site.wide(100, 1e7)), (site.wide(100, 1e7), 0)))
    ends = site.pick(((host, server), (server, host)))
    data = wire.flows(site, rows["start"] + site.wide(0.05, 20), *ends, site.odd_port())
    say.named(site, wire.tcp(site, data, *sizes, site.wide(0.01, 30)), kind)
    return concat_rows(
        [rows, say.speaks(site, data, "FTP data", download=site.pick((None, say.ARCHIVE, say.DOCUMENT)))]
    )


def reputation_lookups(site: Site) -> np.ndarray:
    """A mail server asks block lists, and a virus scanner its maker, with an address or a digest as name."""
    starts = site.looping(site.count(10, 1500), site.wide(0.02, 20))
    rows = wire.flows(site, starts, site.client(1), site.resolver, 53)
    by_address, length = site.chance(0.5), site.count(8, 120)
    names = domains.reverse(site, len(rows)) if by_address else domains.encoded(site, len(rows), length)
    failed = site.rng.random(len(rows)) < site.pick((0, 0.5, 0.9))
    wire.questions(site, rows, names, failed, hidden=0 if by_address else max(length - 35, 0))
    kind = NameKind.POPULAR if not by_address or site.chance(0.6) else NameKind.UNLISTED
    # A small list is asked for the text of a listing only once it has said that there is one.
    for_text = site.chance(0.25) & ((kind == NameKind.POPULAR) | ~failed & (site.rng.random(len(rows)) < 0.3))
    return everyday.question(site, rows, kind, dns_listed=~failed & ~for_text, dns_data=for_text)


def sender_checks(site: Site) -> np.ndarray:
    """A mail server asks each sender's domain for the text records that say who may send for it."""
    starts = site.looping(site.count(2, 600), site.wide(0.05, 60))
    rows = wire.flows(site, starts, site.client(1), site.resolver, 53)
    names = domains.policies(site, len(rows), site.count(len(rows) / 2 + 2, 3 * len(rows)))
    wire.questions(site, rows, names, site.rng.random(len(rows)) < 0.2)
    rows["dst_bytes"] += np.rint(site.around(120, 0.9, len(rows)))
    return everyday.question(site, rows, site.pick((NameKind.POPULAR, NameKind.UNLISTED)), dns_data=1)


def name_server(site: Site) -> np.ndarray:
    """Resolvers everywhere ask a zone's own server, also for names that leak from private networks."""
    starts = site.arrivals(site.count(100, site.limit), site.wide(0.001, 1))
    count = len(starts)
    resolvers = site.among(site.outside(site.count(count / 20, count)), count, site.wide(0.5, 4))
    rows = wire.flows(site, starts, resolvers, site.server(0.9), 53)
    leaked = site.rng.random(count) < site.wide(0.02, 0.7)
    names = domains.ordinary(site, count, site.count(5, 2 * count))
    names = np.where(leaked, np.char.partition(names, b".")[:, 0], names)
    wire.questions(site, rows, names, leaked, site.rng.random(count) > site.wide(0.001, 0.2))
    kinds = (~leaked, site.pick((NameKind.POPULAR, NameKind.UNLISTED))), (leaked, NameKind.NOT_PUBLIC)
    return concat_rows([everyday.question(site, take(rows, own), kind) for own, kind in kinds if own.any()])


def certificate_checks(site: Site) -> np.ndarray:
    """A browser or the system asks an authority, known or not, whether a certificate still holds."""
    sizes = site.wide(250, 700), site.wide(500, 5e4)
    rows = connections(site, site.client(1), site.outside(1), 80, site.count(1, 8), *sizes)
    say.named(site, rows, site.pick((NameKind.POPULAR, NameKind.UNLISTED)), 0.5)
    body, agent = site.pick((say.BINARY, None)), site.pick((say.BROWSER, say.SYSTEM, say.NO_AGENT))
    target = site.pick(("http_root", "")) if body else site.pick(("http_encoded_path", ""))
    return say.http(site, rows, agent, target, body, download=say.CERTIFICATE, http_answer=say.SUCCESS)


def reverse_lookups(site: Site) -> np.ndarray:
    """A tool or a server asks for the names of the addresses that it sees."""
    starts = site.looping(site.count(2, 400), site.wide(0.02, 20))
    rows = wire.flows(site, starts, site.client(1), site.resolver, 53)
    names = domains.reverse(site, len(rows))
    return wire.questions(
        site, rows, names, site.rng.random(len(rows)) < site.rng.random(), hidden=24 * (len(names[0]) > 40)
    )


def small_icmp(site: Site) -> np.ndarray:
    """A few "too big" or "unreachable" messages, which quote as much as they can; or a few large pings."""
    rows = wire.flows(site, site.arrivals(site.count(1, 4)), site.hosts(1, 0.5), site.client(), 0)
    size, packets = site.pick((28, 548, 1232, site.wide(28, 1232))), site.count(1, 6)
    if site.chance(0.4):
        spread = site.pick((0, 0, 0, 0.1))  # the last: to find the largest size that gets through
        return wire.datagrams(site, rows, size, size, site.wide(0.001, 10), packets, 1, spread, wire.ICMP)
    return wire.errors(site, rows, size, packets)


def tracing(site: Site) -> np.ndarray:
    """Someone pings a host and traces the route to it, so most probes expire on the way."""
    rows = wire.flows(site, site.arrivals(1), site.client(1), site.hosts(1, 0.1), 0)
    size, packets = site.pick((32, 36, 56, 64)), site.count(9, 300)
    duration, spread = packets * site.wide(0.03, 5), site.pick((0, site.wide(0.02, 0.5)))
    answered = site.pick((size, 32, 56))
    return wire.datagrams(
        site, rows, size, answered, duration, packets, site.wide(0.03, 0.5), spread, wire.ICMP, paced=False
    )


# How often each is drawn.
ACTIVITIES = {
    update: 4,
    firmware: 1.5,
    media: 1,
    stray_packets: 2,
    app_reports: 6,
    local_devices: 4,
    makers_cloud: 6,
    connectivity: 2,
    stand_in: 0.4,
    own_address: 1.2,
    notifications: 0.5,
    mail_and_files: 2,
    reputation_lookups: 1,
    reverse_lookups: 1,
    sender_checks: 0.4,
    name_server: 1,
    certificate_checks: 1,
    small_icmp: 1,
    tracing: 0.6,
}
