"""Ordinary openings, for flows made without one. An attack that behaviour reveals gets one too."""

from typing import Any

import numpy as np

from flowguard.addresses import PRIVATE_NETWORKS, within
from flowguard.features.openings import OPENING_FEATURES, PLACES
from flowguard.protocols.internet import NameKind
from flowguard.protocols.ip import SYN, TCP, UDP
from flowguard.protocols.name_shapes import NAME_PREFIX
from flowguard.scales import MISSING
from flowguard.simulation import openings as say
from flowguard.simulation import wire
from flowguard.simulation.rows import BENIGN, BOTNET, BRUTEFORCE, DOS, FLAGS, TUNNEL, put_rows, take
from flowguard.simulation.site import Site

QUESTION_OVERHEAD = 50  # about the bytes of a DNS question that are not its name
STYLES = 6  # the most kinds of opening on one port, in one activity
OWN_PORTS_IN_CLOUD = 0.96  # the share of makers with a port of their own whose servers are in a large cloud
_PORTS = {
    "HTTP": (80, 81, 3000, 3128, 5000, 8000, 8008, 8080, 8081, 8888, 9000, 9090, 9100, 9200),
    "TLS": (443, 465, 636, 853, 993, 995, 5223, 5228, 8443, 8883),
    "SSH": (22, 2222),
    "SMB": (139, 445),
    "RPC": (135,),
    "directory": (88, 389, 3268),
    "FTP": (21,),
    "SMTP": (25, 587),
    "mailbox": (110, 143),
    "remote desktop": (3389, 5900),
    "Telnet": (23,),
    say.OTHER_PROTOCOL: (123, 161, 500, 502, 1433, 1883, 1900, 3306, 3478, 5060, 5432, 6379),
}
_SPOKEN_ON = {port: protocol for protocol, ports in _PORTS.items() for port in ports}
_MACHINE_AGENTS = (
    say.SCRIPT,
    say.SCRIPT,
    say.SYSTEM,
    say.APPLICATION,
    say.APPLICATION,
    say.NO_AGENT,
    say.OTHER_AGENT,
)


def give_openings(site: Site, rows: np.ndarray) -> np.ndarray:
    is_dns = rows["dns_queries"] > 0
    ports = np.where(np.isin(rows["dst_port"], list(_SPOKEN_ON)), rows["dst_port"], 0)
    local = within(rows["dst_ip"], PRIVATE_NETWORKS)
    carries = say.payload(rows, "src") + say.payload(rows, "dst") > 0
    servers = (rows["dst_ip"][:, 1] % np.uint64(site.count(1, STYLES))).astype(int)
    kinds = (
        ((np.where(is_dns, 53, ports) * 256 + rows["protocol"]) * 2 + local) * 2 + carries
    ) * STYLES + servers
    wanted = say.is_silent(rows) & (rows["opening"][:, PLACES["in_cloud"]] == MISSING)
    for kind in np.unique(kinds[wanted]):
        chosen = np.flatnonzero(wanted & (kinds == kind))
        alike, first = take(rows, chosen), chosen[0]
        if is_dns[first]:
            _question(site, alike)
        else:
            _connection(site, alike, _SPOKEN_ON.get(ports[first]), bool(carries[first]))
        put_rows(rows, chosen, alike)
    return rows


def server_name(site: Site, rows: np.ndarray, web: bool) -> np.ndarray:
    if say.is_local(rows):
        nameless = NameKind.ADDRESS if web else NameKind.NO_NAME
        return say.named(site, rows, site.pick((nameless, nameless, NameKind.NOT_PUBLIC)))
    kinds = (NameKind.POPULAR,) * 11 + (NameKind.UNLISTED,) * 5 + (NameKind.HOSTING, NameKind.SHARING)
    kind = site.pick(kinds)
    if rows["label"][0] not in (BENIGN, DOS):  # a flood's victim may have any kind of name
        kind = site.pick(
            (NameKind.UNLISTED,) * 4 + (NameKind.HOSTING, NameKind.DYNAMIC_DNS, NameKind.POPULAR)
        )
    if site.chance(0.4 if rows["label"][0] != BENIGN else 0.03):
        kind = NameKind.ADDRESS if web else NameKind.NO_NAME
    return say.named(site, rows, kind, 0.6 if rows["label"][0] == BENIGN else 0.3, rows["label"][0] == BOTNET)


def _question(site: Site, rows: np.ndarray) -> None:
    label = rows["label"][0]
    kind = site.pick(
        (NameKind.POPULAR, NameKind.POPULAR, NameKind.UNLISTED) * 3 + (NameKind.NOT_PUBLIC, NameKind.HOSTING)
    )
    if label != BENIGN:
        kind = site.pick((NameKind.UNLISTED,) * 8 + (NameKind.NOT_PUBLIC,) * 2 + (NameKind.POPULAR,))
    data = site.chance(0.6 if label == TUNNEL else 0.004 if kind == NameKind.UNLISTED else 0.02)
    question(site, rows, kind, dns_data=data, dns_raw=data and label == TUNNEL and site.chance(0.3))


def question(site: Site, rows: np.ndarray, kind: NameKind, **values: Any) -> np.ndarray:
    """The opening of DNS flows that ask for names of this kind."""
    is_ordinary = rows["label"][0] == BENIGN
    # Many domains' own name servers are in a cloud, and few of the resolvers that hosts are given.
    is_recursive = len(np.unique(rows["dst_ip"][:, 1])) > 3
    cloud = 0.4 if is_recursive else 0.04 if is_ordinary else 0.15
    say.named(site, rows, kind, cloud, throwaway=site.chance(0.1 if is_ordinary else 0.6))
    size = np.char.str_len(rows["hostname"])
    whole = np.fmax(rows["src_bytes"] / np.fmax(rows["src_packets"], 1) - QUESTION_OVERHEAD, NAME_PREFIX)
    usual = {
        "speaks": "DNS",
        "sent_in_clear": 0,
        "dns_data": 0,
        "dns_raw": 0,
        "dns_listed": site.chance(0.02),
    }
    usual |= {"unnamed": site.pick((1, 1, None)), "question_size": np.where(size < NAME_PREFIX, size, whole)}
    return say.put(rows, **usual | values)


def _connection(site: Site, rows: np.ndarray, protocol: str | None, carries: bool) -> None:
    is_tcp = rows["protocol"][0] == TCP
    if protocol is None and is_tcp and site.chance(0.5):
        protocol = site.pick(("HTTP", "TLS", say.OTHER_PROTOCOL))
    if not is_tcp and protocol != "directory":
        is_known = rows["protocol"][0] == UDP and site.chance(0.8 if protocol else 0.35)
        protocol = say.OTHER_PROTOCOL if is_known else None
    # Peers, and the targets of a sweep, are not looked up.
    is_service = len(np.unique(rows["dst_ip"][:, 1])) < 8
    is_makers = is_service and is_tcp and rows["label"][0] == BENIGN
    if protocol in ("HTTP", "TLS") or (is_service and site.chance(0.9 if is_makers else 0.6)):
        server_name(site, rows, protocol == "HTTP" and carries)
    else:
        say.named(site, rows, NameKind.NO_NAME, 0.7 if is_makers else 0.2)
    if is_makers and protocol is None and not say.is_local(rows):
        say.put(rows, in_cloud=site.chance(OWN_PORTS_IN_CLOUD))
    if not carries:
        return
    if protocol is None:
        say.unknown(site, rows)
    elif site.chance(0.06):  # its start was missed
        say.put(say.unknown(site, rows), unnamed=None)
        for flags in FLAGS:
            rows[flags] = rows[flags].astype(int) & ~SYN if is_tcp else rows[flags]
    elif protocol == "HTTP":
        _request(site, rows)
    elif protocol == "TLS":
        kinds = (
            ("self-made", "private", "") if say.is_local(rows) else ("public",) * 8 + ("",) * 8 + ("private",)
        )
        say.tls(site, rows, site.chance(0.5), site.pick(kinds))
    elif protocol in ("SMB", "RPC", "directory"):
        say.windows(site, rows, protocol, *["smb_file_share"] * (protocol == "SMB" and site.chance(0.6)))
    elif protocol == "SSH":
        scanner, library, person = OPENING_FEATURES["ssh_client"].levels
        guesses = rows["label"][0] == BRUTEFORCE
        client = site.pick(
            (library,) * 5 + (person, scanner, None) if guesses else (person,) * 4 + (library, None)
        )
        wire.with_key_exchange(site, rows)
        say.speaks(site, rows, protocol, ssh_client=client)
    else:
        say.speaks(site, rows, protocol)


def _request(site: Site, rows: np.ndarray) -> None:
    uploads = np.median(say.payload(rows, "src")) > 400 and site.chance(0.4)
    agent = site.pick((say.BROWSER,) * 4 + (say.OLD_BROWSER,) if site.chance(0.5) else _MACHINE_AGENTS)
    is_implant = rows["label"][0] == BOTNET
    if is_implant:
        agent = site.pick((say.BROWSER, say.BROWSER, say.OLD_BROWSER, say.OLD_BROWSER, agent))
    say.http(
        site,
        rows,
        agent,
        site.pick(("http_root", "http_server_page", "http_static", "http_static", "", "", "")),
        site.pick((say.TEXT, say.TEXT, say.TEXT, say.BINARY)) if uploads else None,
        download=site.pick((say.PAGE,) * 4 + (say.PICTURE, say.PICTURE, None, None, say.DATA)),
        pretends=site.chance(0.85 if is_implant else 0.05),
        http_again=site.chance(0.1),
        http_proxied=say.is_local(rows) and rows["dst_port"][0] in (3128, 8080) and site.chance(0.6),
        http_encoded_path=site.chance(0.06),
        http_encoded_query=site.chance(0.06),
    )
