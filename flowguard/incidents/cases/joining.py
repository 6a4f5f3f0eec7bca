"""Which incidents are one case."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from flowguard.classes import SUSPICIOUS
from flowguard.incidents.cases.indicators import own_domain
from flowguard.incidents.cases.roles import Role
from flowguard.incidents.cases.surroundings import HANDING_OVER, Site
from flowguard.incidents.hosts import DAY

ACTOR_GAP, VICTIM_GAP = 7 * DAY, DAY  # the longest silences that a shared host bridges
PROBES = ("scan", SUSPICIOUS)
BREAK_INS = ("exploit", "lateral", "web", "bruteforce")


class Mention(NamedTuple):
    """A host's part in an incident."""

    start: int
    end: int
    place: int  # the incident's, among the roles
    acts: bool  # or else it is acted on
    entry: int = 0  # of a victim: 1 if the incident may have let its attacker in, 2 if code was handed over
    mac: str | None = None


def join(roles: list[Role], site: Site) -> list[list[Role]]:
    """The roles of one timeline, earliest first, as cases."""
    mentions = defaultdict(list)
    for place, role in enumerate(roles):
        for host, mention in _mentions(place, role, site):
            mentions[host].append(mention)
    links: list[tuple[int, int]] = []
    for host, own in mentions.items():
        if len(own) > 1:
            own.sort(key=lambda mention: mention[:3])
            links += _chain([one for one in own if one.acts], ACTOR_GAP)
            links += _entries(own) if host in site.shared else _chain(own, VICTIM_GAP)
    cases = defaultdict(list)
    for role, case in zip(roles, _components(len(roles), links), strict=True):
        cases[case].append(role)
    return list(cases.values())


def _components(count: int, links: list[tuple[int, int]]) -> list[int]:
    """A number for each place, which linked places share. Importing SciPy for this would slow every scan."""
    parents = list(range(count))

    def root(place: int) -> int:
        while parents[place] != place:
            parents[place] = parents[parents[place]]
            place = parents[place]
        return place

    for first, second in links:
        parents[root(first)] = root(second)
    return list(map(root, range(count)))


def _mentions(place: int, role: Role, site: Site) -> Iterator[tuple[str, Mention]]:
    macs = {host.ip: host.mac for host in role.incident.hosts}
    for ip in role.actors:
        if ip not in role.relays:
            yield ip, Mention(role.start, role.end, place, True, mac=macs.get(ip))
    # The whole Internet probes any public address, so that ties nothing together.
    if role.kind not in PROBES or role.incident.direction in ("internal", "outbound"):
        for ip in role.victims:
            yield ip, Mention(role.start, role.end, place, False, role.kind in BREAK_INS, macs.get(ip))
    for one in role.flagged + role.unflagged:
        if one.deeds & HANDING_OVER and one.src_ip in role.actors and one.dst_ip in site.local:
            yield one.dst_ip, Mention(one.start, one.end, place, False, 2)
    domains = set(filter(None, (own_domain(one, site) for one in role.flagged))) if role.callers else set()
    # A resolver or proxy repeats the names of all its clients, so several of them tie nothing together.
    if len(domains) == 1 or site.shared.isdisjoint(role.callers):
        for domain in domains:
            yield domain, Mention(role.start, role.end, place, True)


def _chain(mentions: list[Mention], gap: int) -> Iterator[tuple[int, int]]:
    """Each is linked to the one before, unless that is long over or the address has changed hands."""
    last, end, mac = None, 0, None
    for one in mentions:
        if last is not None and one.start - end <= gap and (mac == one.mac or None in (mac, one.mac)):
            yield last, one.place
            end, mac = max(end, one.end), mac or one.mac
        else:
            end, mac = one.end, one.mac
        last = one.place


def _entries(mentions: list[Mention]) -> Iterator[tuple[int, int]]:
    """When a shared host first turns bad, that follows from one earlier incident at most: the likeliest."""
    first = next((one for one in mentions if one.acts), None)
    if first is None:
        return
    before = [one for one in mentions if one.entry and one.start <= first.start <= one.end + VICTIM_GAP]
    if before:
        yield max(before, key=lambda one: (one.entry, one.start)).place, first.place
