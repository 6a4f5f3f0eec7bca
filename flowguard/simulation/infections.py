"""What malware says: its downloads, its calls home, and what it steals. A single flow may give it away."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flowguard.features.openings import PLACES
from flowguard.protocols.internet import NameKind
from flowguard.scales import MISSING
from flowguard.simulation import openings as say
from flowguard.simulation import wire
from flowguard.simulation.rows import BOTNET, UNKNOWN, concat_rows
from flowguard.simulation.site import Site

_CRUDE_AGENTS = (
    say.NO_AGENT,
    say.NO_AGENT,
    say.OLD_BROWSER,
    say.BROWSER,
    say.GARBLED,
    say.SCRIPT,
    say.OTHER_AGENT,
)
_RENTED = (NameKind.DYNAMIC_DNS, NameKind.DYNAMIC_DNS, NameKind.TUNNEL)

Step = Callable[[Site, np.ndarray], np.ndarray]


def infection(site: Site) -> np.ndarray:
    """One host's way from a download to its controller. A recording may hold any part of that."""
    host = site.client(0.98)
    steps: list[Step] = []
    if site.chance(0.35):
        steps += [_download] * site.count(1, 3)
    if site.chance(0.25):
        steps.append(_address_check)
    if not steps or steps[-1] is _address_check or site.chance(0.6):
        steps += [list(_CALLS)[site.weighted(list(_CALLS.values()))] for _ in range(site.pick((1, 1, 1, 2)))]
    parts, start = [], site.rng.uniform(0, site.length / 2)
    for step in steps:
        rows = step(site, host)
        rows["start"] += start - rows["start"].min()
        rows["label"][rows["label"] != UNKNOWN], rows["by_content"] = BOTNET, len(rows) < 25
        parts.append(rows)
        start += site.wide(0.3, 200)
    return concat_rows(parts)


def connections(
    site: Site, host: np.ndarray, server: np.ndarray, port: int, count: int, sent: float, received: float
) -> np.ndarray:
    """Short exchanges of about these sizes, on a timer that may be a slow one."""
    period = site.wide(1, 120) if site.chance(0.6) else site.wide(120, 3600)
    gaps = period * (1 + site.pick((0.01, 0.1, 0.3, 0.9)) * site.rng.uniform(-1, 1, count))
    starts = np.cumsum(gaps)
    starts = site.followed_up(starts[starts - starts[0] < 7200])
    rows = wire.flows(site, site.placed(starts), host, server, port)
    sizes = (site.around(size, site.wide(1e-3, 0.6), len(rows)) for size in (sent, received))
    return wire.tcp(site, rows, next(sizes), next(sizes), site.around(site.wide(0.1, 60), 0.5, len(rows)))


def held_open(site: Site, host: np.ndarray, server: np.ndarray, port: int, size: float) -> np.ndarray:
    """One connection with a message now and then, in the pieces that the meter cuts it into."""
    seconds = site.wide(5, site.pick((7200, 7200, 4e4)))
    starts = site.placed(np.arange(0, seconds, wire.ACTIVE_TIMEOUT))
    rows, duration = wire.flows(site, starts, host, server, port), min(seconds, wire.ACTIVE_TIMEOUT)
    turns = 2 + duration / site.wide(2, 100)
    sent = turns * size * site.wide(0.5, 2) + site.pick((0, 0, 0, site.wide(1e3, 5e5)))
    age = starts - starts[0]
    wire.tcp(site, rows, sent, turns * size * site.wide(0.2, 2), duration, turns, paced=True, opens=age == 0)
    return say.put(rows, connection_age=np.where(age > 0, age, np.nan))


def request_counts(rows: np.ndarray) -> dict[str, Any]:
    """For `say.http`: in a connection that is held open, every other packet of the client's is a request."""
    return {"http_requests": np.maximum(rows["src_packets"] / 2, 2)}


def turned_to_tls(site: Site, rows: np.ndarray, protocol: str) -> np.ndarray:
    """Mail or FTP after STARTTLS, which hides the login."""
    say.tls(site, rows, False, site.pick(("public", "public", "self-made", "")), tls_no_alpn=1, tls_grease=0)
    return say.put(rows, speaks=protocol, login_accepted=None, logins_refused=None)


def borrow_name(site: Site, rows: np.ndarray) -> np.ndarray:
    """The Host header gives a popular name that the server does not have."""
    rows["opening"] = MISSING
    return say.put(say.named(site, rows, NameKind.POPULAR, 0), unnamed=1)


def _download(site: Site, host: np.ndarray) -> np.ndarray:
    """A program that no person asked for: from an address, a throwaway name, or in disguise."""
    local = site.chance(0.1)
    port = site.port((80, 80, 80, 80, 8080, 8000), 0.5 if local else 0.15)
    rows = connections(
        site, host, site.hosts(1, local), port, site.pick((1, 1, 1, 2)), 200, site.wide(2e4, 3e6)
    )
    kind = site.pick(
        (NameKind.ADDRESS, NameKind.UNLISTED) * 5 + (NameKind.DYNAMIC_DNS, NameKind.TUNNEL, NameKind.HOSTING)
    )
    say.named(site, rows, NameKind.ADDRESS if local else kind, 0.12, throwaway=True)
    file = site.pick((say.PROGRAM,) * 6 + (say.SCRIPT_FILE, say.DATA))
    if kind == NameKind.ADDRESS and site.chance(0.25):
        file = say.UNIX_PROGRAM
    is_fetched_by_script = (
        kind not in (NameKind.UNLISTED, NameKind.HOSTING) and not local and site.chance(0.2)
    )
    if is_fetched_by_script:  # the next script, or a whole toolkit to unpack
        file = site.pick((say.SCRIPT_FILE, say.ARCHIVE))
    disguised = file in (say.PROGRAM, say.DATA) and site.chance(0.3 if file == say.PROGRAM else 1)
    target = site.pick(
        ("http_static", "http_server_page", "")
        if disguised
        else ("http_program",) * 3 + ("", "http_server_page")
    )
    return say.http(
        site,
        rows,
        site.pick((say.SCRIPT, say.NO_AGENT) if is_fetched_by_script else _CRUDE_AGENTS),
        "" if file == say.ARCHIVE else target,
        pretends=site.chance(0.8),
        download=file,
        http_answer=say.SUCCESS,
        http_deep=site.chance(0.05),
        http_requests=1,
        turns=2,
        http_disguised_program=disguised and file == say.PROGRAM,
        http_disguised_data=disguised and file == say.DATA,
    )


def _address_check(site: Site, host: np.ndarray) -> np.ndarray:
    secure = site.chance(0.5)
    rows = connections(
        site, host, site.outside(1), 443 if secure else 80, 1, 100 + 600 * secure, 250 + 4000 * secure
    )
    say.named(site, rows, NameKind.ADDRESS_ECHO, 0.6)
    rows["label"] = UNKNOWN
    if secure:
        return say.tls(site, rows, False, site.pick(("public", "")))
    agent = site.pick(_CRUDE_AGENTS)
    if agent in (say.OLD_BROWSER, say.GARBLED):  # an honest program that asks has no need of a disguise
        rows["label"] = BOTNET
    return say.http(site, rows, agent, site.pick(("http_root", "")), pretends=True)


def _web_call(site: Site, host: np.ndarray) -> np.ndarray:
    """A report to a control panel, by a program that only imitates a browser."""
    body = site.pick((say.BINARY, say.BINARY, say.ENCODED, say.ENCODED, say.TEXT, None, None))
    sent = site.wide(250, 2000) if site.chance(0.8) or not body else site.wide(2e3, 1e6)
    local = site.chance(0.25)  # an intruder's relay, or a machine that they brought along
    servers = site.hosts(1 if local else site.pick((1, 1, 1, 3, site.count(3, 20))), local)
    port = site.port((80,) * 8 + (8080, 443), 0.15)
    rows = connections(
        site, host, servers[:1], port, site.count(1 + 2 * local, 60), sent, site.wide(130, 3000)
    )
    rows["dst_ip"] = site.among(servers, len(rows))
    polling = {}
    if site.chance(0.12):  # all its calls are in one connection
        rows = held_open(site, host, servers[:1], port, min(sent, 2000))
        polling = request_counts(rows)
    kind = site.pick((NameKind.ADDRESS,) * 4 + (NameKind.UNLISTED,) * 5 + (NameKind.DYNAMIC_DNS,))
    say.named(site, rows, NameKind.ADDRESS if local else kind, 0.12, throwaway=True)
    if site.chance(0.3 if local else 0.1):
        borrow_name(site, rows)
    agents = (
        (say.BROWSER, say.OLD_BROWSER, say.SCRIPT if body != say.TEXT else say.BROWSER)
        if local
        else (*_CRUDE_AGENTS, *[say.APPLICATION] * 3 * (port == 443))  # remote support in the wrong hands
    )
    hides = body is None and site.pick(
        ("http_encoded_query", "http_encoded_query", "http_encoded_path", "http_cookie")
    )
    answer = site.pick((None, None, say.PAGE, say.DATA))
    return say.http(
        site,
        rows,
        site.pick(agents),
        site.pick(("http_server_page",) * 4 + ("http_root", "http_static", "", "")),
        body,
        pretends=True,
        download=answer,
        http_deep=site.chance(0.03),
        http_disguised_data=answer == say.DATA and site.chance(0.7),
        http_crude=site.chance(0.12),
        http_proxied=not local and site.chance(0.05),
        http_upload=bool(body) and sent > 2000 and site.chance(0.6),
        http_answer=site.pick((say.SUCCESS,) * 4 + (say.REFUSAL,)),
        **polling,
        **{hides: 1} | ({"http_query_size": site.wide(40, 400)} if "query" in hides else {}) if hides else {},
    )


def _tls_call(site: Site, host: np.ndarray) -> np.ndarray:
    """A controller under a certificate that it made itself, or behind a name that gives it away."""
    port, server = site.port((443, 443, 443, 443, 8443, 465, 993, 995), 0.3), site.outside(1)
    if site.chance(0.25):
        rows = held_open(site, host, server, port, site.wide(100, 600))
    else:
        rows = connections(
            site, host, server, port, site.count(1, 60), site.wide(700, 6000), site.wide(1200, 3e4)
        )
        rows["dst_ip"] = site.among(site.outside(site.pick((1, 1, 1, site.count(2, 12)))), len(rows))
    if site.chance(0.12) and len(rows) > 4:  # a domain and a free certificate, both bought last week
        say.put(
            say.named(site, rows, NameKind.UNLISTED, 0.15, True),
            domain_cheap=len(rows) < 15 or site.chance(0.4),
        )
        say.tls(site, rows, False, "public", tls_grease=0, tls_no_alpn=1, tls_mutual=0)
        return say.put(rows, tls_valid_days=90, tls_age=site.wide(0.3, 20))
    if site.chance(0.3):
        kind = site.pick(_RENTED if port == 443 and len(rows) < 10 else (*_RENTED, *[NameKind.NO_NAME] * 3))
        say.named(site, rows, kind, 0.1)
        return say.tls(site, rows, False, tls_grease=0, tls_no_alpn=site.chance(0.9), tls_mutual=0)
    say.named(
        site, rows, site.pick((NameKind.NO_NAME,) * 4 + (NameKind.UNLISTED, NameKind.DYNAMIC_DNS)), 0.1, True
    )
    say.tls(site, rows, False, "self-made", tls_grease=0, tls_mutual=0, tls_no_alpn=site.chance(0.9))
    return say.put(
        rows, tls_default=site.chance(0.4), tls_random=site.chance(0.15), tls_age=site.wide(0.3, 4000)
    )


def _relayed_call(site: Site, host: np.ndarray) -> np.ndarray:
    """The controller is a machine inside the network, with whatever certificate its tool made for it."""
    sizes = site.wide(500, 4000), site.wide(400, 3e4)
    rows = connections(
        site, host, site.inside(1), site.port((443, 443, 8443), 0.25), site.count(2, 80), *sizes
    )
    say.named(site, rows, NameKind.NO_NAME)
    hello: dict[str, Any] = {"tls_grease": 0, "tls_mutual": 0, "tls_no_alpn": 1}
    if len(rows) > 12 and site.chance(0.5):
        return say.tls(site, rows, False, **hello)
    return say.tls(
        site, rows, False, "self-made", **hello, tls_default=site.chance(0.8), tls_age=site.wide(0.1, 4000)
    )


def _uploaded_loot(site: Site, host: np.ndarray) -> np.ndarray:
    """A stealer sends one kind of loot after another to a throwaway domain, which may sit behind a CDN."""
    starts = site.looping(site.count(3, 12), site.wide(0.5, 8))
    rows = wire.flows(site, starts, host, site.outside(1), 443)
    sent, received = 600 + site.around(site.wide(1e3, 3e4), 1.5, len(rows)), site.wide(1500, 8000)
    wire.tcp(site, rows, sent, site.around(received, 0.4, len(rows)), site.around(1, 0.7, len(rows)), 3)
    say.put(say.named(site, rows, NameKind.UNLISTED, 0.6, True), domain_cheap=1)
    say.tls(site, rows, False, site.pick(("public", "")), tls_grease=0, tls_no_alpn=1, tls_mutual=0)
    has_certificate = rows["opening"][0, PLACES["tls_chain"]] != MISSING
    return say.put(rows, tls_valid_days=90, tls_age=site.wide(0.3, 40)) if has_certificate else rows


def _unanswered_call(site: Site, host: np.ndarray) -> np.ndarray:
    """The controller under a dynamic name is switched off."""
    starts = site.looping(site.count(2, 24), site.wide(1, 120))
    rows = wire.flows(site, starts, host, site.outside(1), site.odd_port())
    wire.probes(site, rows, site.pick((wire.SILENT, wire.REFUSED)), site.count(1, 5), size=52)
    return say.named(site, rows, site.pick(_RENTED), 0.05)


def _own_protocol(site: Site, host: np.ndarray) -> np.ndarray:
    """A remote-access tool, or a stealer, with a protocol of its own."""
    port, server = site.port((80, 443, 8080), 0.8), site.outside(1)
    if site.chance(0.7):
        rows = held_open(site, host, server, port, site.wide(8, 300))
    else:
        rows = connections(
            site,
            host,
            server,
            port,
            site.count(1, 40),
            site.wide(30, site.pick((3e3, 3e5))),
            site.wide(20, 5000) * site.chance(0.8),
        )
    say.named(
        site, rows, site.pick((*_RENTED, NameKind.NO_NAME, NameKind.NO_NAME, NameKind.UNLISTED)), 0.05, True
    )
    return say.unknown(site, rows, compressed=site.chance(0.12))


def _stage(site: Site, host: np.ndarray) -> np.ndarray:
    """A small loader calls out, and is sent the rest of the implant down the same connection."""
    rows = held_open(site, host, site.hosts(1, 0.4), site.port((80, 443), 0.8), site.wide(50, 300))[:1]
    wire.tcp(site, rows, site.wide(300, 3e4), site.wide(1e5, 1.5e6), rows["duration"], site.count(2, 60))
    say.named(site, rows, NameKind.NO_NAME, 0.15)
    return say.unknown(site, rows, server_first=1, download=say.PROGRAM)


def _shell(site: Site, host: np.ndarray) -> np.ndarray:
    rows = held_open(site, host, site.hosts(1, 0.4), site.port((80, 443, 53), 0.8), site.wide(20, 600))[:1]
    say.named(site, rows, site.pick((NameKind.NO_NAME,) * 3 + _RENTED[:1]), 0.2)
    return as_shell(site, rows, "reverse_shell")


def as_shell(site: Site, rows: np.ndarray, kind: str) -> np.ndarray:
    prompts = site.chance(0.8)
    say.unknown(site, rows, **{kind: prompts}, shell_command=not prompts or site.chance(0.6), length_prefix=0)
    return _in_text(site, rows)


def _in_text(site: Site, rows: np.ndarray) -> np.ndarray:
    entropy = site.rng.uniform(0.6, 0.8)
    return say.put(rows, src_text_share=1, dst_text_share=1, src_entropy=entropy, dst_entropy=entropy)


def _miner(site: Site, host: np.ndarray) -> np.ndarray:
    rows = held_open(site, host, site.outside(1), site.port((80, 443), 0.85), site.wide(150, 500))[:1]
    say.named(site, rows, site.pick((NameKind.NO_NAME, NameKind.UNLISTED, NameKind.POPULAR)))
    say.unknown(site, rows, mining=1, length_prefix=0, server_first=0)
    return _in_text(site, rows)


def _chat_bot(site: Site, host: np.ndarray) -> np.ndarray:
    rows = held_open(site, host, site.outside(1), site.port((6667, 80, 443, 8080), 0.5), site.wide(20, 200))[
        :1
    ]
    say.named(site, rows, site.pick((NameKind.NO_NAME, NameKind.NO_NAME, NameKind.DYNAMIC_DNS)), 0.05)
    return say.speaks(site, rows, "IRC")


def _theft(site: Site, host: np.ndarray) -> np.ndarray:
    """What was stolen, sent by mail or FTP to a little-known server just after the host asked where it is."""
    protocol, port = site.pick((("SMTP", 587), ("SMTP", 587), ("SMTP", 25), ("SMTP", 26), ("FTP", 21)))
    size = site.wide(700, 1e5) if protocol == "SMTP" else site.wide(100, 400)
    rows = connections(site, host, site.outside(1), port, site.count(1, 6), size, site.wide(400, 1500))
    kind = site.pick((NameKind.UNLISTED,) * 5 + (NameKind.NO_NAME, NameKind.POPULAR))
    say.named(site, rows, kind, 0.05, throwaway=site.chance(0.4))
    if kind != NameKind.POPULAR and site.chance(0.7):
        return _in_clear(site, rows, protocol)
    # Then only the question that came before tells it from a person's mail.
    encrypted = kind != NameKind.POPULAR
    return _after_address_check(site, host, (turned_to_tls if encrypted else _in_clear)(site, rows, protocol))


def posts_to_service(site: Site, host: np.ndarray) -> np.ndarray:
    """A program that is no browser sends something to a service where anyone can post a text or a file."""
    sizes = site.wide(900, 3e5), site.wide(3000, 9000)
    rows = connections(site, host, site.outside(1), 443, site.count(1, 6), *sizes)
    say.named(site, rows, NameKind.SHARING, 0.5)
    return say.tls(site, rows, False, site.pick(("public", "")), tls_grease=0, tls_no_alpn=1, tls_mutual=0)


def _posted_loot(site: Site, host: np.ndarray) -> np.ndarray:
    """Only the question that came before tells it from a script's report to a chat channel."""
    return _after_address_check(site, host, posts_to_service(site, host)[:3])


def _after_address_check(site: Site, host: np.ndarray, rows: np.ndarray) -> np.ndarray:
    check = _address_check(site, host)
    check["start"] = rows["start"].min() - site.wide(0.5, 100)
    return concat_rows([check, rows])


def _in_clear(site: Site, rows: np.ndarray, protocol: str) -> np.ndarray:
    login = {"login_accepted": 1, "logins_refused": 0}
    return say.speaks(site, rows, protocol, turns=site.count(12, 24), sent_in_clear=site.chance(0.9), **login)


_CALLS: dict[Step, float] = {
    _web_call: 6,
    _tls_call: 5,
    _own_protocol: 4,
    _shell: 1,
    _stage: 0.7,
    _miner: 0.7,
    _chat_bot: 0.6,
    _theft: 1.3,
    _posted_loot: 0.5,
    _relayed_call: 0.8,
    _uploaded_loot: 0.8,
    _unanswered_call: 0.4,
}

# Each one's class, and how often it is drawn.
ACTIVITIES = {infection: (BOTNET, 26)}
