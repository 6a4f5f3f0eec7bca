"""What to block or search for, of a case. It must never be something that others use too."""

from collections import Counter
from collections.abc import Iterator

from flowguard.classes import SUSPICIOUS
from flowguard.incidents.cases.case import Indicator
from flowguard.incidents.cases.roles import Role, is_shared_service
from flowguard.incidents.cases.surroundings import Site
from flowguard.incidents.conversations import Conversation
from flowguard.incidents.deeds import Deed
from flowguard.incidents.hosts import Host
from flowguard.protocols.internet import NameKind

MAX_INDICATORS = 500  # of each kind, in one case
KINDS = ("address", "domain", "url", "ja3", "ja4")
OWNED = (NameKind.UNLISTED, NameKind.HOSTING, NameKind.DYNAMIC_DNS, NameKind.TUNNEL)
WEB_PORTS, MAIL_PORT = (80, 443), 25
SPRAY = 32  # silent servers on one port. A host that tries more is searching, not calling home.
SHORTEST_NAME = 4  # of a host or user, to be looked for in a path


def find_indicators(roles: list[Role], hosts: list[Host], site: Site, ordinary: set[str]) -> list[Indicator]:
    """`ordinary` holds the fingerprints that unflagged flows have too."""
    found: dict[str, dict[str, None]] = {kind: {} for kind in KINDS}
    for role in roles:
        # A flood's sources can be forged, and a verdict without a class is too little to block on.
        for kind, value in _of_role(role, site) if role.kind not in ("dos", SUSPICIOUS) else ():
            if value not in ordinary:
                found[kind][value] = None
    # A list gets passed on, and malware often puts its victim's name in the path.
    names = [name.lower() for host in hosts for name in ((host.name or "").split(".")[0], *host.users)]
    private = [name for name in names if len(name) >= SHORTEST_NAME]
    urls = list(found["url"])[:MAX_INDICATORS]
    found["url"] = {url: None for url in urls if not any(name in url.lower() for name in private)}
    return [Indicator(kind, value) for kind in KINDS for value in list(found[kind])[:MAX_INDICATORS]]


def own_domain(one: Conversation, site: Site) -> str | None:
    """The server's name, if that has one owner and is little known."""
    is_own = one.hostname and site.names[one.hostname] in OWNED and one.port != MAIL_PORT
    # A local server's name is the site's own, but a resolver or a proxy is asked for another's.
    is_sites = one.dst_ip in site.local and one.port != 53 and not one.deeds & Deed.PROXIED
    return one.hostname.lower().rstrip(".") if one.hostname and is_own and not is_sites else None


def _of_role(role: Role, site: Site) -> Iterator[tuple[str, str]]:
    yield from (("address", ip) for ip in role.attackers if ip not in site.local and ip not in site.shared)
    calls = [one for one in role.flagged if one.src_ip in role.callers or one.dst_ip in role.attackers]
    silent = Counter(one.service for one in calls if not one.talked)
    controllers = set(role.controllers)
    for one in calls:
        if not one.talked and silent[one.service] > SPRAY:
            continue
        domain = own_domain(one, site)
        is_hostile = one.dst_ip in controllers or one.dst_ip in role.attackers
        is_outside = is_hostile and one.dst_ip not in site.local and not is_shared_service(one, site)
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
