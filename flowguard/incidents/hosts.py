"""Who each local host in an incident was at the time: its name, hardware address and users."""

import ipaddress
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.addresses import Network
from flowguard.classes import BENIGN, attack_class
from flowguard.flows import MICROSECONDS, SIDES, numbers
from flowguard.incidents.first_flows import FirstFlows
from flowguard.incidents.keys import first_rows, group, host_keys, ranks
from flowguard.incidents.profiles import LISTED, Profile
from flowguard.runtime.hashing import text_keys
from flowguard.runtime.spill import Spool

MINUTE, HOUR, DAY = (seconds * MICROSECONDS for seconds in (60, 3600, 86_400))
DHCP_CLIENT_PORT = 68
NETBIOS_LENGTH = 15  # where it cuts a name, in capitals

# Kinds of sighting. The first three tell machines apart, best first. An alias is what others call a server.
MAC, NAME, COMPUTER, USER, ALIAS = range(5)
# How far from an incident each kind counts. Every flow repeats the first two, but logins can be days apart.
REACH = {MAC: DAY, NAME: DAY, COMPUTER: 7 * DAY, USER: 7 * DAY, ALIAS: DAY}


@dataclass(frozen=True)
class Host:
    ip: str
    mac: str | None
    name: str | None
    users: list[str]


class Sighting(NamedTuple):
    time: int
    value: str


class Sought(NamedTuple):
    """An address, and the period for which its holder is wanted."""

    timeline: int
    ip: str
    start: int
    end: int


_time = attrgetter("time")


class HostLog:
    """What flows, benign ones too, say of local addresses. It goes to disk if it grows."""

    def __init__(self) -> None:
        self._sightings = Spool()

    def add(
        self, flows: pa.Table, verdicts: pa.ChunkedArray, timeline: int, home: Sequence[Network]
    ) -> list[pa.Table]:
        """Whole hours of a flow table, with their verdicts after the allow-list. Gives what was kept."""
        kept = []
        for side, kind, stated in _statements(flows, verdicts, home):
            if stated.null_count == len(stated):
                continue
            seen = pa.table({"ip": flows[f"{side}_ip"], "time": numbers(flows, "start", 0), "value": stated})
            seen = _news(seen.drop_null(), home)
            for name, constant in {"kind": kind, "timeline": timeline}.items():
                seen = seen.append_column(name, pa.repeat(constant, len(seen)))
            self.restore(seen)
            kept.append(seen)
        return kept

    def restore(self, sightings: pa.Table) -> None:
        self._sightings.append(sightings)

    def hosts(
        self,
        profiles: list[Profile],
        first_flows: FirstFlows,
        timelines: list[int],
        homes: dict[int, Sequence[Network]],
    ) -> list[list[Host]]:
        """For each incident, the local ones among its listed sources, then targets."""
        local = [
            [ip for ip in one.sources.top | one.targets.top if is_local(ip, homes[timeline])]
            for one, timeline in zip(profiles, timelines, strict=True)
        ]
        histories = self._histories({ip for own in local for ip in own})
        joined = _joining_times(first_flows, {ip for _, ip in histories})

        def host(at: int, ip: str) -> Host:
            start = joined.get((at, ip), profiles[at].start or 0)
            return histories.get((timelines[at], ip), _History()).holder(ip, start, profiles[at].end or 0)

        return [[host(at, ip) for ip in own] for at, own in enumerate(local)]

    def identify(self, sought: list[Sought]) -> list[Host]:
        histories = self._histories({one.ip for one in sought}) if sought else {}
        return [histories.get(one[:2], _History()).holder(*one[1:]) for one in sought]

    def holders(self, sought: Sought) -> list[tuple[int, Host]]:
        """Each machine that had the address during the period, and from when."""
        history = self._histories({sought.ip}).get(sought[:2], _History())
        starts = [sought.start, *(time for time in history.handovers if sought.start < time <= sought.end)]
        return [(start, history.holder(sought.ip, start, sought.end)) for start in starts]

    def _histories(self, ips: set[str]) -> dict[tuple[int, str], "_History"]:
        histories: dict[tuple[int, str], _History] = defaultdict(_History)
        for seen in self._sightings:
            seen = _of_hosts(seen, ips)
            for one in seen.to_pylist():
                histories[one["timeline"], one["ip"]].seen[one["kind"]].append(
                    Sighting(one["time"], one["value"])
                )
        for history in histories.values():
            for sightings in history.seen.values():
                sightings.sort()
        return histories


class _History:
    """One address's sightings by kind, in order of time."""

    def __init__(self) -> None:
        self.seen: dict[int, list[Sighting]] = defaultdict(list)

    @cached_property
    def handovers(self) -> list[int]:
        """When another machine took the address."""
        telling = self.seen[MAC] or self.seen[NAME] or self.seen[COMPUTER]
        machines = [(time, value.upper() if self.seen[MAC] else _short(value)) for time, value in telling]
        return [time for (_, before), (time, after) in pairwise(machines) if before != after]

    def holder(self, ip: str, start: int, end: int) -> Host:
        """The machine that had the address at `start`, from what it showed around the period."""
        if not self.seen:
            return Host(ip, None, None, [])
        turn = bisect_right(self.handovers, start)
        taken, given_up = self.handovers[:turn][-1:], self.handovers[turn : turn + 1]
        mac, name, computer, logins, alias = (
            self._between(kind, max([start - reach, *taken]), min([end + reach, *given_up]))
            for kind, reach in REACH.items()
        )
        recent = [login.value for login in reversed(logins) if start - DAY <= login.time <= end]
        last = _as_of(logins, start)
        users = recent or ([last] if last else [])
        return Host(ip, _as_of(mac, start), _as_of(name or computer or alias, start), _different(users))

    def _between(self, kind: int, since: int, until: int) -> list[Sighting]:
        own = self.seen[kind]
        return own[bisect_left(own, since, key=_time) : bisect_left(own, until, key=_time)]


def is_local(ip: str, home: Sequence[Network]) -> bool:
    address = ipaddress.ip_address(ip)
    return any(address in network for network in home)


def each_once(hosts: Iterable[Host]) -> list[Host]:
    return list(machines(hosts).values())


def machines(hosts: Iterable[Host]) -> dict[int, Host]:
    """Each machine with all that its entries tell of it, by the place of the first of them."""
    merged: dict[int, Host] = {}
    places: dict[str, list[int]] = defaultdict(list)  # by address
    for place, host in enumerate(hosts):
        first = next((at for at in places[host.ip] if _may_be_one(merged[at], host)), None)
        if first is None:
            places[host.ip].append(place)
            merged[place] = host
        elif (known := merged[first]) != host:
            users = _different(known.users + host.users)
            merged[first] = Host(host.ip, known.mac or host.mac, known.name or host.name, users)
    return merged


def _may_be_one(one: Host, other: Host) -> bool:
    """Far from any sighting, an entry lacks what another has."""
    if one.mac and other.mac and one.mac.upper() != other.mac.upper():
        return False
    return not (one.name and other.name) or _short(one.name) == _short(other.name)


def _short(name: str) -> str:
    """The same however a protocol spells a machine's name."""
    return name.partition(".")[0][:NETBIOS_LENGTH].upper()


def _as_of(sightings: list[Sighting], time: int) -> str | None:
    """The latest by then, or else the first after."""
    return sightings[max(bisect_right(sightings, time, key=_time) - 1, 0)].value if sightings else None


def _different(users: list[str]) -> list[str]:
    """Windows takes an account's name in any case."""
    spellings: dict[str, str] = {}
    for user in users:
        spellings.setdefault(user.lower(), user)
    return list(spellings.values())[:LISTED]


def _statements(
    flows: pa.Table, verdicts: pa.ChunkedArray, home: Sequence[Network]
) -> Iterator[tuple[str, int, pa.ChunkedArray]]:
    """Columns that say something of one side's address."""
    for side in SIDES:
        yield side, MAC, flows[f"{side}_mac"]
        yield side, NAME, flows[f"{side}_name"]
    if (serves_files := pc.equal(flows["app_protocol"], "smb")).null_count < len(flows):
        # With fewer labels, the name is the domain's, which every domain controller answers to.
        names = pc.if_else(serves_files, flows["hostname"], None)
        yield "dst", ALIAS, pc.if_else(pc.greater(pc.count_substring(names, "."), 1), names, None)
    if flows["user"].null_count == flows["computer"].null_count == len(flows):
        return
    # A tool that guesses passwords makes up both names. Malware logs in to its owner's servers as its owner.
    guessing = [name for name in verdicts.unique().to_pylist() if attack_class(name).name == "bruteforce"]
    is_guess = np.asarray(pc.is_in(verdicts, pa.array(guessing, pa.string())))
    stays_home = addresses.within(addresses.halves(flows["dst_ip"]), home)
    is_own = np.asarray(pc.equal(verdicts, BENIGN)) | (stays_home & ~is_guess)
    accepted = is_own & np.asarray(flows["login_accepted"].fill_null(False))
    asks_for_lease = numbers(flows, "src_port", 0) == DHCP_CLIENT_PORT  # a relay speaks for others
    yield "src", COMPUTER, pc.if_else(accepted | asks_for_lease, flows["computer"], None)
    yield "src", USER, pc.if_else(accepted, flows["user"], None)


def _news(seen: pa.Table, home: Sequence[Network]) -> pa.Table:
    """Of each local address: its first sighting in each hour, and a bounded number of changes after it."""
    words, time = addresses.halves(seen["ip"]), seen["time"].to_numpy()
    host, value = host_keys(words), text_keys(seen["value"])
    rows = first_rows(group(host, value, time // MINUTE))  # leaves few enough to sort
    rows = rows[addresses.within(words[rows], home)]
    rows = rows[np.lexsort((time[rows], host[rows]))]
    host_hour = group(host[rows], time[rows] // HOUR)
    is_news = np.diff(group(host_hour, value[rows]), prepend=-1) != 0
    return seen.take(rows[is_news][ranks(host_hour[is_news]) < LISTED])


def _of_hosts(table: pa.Table, ips: set[str]) -> pa.Table:
    """The rows with one of these addresses in `ip`, which becomes text."""
    table = table.filter(pc.is_in(table["ip"], addresses.from_text(pa.array(ips, pa.string()))))
    return table.drop_columns("ip").append_column("ip", addresses.to_text(table["ip"]))


def _joining_times(first_flows: FirstFlows, ips: set[str]) -> dict[tuple[int, str], int]:
    """By incident and address: when its first flow with that host began, if that flow was kept."""
    if not ips:
        return {}
    known = {"incident": first_flows.incident, "time": numbers(first_flows.flows, "start", 0)}
    ends = pa.concat_tables(pa.table(known | {"ip": first_flows.flows[f"{side}_ip"]}) for side in SIDES)
    firsts = _of_hosts(ends, ips).group_by(["incident", "ip"]).aggregate([("time", "min")])
    return {(one["incident"], one["ip"]): one["time_min"] for one in firsts.to_pylist()}
