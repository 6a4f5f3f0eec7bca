"""A case's hosts and conversations, gathered from its incidents, before any of it is put into words."""

from flowguard.incidents.cases.roles import INFECTIONS, Role, is_shared_service
from flowguard.incidents.cases.surroundings import HANDING_OVER, Site
from flowguard.incidents.conversations import Conversation
from flowguard.incidents.deeds import Deed
from flowguard.incidents.hosts import HOUR, MINUTE
from flowguard.protocols.ip import TCP

CHATTER_PORTS = (53, 67, 68, 113, 123, 137, 138, 1900, 5353, 5355)  # what any two neighbours say


class Plot:
    def __init__(self, roles: list[Role], site: Site) -> None:
        self.roles, self.site = roles, site
        self.start = roles[0].start
        self.attackers = {ip for role in roles for ip in role.attackers}
        self.callers = {ip for role in roles for ip in role.callers}
        self.controllers = {ip for role in roles for ip in role.controllers}
        self.actors = self.attackers | self.callers | self.controllers
        # By attacker and victim: the incidents between them, earliest first.
        self.attacks: dict[tuple[str, str], list[Role]] = {}
        for role in roles:
            for attacker in role.attackers:
                for victim in role.victims:
                    self.attacks.setdefault((attacker, victim), []).append(role)
        self.unflagged = self._related(list(dict.fromkeys(one for role in roles for one in role.unflagged)))
        flagged = [one for role in roles for one in role.flagged]
        self.conversations = sorted(flagged + self.unflagged, key=lambda one: one.start)

    def is_hostile_server(self, one: Conversation) -> bool:
        return one.dst_ip in self.actors and not is_shared_service(one, self.site)

    def is_inside(self, ip: str) -> bool:
        """Without a home network, a caller is taken to be ours."""
        return ip in self.site.local or ip in self.callers

    def calling_since(self) -> dict[str, int]:
        """The hosts whose flagged flows call home or tunnel, each with its first contact."""
        since: dict[str, int] = {}
        for role in self.roles:
            if role.kind not in INFECTIONS:
                continue
            for ip in role.callers:
                if ip not in role.relays:
                    starts = (one.start for one in role.flagged if one.src_ip == ip)
                    since.setdefault(ip, next(starts, role.start))
        for one in self.unflagged:
            if one.dst_ip in self.controllers and one.start < since.get(one.src_ip, 0) - MINUTE:
                since[one.src_ip] = one.start
        return since

    def _related(self, unflagged: list[Conversation]) -> list[Conversation]:
        if not unflagged:
            return []
        drawing = [one for one in unflagged if self._draws_in(one)]
        members = self.actors | {ip for role in self.roles for ip in role.victims}
        members.update(ip for one in drawing for ip in (one.src_ip, one.dst_ip))
        among = [one for one in unflagged if {one.src_ip, one.dst_ip} <= members and self._is_new(one)]
        fetching = [one for one in unflagged if self._may_be_the_payload(one)]
        return list(dict.fromkeys(drawing + among + fetching))

    def _draws_in(self, one: Conversation) -> bool:
        """Whether an actor gives another host code, or has a shell on it."""
        if one.start < self.start:
            return False
        if one.src_ip in self.actors and one.dst_ip in self.site.local:
            by_attacker = one.src_ip in self.attackers and one.deeds & (Deed.PUSH | Deed.SERVER_SHELL)
            if by_attacker or one.deeds & HANDING_OVER:
                return True
        return bool(one.deeds & (Deed.DOWNLOAD | Deed.CLIENT_SHELL)) and self.is_hostile_server(one)

    def _is_new(self, one: Conversation) -> bool:
        """Whether a conversation between two of its hosts is more than their routine."""
        is_guessing = one.deeds & (Deed.LOGIN | Deed.REFUSED_LOGIN) and any(
            role.kind == "bruteforce" and role.start <= one.start <= role.end + HOUR
            for role in self.attacks.get((one.src_ip, one.dst_ip), ())
        )
        if is_guessing:
            return True
        if one.dst_ip in self.site.shared and (one.src_ip in self.site.local or one.start < self.start):
            return False
        if not one.talked or (one.port in CHATTER_PORTS and not one.deeds):
            return False
        if one.dst_ip in self.controllers and one.dst_ip not in self.site.local:
            return not self.site.is_popular(one.hostname)
        return one.start >= self.start and (one.service >> 16 == TCP or one.flows > 1 or bool(one.sent))

    def _may_be_the_payload(self, one: Conversation) -> bool:
        """A program that a caller fetched from a little-known server. It is told, but proves nothing."""
        from_outside = one.dst_ip not in self.site.local and not self.site.is_popular(one.hostname)
        return bool(one.deeds & Deed.DOWNLOAD) and one.src_ip in self.callers and from_outside
