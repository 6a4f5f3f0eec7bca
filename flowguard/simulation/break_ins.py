"""Password guessing, web attacks and exploits, as the flow records they leave."""

from typing import Any

import numpy as np

from flowguard.protocols.internet import NameKind
from flowguard.scales import MISSING
from flowguard.simulation import everyday, wire
from flowguard.simulation import openings as say
from flowguard.simulation.infections import as_shell, connections
from flowguard.simulation.people import WEB_PORTS
from flowguard.simulation.rows import BRUTEFORCE, EXPLOIT, UNKNOWN, WEB, concat_rows, take
from flowguard.simulation.site import Site
from flowguard.simulation.windows import tickets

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
_REFUSING = {21: "FTP", 25: "SMTP", 445: "SMB"}  # protocols whose refusals can be read
_INJECTIONS = ("http_sql", "http_sql", "http_script", "http_shell", "http_traversal", "http_code")
_ATTACKERS_AGENTS = (say.BROWSER, say.BROWSER, say.SCRIPT, say.TOOL, say.OLD_BROWSER, say.NO_AGENT)


def guessing(site: Site) -> np.ndarray:
    """Logins tried on one server, sprayed over many, or shared among many sources."""
    ports, sent, received, turns = site.pick(LOGINS)
    count = site.pick((site.count(7, 40), site.count(20, 1500)))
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
    rows = take(rows, ~dropped)
    if len(rows) and (protocol := _REFUSING.get(int(rows["dst_port"][0]))) and site.chance(0.7):
        say.named(site, rows, NameKind.NO_NAME)
        say.speaks(site, rows, protocol, logins_refused=site.pick((1, 1, 3)), login_accepted=0)
    return concat_rows([rows, cut_short, _sessions(site, rows)])


def _sessions(site: Site, guesses: np.ndarray) -> np.ndarray:
    """At times the guesser also has real sessions there: before, to look round, or once it is in."""
    rows = take(guesses, np.arange(min(len(guesses), site.pick((0, 0, 0, 1, 2, 3)))))
    rows["start"] += site.rng.uniform(-900, 900, len(rows))
    rows["opening"], rows["label"] = MISSING, UNKNOWN
    sent, received = (site.around(usual, 1.2, len(rows)) for usual in (5e3, 2e4))
    return wire.tcp(site, rows, sent, received, site.around(60, 1.5, len(rows)), site.count(10, 200))


def spraying(site: Site) -> np.ndarray:
    """One password tried on many accounts of a domain, some of which do not exist."""
    starts = site.looping(site.count(8, site.pick((30, 600))), site.wide(0.0005, 1))
    refused = site.rng.random(len(starts)) < site.rng.uniform(0.4, 1)
    refused[:5] = True
    rows = tickets(site, starts, refused, refused & (site.rng.random(len(starts)) < site.rng.random()))
    rows["by_content"] = len(rows) < 100
    return rows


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
    wire.tcp(site, rows, sent, received, duration, turns + 2 * secure)
    if secure or site.chance(0.3):
        return rows
    found = {site.pick(_INJECTIONS): site.rng.random(count) < site.wide(0.1, 1)}
    guessed = {"http_answer": say.REFUSAL, "http_hidden": site.rng.random(count) < 0.1}
    return _attack_request(site, rows, http_requests=turns, turns=2 * turns, **site.pick((found, guessed)))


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
    wire.tcp(site, rows, sent, received, site.around(site.wide(0.005, 15), site.wide(0.3, 1.3), count))
    if site.chance(0.3):
        rows = rows[: site.count(1, 15)]
        rows["by_content"] = True
    everyday.server_name(site, rows, web=True)
    body, answer = site.pick((say.ENCODED, say.ENCODED, say.BINARY)), site.pick((say.PAGE, say.DATA, None))
    shown = {"http_code": site.chance(0.25), "http_disguised_data": answer == say.DATA, "download": answer}
    return say.http(site, rows, site.pick(_ATTACKERS_AGENTS), "http_server_page", body, **shown)


def web_relay(site: Site) -> np.ndarray:
    """A script planted on a web server passes a program's traffic on, in small requests under one session."""
    starts = site.looping(site.count(6, 300), site.wide(0.02, 3))
    rows = wire.flows(site, starts, site.client(0.4), site.server(), site.port((80, 80, 8080), 0.15))
    sent, received = (site.around(site.wide(200, 700), site.wide(0.05, 1), len(rows)) for _ in range(2))
    wire.tcp(site, rows, sent, received, site.around(site.wide(0.005, 2), 1, len(rows)))
    rows["by_content"] = True
    agent, body = site.pick((say.SCRIPT, say.NO_AGENT)), site.pick((say.BINARY, say.ENCODED, None))
    say.named(site, rows, site.pick((NameKind.ADDRESS, NameKind.ADDRESS, NameKind.UNLISTED)))
    return say.http(site, rows, agent, "http_server_page", body, http_method="POST", http_cookie=1)


def single_attempt(site: Site) -> np.ndarray:
    """An injection, an upload, or a run of guesses at paths, in one connection or a few."""
    sizes = site.wide(200, 5000), site.wide(200, 2e4)
    rows = connections(
        site, site.client(0.5), site.server(), site.port((80, 80, 8080), 0.25), site.count(1, 5), *sizes
    )
    rows["by_content"] = True
    if site.chance(0.15):
        requests = site.count(40, 250)
        wire.tcp(site, rows, 150 * requests, 400 * requests, site.wide(0.1, 20), requests)
        failed = site.rng.uniform(0.85, 1)
        return _attack_request(
            site,
            rows,
            http_requests=requests,
            turns=2 * requests,
            http_answer=say.REFUSAL,
            http_failed=failed,
        )
    found = site.pick((*_INJECTIONS, "http_program_upload"))
    return _attack_request(site, rows, **{found: 1}, http_upload=found == "http_program_upload")


def guesses_in_one_connection(site: Site) -> np.ndarray:
    protocol, port = site.pick((("HTTP", 80), ("HTTP", 8080), ("FTP", 21), ("SMTP", 25), ("SMB", 445)))
    tries = site.count(5, 200)
    rows = wire.flows(site, site.arrivals(site.count(1, 3)), site.client(0.5), site.server(), port)
    wire.tcp(
        site,
        rows,
        tries * site.wide(30, 400),
        tries * site.wide(50, 2000),
        tries * site.wide(0.02, 10),
        tries,
    )
    rows["by_content"] = True
    if protocol == "HTTP":
        counts = {"http_refused_logins": tries, "http_requests": tries + 1, "turns": 2 * tries}
        return _attack_request(site, rows, http_answer=say.REFUSAL, **counts)
    say.named(site, rows, NameKind.NO_NAME)
    return say.speaks(site, rows, protocol, logins_refused=tries, login_accepted=site.chance(0.2))


def _attack_request(site: Site, rows: np.ndarray, **found: Any) -> np.ndarray:
    everyday.server_name(site, rows, web=True)
    body = (
        site.pick((say.TEXT, say.BINARY)) if found.get("http_upload") else site.pick((None, None, say.TEXT))
    )
    return say.http(
        site,
        rows,
        site.pick(_ATTACKERS_AGENTS),
        site.pick(("http_root", "http_server_page", "http_server_page", "")),
        body,
        **found,
    )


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
    say.named(site, wire.tcp(site, shell, sent, received, site.wide(3, 900), turns), NameKind.NO_NAME)
    if stage:
        say.unknown(site, shell, download=site.pick((say.PROGRAM, say.PROGRAM, None)), server_first=1)
    else:
        as_shell(site, shell, "reverse_shell" if ends[0] is victim else "bound_shell")
    if rows["dst_port"][0] in (139, 445) and site.chance(0.6):
        say.windows(site, say.named(site, rows, NameKind.NO_NAME), "SMB", "smb_malformed", "smb_old")
    elif rows["dst_port"][0] in (80, 8080):
        _attack_request(site, rows, **{site.pick(("http_code", "http_shell")): 1})
    rows["by_content"] = shell["by_content"] = site.chance(0.5)
    return concat_rows([rows, shell])


def netlogon_bypass(site: Site) -> np.ndarray:
    """Hundreds of attempts to open a computer's secure channel, in one connection."""
    tries = site.count(12, 250)
    rows = wire.flows(site, site.arrivals(1), site.client(0.8), site.server(1), site.count(49152, 50000))
    wire.tcp(site, rows, 300 * tries, 80 * tries, tries * site.wide(0.002, 0.1), 2 * tries)
    rows["by_content"] = True
    return say.put(say.windows(site, say.named(site, rows, NameKind.NO_NAME), "RPC"), netlogon_attempts=tries)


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
    guessing: (BRUTEFORCE, 6),
    spraying: (BRUTEFORCE, 1.2),
    web_probing: (WEB, 3.5),
    web_shell: (WEB, 2),
    web_relay: (WEB, 0.8),
    single_attempt: (WEB, 3),
    guesses_in_one_connection: (BRUTEFORCE, 1),
    exploit_and_shell: (EXPLOIT, 3),
    netlogon_bypass: (EXPLOIT, 0.6),
    repeated_exploit: (EXPLOIT, 0.7),
}
