"""Windows networks: an intruder's ways from one machine to the next, and daily work that is like them."""

from typing import Any

import numpy as np

from flowguard.protocols.internet import NameKind
from flowguard.simulation import openings as say
from flowguard.simulation import wire
from flowguard.simulation.rows import LATERAL, UNKNOWN, concat_rows
from flowguard.simulation.site import Site

# A technique's connections: each one's protocol, and the findings that it may show.
Connection = tuple[str, str]
_MAPPER: Connection = ("RPC", "")
_COPIED = "smb_program_written smb_admin_share smb_admin_written"
_TECHNIQUES: tuple[tuple[Connection, ...], ...] = (
    (("SMB", f"{_COPIED} rpc_services rpc_service_made rpc_service_started smb_odd_pipe"),),
    (("SMB", _COPIED), _MAPPER, ("RPC", "rpc_service_made rpc_services rpc_service_started")),
    (("SMB", "rpc_service_made rpc_services rpc_service_started smb_admin_share"),),
    (("SMB", _COPIED),),
    (_MAPPER, ("RPC", "rpc_service_made rpc_services rpc_service_started")),
    (_MAPPER, ("RPC", "rpc_service_started rpc_services")),
    (("SMB", "rpc_task_made rpc_tasks smb_admin_share"),),
    (_MAPPER, ("RPC", "rpc_task_made rpc_tasks")),
    (("RPC", "rpc_activated"), ("RPC", "rpc_executed rpc_wmi"), ("SMB", "smb_admin_share")),
    (("RPC", "rpc_activated"), ("RPC", "rpc_executed rpc_wmi")),
    (("RPC", "rpc_activated"), ("RPC", "rpc_executed rpc_automation")),
    (("SMB", "rpc_registry_changed smb_admin_share rpc_services rpc_service_started"),),
    (_MAPPER, ("RPC", "rpc_replicated")),
    (("SMB", "rpc_coerced"),),
    (("SMB", "rpc_secret rpc_listed"),),
    (("SMB", "smb_odd_pipe smb_admin_share"),),
)  # fmt: skip
_CHORES: tuple[tuple[Connection, ...], ...] = (
    (("directory", ""), ("SMB", "smb_file_share"), _MAPPER, ("RPC", "")),  # a logon, and group policy
    (("SMB", "smb_file_share"),),
    (("SMB", ""),),
    (("SMB", "smb_file_share smb_program_written"),),  # a person copies an installer
    (("SMB", "rpc_listed"),),
    (("RPC", "rpc_activated"), ("RPC", "rpc_wmi")),  # monitoring, which only asks
    (("RPC", "rpc_activated"), ("RPC", "")),
    (_MAPPER, ("RPC", "rpc_services")),
    (("SMB", "smb_admin_share"),),  # a backup, or an administrator who reads a log
)


def remote_execution(site: Site) -> np.ndarray:
    """Services, tasks, WMI and DCOM, and the theft of a domain's secrets."""
    steps, source, parts = site.pick(_TECHNIQUES), site.client(0.97), []
    logon = {"logon_ntlm": site.chance(0.7), "logon_machine": 0}
    for _ in range(site.pick((1, 1, 1, site.count(1, 8)))):
        for rows, (_, signs) in zip(_visit(site, source, site.server(1), steps, logon), steps, strict=True):
            rows["label"] = UNKNOWN if signs in ("", "rpc_activated") else LATERAL  # those only lead up to it
            parts.append(rows)
    return _by_content(concat_rows(parts))


def remote_shell(site: Site) -> np.ndarray:
    starts = site.arrivals(site.count(1, 5), site.wide(0.05, 20))
    return _by_content(_winrm(site, starts, site.wide(4e3, 2e5)))


def weak_tickets(site: Site) -> np.ndarray:
    """Tickets asked for in order to guess their passwords offline."""
    starts = site.arrivals(site.count(4, 40), site.wide(0.01, 1))
    rows = wire.tcp(site, wire.flows(site, starts, site.client(1), site.server(1), 88), 1400, 1400, 0.01)
    say.named(site, rows, site.pick((NameKind.NO_NAME, NameKind.NOT_PUBLIC)))
    return _by_content(say.windows(site, rows, "directory", logon_weak=1, logon_unproved=site.chance(0.3)))


def tickets(site: Site, starts: np.ndarray, refused: np.ndarray, unknown: Any = 0) -> np.ndarray:
    """One host's requests for Kerberos tickets, over either transport."""
    rows = wire.flows(site, starts, site.client(0.95), site.server(1), 88)
    sent = site.around(site.wide(150, 350), 0.15, len(rows))
    received = site.around(np.where(refused, 140, site.pick((200, 700, 1400))), 0.3, len(rows))
    exchange = wire.datagrams if site.chance(0.5) else wire.tcp
    exchange(site, rows, sent, received, site.around(site.wide(3e-4, 0.02), 0.5, len(rows)))
    say.named(site, rows, site.pick((NameKind.NO_NAME, NameKind.NOT_PUBLIC)))
    say.windows(site, rows, "directory", logon_unknown=unknown, turns=2)
    return say.put(rows, logins_refused=np.where(refused, 1, np.nan), login_accepted=~refused)


def sign_ins(site: Site) -> np.ndarray:
    """Tickets with a mistyped password or two, or a service that retries an expired one on a timer."""
    if site.chance(0.25):
        starts = site.beats(site.wide(60, 900), 0.1, least=3)
        return tickets(site, starts, np.ones(len(starts), bool), site.chance(0.3))
    starts = site.looping(site.count(2, 100), site.wide(0.005, 20))
    return tickets(site, starts, np.arange(len(starts)) < site.pick((0, 0, 1, 2, 3)))


def chores(site: Site) -> np.ndarray:
    steps, source, server = site.pick(_CHORES), site.client(1), site.server(1)
    logon = {"logon_ntlm": site.chance(0.4), "logon_machine": site.chance(0.35)}
    visits = (_visit(site, source, server, steps, logon) for _ in range(site.count(1, 5)))
    return concat_rows([rows for visit in visits for rows in visit])


def replication(site: Site) -> np.ndarray:
    """Domain controllers pull from each other, under their own accounts and all day."""
    ends, parts = (site.server(1), site.inside(1)), []
    for source, server in (ends, ends[::-1]):
        starts = site.beats(site.wide(60, 900), 0.3, least=3)[:60]
        rows = wire.flows(site, starts, source, server, site.count(49152, 65000))
        wire.tcp(site, rows, site.wide(3e3, 3e4), site.wide(3e3, 1e5), site.wide(1, 600), site.count(4, 40))
        say.named(site, rows, NameKind.NOT_PUBLIC)
        parts.append(say.windows(site, rows, "RPC", "rpc_replicated", logon_machine=site.chance(0.5)))
    return concat_rows(parts)


def forwarded_events(site: Site) -> np.ndarray:
    return _winrm(site, site.beats(site.wide(30, 900), 0.1, least=12)[:200], site.wide(3e3, 5e4))


def _winrm(site: Site, starts: np.ndarray, size: float) -> np.ndarray:
    rows = wire.flows(site, starts, site.client(1), site.server(1), 5985)
    requests = site.count(2, 40)
    wire.tcp(
        site, rows, site.around(size, 0.5, len(rows)), size * site.wide(0.2, 2), site.wide(0.1, 100), requests
    )
    say.named(site, rows, site.pick((NameKind.NOT_PUBLIC, NameKind.ADDRESS)))
    agent = site.pick((say.SYSTEM, say.SYSTEM, say.SCRIPT))
    return say.http(
        site, rows, agent, "", say.BINARY, http_winrm=1, http_requests=requests, turns=2 * requests
    )


def _visit(
    site: Site, source: np.ndarray, server: np.ndarray, steps: tuple[Connection, ...], logon: dict[str, Any]
) -> list[np.ndarray]:
    """A connection for each step. Its first finding always shows, and each other one often."""
    start, kind, parts = site.arrivals(1), site.pick((NameKind.NO_NAME, NameKind.NOT_PUBLIC)), []
    for number, (protocol, signs) in enumerate(steps):
        maps = protocol == "RPC" and number + 1 < len(steps) and steps[number + 1][0] == "RPC"
        port = {"SMB": site.pick((445,) * 9 + (139,)), "directory": site.pick((88, 389))}.get(protocol)
        rows = wire.flows(site, start, source, server, port or (135 if maps else site.count(49152, 50500)))
        size = site.wide(200, 3000) if maps else site.wide(1500, 6e4)
        copied = site.wide(1e4, 2e6) * ("smb_program_written" in signs)
        turns = site.count(2, 5) if maps else site.count(5, 150)
        wire.tcp(site, rows, size + copied, size * site.wide(0.3, 5), site.wide(0.01, 200), turns)
        shown = [name for at, name in enumerate(signs.split()) if not at or site.chance(0.75)]
        say.windows(site, say.named(site, rows, kind), protocol, *shown, **logon if site.chance(0.5) else {})
        parts.append(say.put(rows, download=say.PROGRAM if copied and site.chance(0.8) else None))
        start = start + site.wide(0.005, 2)
    return parts


def _by_content(rows: np.ndarray) -> np.ndarray:
    rows["by_content"] = True
    return rows


# Each one's class, and how often it is drawn.
ACTIVITIES = {remote_execution: (LATERAL, 7), remote_shell: (LATERAL, 0.7), weak_tickets: (LATERAL, 0.4)}
ORDINARY = {chores: 5, sign_ins: 1, replication: 0.5, forwarded_events: 0.4}
