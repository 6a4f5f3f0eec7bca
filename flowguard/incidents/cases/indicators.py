"""What to block or search for, of a case. It must never be something that others use too."""

import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import unquote

from flowguard.classes import SUSPICIOUS
from flowguard.incidents.cases.case import Indicator
from flowguard.incidents.cases.roles import WEB_PORTS, Role, is_shared_service
from flowguard.incidents.cases.surroundings import Site, server_name
from flowguard.incidents.conversations import Conversation
from flowguard.incidents.deeds import Deed
from flowguard.incidents.hosts import Host
from flowguard.incidents.indicator_entries import DOMAIN
from flowguard.protocols.internet import NameKind

MAX_INDICATORS = 500  # of each kind, in one case
KINDS = ("address", "domain", "url", "ja3", "ja4")
OWNED = (NameKind.UNLISTED, NameKind.HOSTING, NameKind.DYNAMIC_DNS, NameKind.TUNNEL)
MAIL_PORT = 25
SPRAY = 32  # silent servers on one port. A host that tries more is searching, not calling home.
SHORTEST_NAME = 4  # of a host or user, to be looked for in a path


def find_indicators(roles: list[Role], hosts: list[Host], site: Site, ordinary: set[str]) -> list[Indicator]:
    """`ordinary` holds the fingerprints that unflagged flows have too."""
    found: dict[str, dict[str, None]] = {kind: {} for kind in KINDS}
    victims = _unplaced_victims(roles)
    for role in roles:
        # A flood's sources can be forged, and a verdict without a class is too little to block on.
        for kind, value in _of_role(role, site) if role.kind not in ("dos", SUSPICIOUS) else ():
            if value not in ordinary and value not in victims:
                found[kind][value] = None
    # A list gets passed on, and malware often puts what it knows of its victim in a path or a name.
    private = _private_words(hosts) if found["url"] or found["domain"] else []
    for kind in ("domain", "url"):
        values = list(found[kind])[:MAX_INDICATORS]
        found[kind] = {one: None for one in values if not _gives_away(one, kind, private)}
    return [Indicator(kind, value) for kind in KINDS for value in list(found[kind])[:MAX_INDICATORS]]


def own_domain(one: Conversation, site: Site) -> str | None:
    """The server's name, if that has one owner and is little known."""
    if not one.hostname or site.names[one.hostname] not in OWNED or one.port == MAIL_PORT:
        return None
    name = one.hostname.lower().rstrip(".")
    is_sites = name.endswith(".arpa") or (one.dst_ip in site.local and server_name(one))
    return name if re.fullmatch(DOMAIN, name) and not is_sites else None  # a Host header can hold anything


def _unplaced_victims(roles: list[Role]) -> set[str]:
    """Where the home network is not known, a victim looks like an outsider, and may go on to attack."""
    victims: set[str] = set()
    attackers: set[str] = set()
    for role in roles:
        attackers.update(role.attackers + role.controllers)
        if role.incident.direction == "external":
            victims.update(ip for ip in role.victims + role.callers if ip not in attackers)
    return victims


def _private_words(hosts: list[Host]) -> list[str]:
    words = []
    for host in hosts:
        words += [(host.name or "").split(".")[0], host.ip, *host.users]
        words += [(host.mac or "").replace(":", separator) for separator in (":", "-", "")]
    return [word.lower() for word in words if len(word) >= SHORTEST_NAME]


def _gives_away(value: str, kind: str, private: list[str]) -> bool:
    """A user called `admin` is not given away by the name `webadmin.example`."""
    if kind == "domain":
        return any(label in private for label in value.split(".")[:-2])
    path = unquote(value.split("/", 3)[3]).lower()
    return any(word in path for word in private) or _gives_away(value.split("/")[2], "domain", private)


def _is_strangers(ip: str, site: Site) -> bool:
    return not any(ip in ips for ips in (site.local, site.private, site.shared, site.popular))


def _of_role(role: Role, site: Site) -> Iterator[tuple[str, str]]:
    yield from (("address", ip) for ip in role.attackers if _is_strangers(ip, site))
    calls = [one for one in role.flagged if one.src_ip in role.callers or one.dst_ip in role.attackers]
    silent = Counter(one.service for one in calls if not one.talked)
    controllers = set(role.controllers)
    for one in calls:
        if not one.talked and silent[one.service] > SPRAY:
            continue
        domain = own_domain(one, site)
        is_hostile = one.dst_ip in controllers or one.dst_ip in role.attackers
        is_outside = is_hostile and _is_strangers(one.dst_ip, site) and not is_shared_service(one, site)
        by_address = one.hostname == one.dst_ip
        # A cloud's web addresses serve many names.
        if is_outside and (one.dst_ip not in site.in_cloud or by_address or one.port not in WEB_PORTS):
            yield "address", one.dst_ip
        if domain:
            yield "domain", domain
        if (
            one.app_protocol == "http"
            and (one.file or "/") != "/"
            and (domain or (is_outside and by_address))
        ):
            yield "url", _url(one, domain or one.dst_ip)
        if is_hostile:
            yield from (
                (kind, value) for kind, value in (("ja3", one.tls_ja3), ("ja4", one.tls_ja4)) if value
            )


def _url(one: Conversation, host: str) -> str:
    port = "" if one.port == 80 or one.deeds & Deed.PROXIED else f":{one.port}"
    return f"http://{f'[{host}]' if ':' in host else host}{port}/{(one.file or '').removeprefix('/')}"
