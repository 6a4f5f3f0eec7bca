"""Who plays which part in each incident. A client is not always the attacker: a victim can call back."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain

from flowguard.classes import INDICATOR, attack_class
from flowguard.incidents.cases.surroundings import HANDING_OVER, Site
from flowguard.incidents.conversations import Conversation
from flowguard.incidents.deeds import Deed
from flowguard.incidents.hosts import DAY, HOUR
from flowguard.incidents.incidents import Incident
from flowguard.incidents.profiles import Tally

FEW = 4  # hosts. An incident with more is a sweep or a crowd, and is about none of them.
INFECTIONS = ("botnet", "tunnel")
RELAY_PORTS = (25, 53, 123)  # whoever answers there is seldom whom malware means to reach
WEB_PORTS = (80, 443)
WINDOWS_PORTS = (88, 135, 137, 138, 139, 389, 445, 3268)


@dataclass(eq=False)
class Role:
    incident: Incident
    kind: str  # its class in the table
    start: int
    end: int
    flagged: list[Conversation]
    attackers: list[str] = field(default_factory=list)
    victims: list[str] = field(default_factory=list)
    callers: list[str] = field(default_factory=list)  # hosts that call out, as infected ones do
    controllers: list[str] = field(default_factory=list)  # whom they call, shared services aside
    relays: list[str] = field(default_factory=list)  # callers that only pass on what their clients ask for
    turned: bool = False  # its flows run from the victim to the attacker
    unflagged: list[Conversation] = field(default_factory=list)  # of its actors, from about its start

    @property
    def actors(self) -> list[str]:
        return self.attackers + self.callers + self.controllers

    @property
    def clients(self) -> list[str]:
        """Whose doing it is. An incident can hold flows that run the other way, too."""
        return self.callers or (self.victims if self.turned else self.attackers)


def assign_roles(incidents: list[Incident], conversations: list[Conversation], site: Site) -> list[Role]:
    """Of one timeline's incidents, earliest first."""
    flagged = defaultdict(list)
    for one in conversations:
        flagged[one.incident].append(one)
    roles = [
        Role(
            one,
            attack_class(one.verdict).name,
            one.profile.start or 0,
            one.profile.end or 0,
            flagged[one.number],
        )
        for one in sorted(incidents, key=lambda one: (one.profile.start or 0, one.id))
    ]
    fetched = {(one.src_ip, one.dst_ip) for one in conversations if one.deeds & Deed.DOWNLOAD}
    attacked: dict[str, set[str]] = {}  # by attacker
    for role in roles:
        if role.kind in (*INFECTIONS, INDICATOR) and _calls_out(role, site):
            _cast_call(role, site)
        else:
            _cast_attack(role, attacked, fetched, site)
    _share_out(roles, flagged[-1], site)
    return roles


def is_shared_service(one: Conversation, site: Site) -> bool:
    """Whether its server is there for everyone, and so says nothing of who is behind an intrusion."""
    return (
        one.dst_ip in site.shared
        or one.port in RELAY_PORTS
        or bool(one.deeds & Deed.PROXIED)
        or (one.dst_ip in site.local and one.dst_ip.endswith(".255") and not one.talked)  # a broadcast
        # A local server that answers to a popular name is an impostor.
        or (one.port in WINDOWS_PORTS if one.dst_ip in site.local else site.is_popular(one.hostname))
    )


def _calls_out(role: Role, site: Site) -> bool:
    """A server's late packets can make flows of their own, so who opens the connections decides."""
    talks = [one.deeds & (Deed.SERVER_SHELL | Deed.CLIENT_SHELL) for one in role.flagged if one.talked]
    if 2 * talks.count(Deed.SERVER_SHELL) > len(talks):  # a client that is given shells is an attacker
        return False
    if role.incident.direction != "inbound":
        return True
    outward = sum(one.opened for one in role.flagged if one.src_ip in site.local)
    return 2 * outward > sum(one.opened for one in role.flagged)


def _cast_call(role: Role, site: Site) -> None:
    profile = role.incident.profile
    openers = (one for one in role.flagged if one.opened)
    first_client = next((one.src_ip for one in chain(openers, role.flagged)), profile.sources.first)
    # A controller may connect in as well, and that does not make it a caller.
    role.callers = [
        ip
        for ip in profile.sources.top
        if (ip not in profile.targets.top or ip == first_client)
        and (ip in site.local or role.incident.direction == "external")
    ] or list(profile.sources.top)[:1]
    calls = [one for one in role.flagged if one.src_ip in role.callers]
    shared = {one.dst_ip for one in calls if is_shared_service(one, site)}
    inside = role.incident.direction == "internal"
    servers = (one.dst_ip for one in calls if inside or one.dst_ip not in site.local)
    role.controllers = [ip for ip in dict.fromkeys(servers) if ip not in shared]
    for ip in filter(site.shared.__contains__, role.callers):
        relayed = (53, *WEB_PORTS) if ip in site.proxies else (53,)
        if all(one.port in relayed for one in calls if one.src_ip == ip):
            role.relays.append(ip)


def _cast_attack(
    role: Role, attacked: dict[str, set[str]], fetched: set[tuple[str, str]], site: Site
) -> None:
    profile = role.incident.profile
    sources, targets = _few(profile.sources), _few(profile.targets)
    if both := set(profile.sources.top) & set(profile.targets.top):
        first = _aggressor(role)
        sources = [ip for ip in sources if ip not in both or ip == first]
        targets = [ip for ip in targets if ip != first]
    if len(sources) == len(targets) == 1 and role.kind not in ("scan", "dos"):
        client, server = sources[0], targets[0]
        answers = server in attacked and (client in attacked[server] or (client, server) in fetched)
        offers_shell = any(one.deeds & Deed.CLIENT_SHELL and one.src_ip == client for one in role.flagged)
        is_known = server in attacked.get(client, ())
        role.turned = (offers_shell or (answers and server not in site.shared)) and not is_known
    role.attackers, role.victims = (targets, sources) if role.turned else (sources, targets)
    for attacker in role.attackers:
        attacked.setdefault(attacker, set()).update(role.victims)


def _aggressor(role: Role) -> str:
    """Of hosts whose flows run both ways: the one that hands over code, or else began, or else is busier."""
    handing = (one for one in role.flagged if one.deeds & (HANDING_OVER | Deed.SQL | Deed.INJECTION))
    # A connection whose beginning is missing may be the wrong way round.
    beginning = (one for one in role.flagged[:1] if one.start == role.start and one.opened)
    return next((one.src_ip for one in chain(handing, beginning)), role.incident.profile.sources.first)


def _few(hosts: Tally) -> list[str]:
    """All of a few hosts; of many, the one that has most of the flows, if there is one."""
    if hosts.distinct <= FEW:
        return list(hosts.top)
    most, *others = hosts.top.values()
    unlisted = (hosts.distinct - len(hosts.top)) * others[-1]
    return [hosts.first] if most > sum(others) + unlisted else []


def _share_out(roles: list[Role], unflagged: list[Conversation], site: Site) -> None:
    """Each conversation goes to the incident in which one of its ends last acted, or was about to."""
    acting = defaultdict(list)
    for role in roles:
        for ip in role.actors:
            acting[ip].append(role)
    for one in unflagged:
        for ip in (one.src_ip, one.dst_ip):
            if own := acting.get(ip):
                role = own[max(bisect_right(own, one.start, key=lambda role: role.start) - 1, 0)]
                # Any earlier dealings with an outside actor count. A local one had a life before.
                is_near = role.start - HOUR <= one.start or ip not in site.local
                if is_near and one.start <= role.end + DAY:
                    role.unflagged.append(one)
