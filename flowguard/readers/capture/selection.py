"""An incident's packets, from one value both as a Wireshark filter and as a test of decoded packets."""

import ipaddress
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowguard.addresses import IPV4_MAPPED, Network, within
from flowguard.protocols.ip import ICMP, ICMP_REPLIES, ICMPV6, SCTP, TCP, UDP
from flowguard.readers.capture.packets import NANOSECONDS, USED, WHOLE

Ranges = tuple[tuple[int, int], ...]  # inclusive; none means any

PADDING = 1000  # microseconds around a selection: nfstream and most exports round times to this

_LAST_TIME = 2**63 - 1
_PROTOCOLS = {TCP: "tcp", UDP: "udp", SCTP: "sctp", ICMP: "icmp", ICMPV6: "icmpv6"}
_FIELDS = {4: "ip", 6: "ipv6"}
_ICMP_ERROR = "(icmp.type in {3..5, 11, 12} || icmpv6.type in {1..4})"
_FRAGMENTS = {
    4: ["ip.flags.mf == 1", "ip.frag_offset > 0"],
    6: ["ipv6.fraghdr.more == 1", "ipv6.fraghdr.offset > 0"],
}


@dataclass(frozen=True)
class Conversation:
    client: str
    server: str
    protocol: int
    client_ports: Ranges
    server_ports: Ranges
    start: int | None = None  # microseconds, inclusive
    end: int | None = None

    @cached_property
    def traffic(self) -> "Traffic":
        services = {self.protocol: self.server_ports}
        return Traffic(Hosts([self.client]), Hosts([self.server]), services, self.client_ports)

    def display_filter(self) -> str:
        return _all([*Span(self.start, self.end).filters(), _any(self.traffic.filters())])

    def matches(self, packets: np.ndarray) -> np.ndarray:
        return self.traffic.matches(packets) & Span(self.start, self.end).matches(packets)


@dataclass(frozen=True)
class Selection:
    """Packets to and from some services. Fragments show no ports, so all between the hosts are included."""

    start: int | None  # microseconds, inclusive
    end: int | None
    clients: tuple[str, ...]  # addresses or networks; none means any
    servers: tuple[str, ...]
    services: Mapping[int, Ranges]  # by protocol: server ports, or ICMP types; none means any
    only: tuple[Conversation, ...] = ()
    without: tuple[Conversation, ...] = ()

    @cached_property
    def span(self) -> "Span":
        return Span(self.start, self.end, PADDING)

    @cached_property
    def traffic(self) -> "Traffic":
        return Traffic(Hosts(self.clients), Hosts(self.servers), self.services)

    def display_filter(self) -> str:
        clients, servers = self.traffic.clients, self.traffic.servers
        versions = sorted(clients.versions & servers.versions)
        ways = self.traffic.filters()
        if self.only or self.without:
            excluded = (f"!({each.display_filter()})" for each in self.without)
            ways = [_all([_any(ways), _any(each.display_filter() for each in self.only), *excluded])]
        if self._needs_ports:
            is_fragment = _any(test for version in versions for test in _FRAGMENTS[version])
            ways.append(_all([clients.filter("addr"), servers.filter("addr"), is_fragment]))
        tests = [*self.span.filters(), _any(ways)]
        if self.services and not self.traffic.has_icmp:
            # Wireshark also finds addresses and ports in the packet that an ICMP error quotes.
            tests += ["!icmp" if version == 4 else "!icmpv6" for version in versions]
        return " && ".join(filter(None, tests)) or "ip || ipv6"

    def matches(self, packets: np.ndarray) -> np.ndarray:
        found = self.traffic.matches(packets)
        if self.only:
            found &= np.logical_or.reduce([each.matches(packets) for each in self.only])
        for each in self.without:
            found &= ~each.matches(packets)
        fragments = (packets["fragment"] != WHOLE) & self._needs_ports
        if self.services and not self.traffic.has_icmp:
            fragments &= (packets["protocol"] != ICMP) & (packets["protocol"] != ICMPV6)
        if fragments.any():
            for hosts in (self.traffic.clients, self.traffic.servers):
                fragments &= hosts.matches(packets, "src") | hosts.matches(packets, "dst")
        return (found | fragments) & self.span.matches(packets) & (packets["status"] == USED)

    @property
    def _needs_ports(self) -> bool:
        return bool(self.services or self.only)


class Span:
    """A stretch of time, from microseconds to the nanoseconds that they cover."""

    def __init__(self, start: int | None, end: int | None, padding: int = 0) -> None:
        self.first = 0 if start is None else min(max(1000 * (start - padding), 0), _LAST_TIME)
        self.last = _LAST_TIME if end is None else min(max(1000 * (end + padding + 1) - 1, 0), _LAST_TIME)

    def filters(self) -> list[str]:
        tests = [(">=", self.first)] * (self.first > 0) + [("<", self.last + 1)] * (self.last < _LAST_TIME)
        return [
            f"frame.time_epoch {test} {time // NANOSECONDS}.{time % NANOSECONDS // 1000:06}"
            for test, time in tests
        ]

    def matches(self, packets: np.ndarray) -> np.ndarray:
        return (packets["time"] >= self.first) & (packets["time"] <= self.last)


class Hosts:
    """Some addresses and networks; or, with none, any host."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.networks: list[Network] = [ipaddress.ip_network(text, strict=False) for text in texts]
        self.versions: set[int] = {network.version for network in self.networks} or set(_FIELDS)

    def filter(self, end: str) -> str:
        def listed(version: int) -> list[str]:
            networks = (network for network in self.networks if network.version == version)
            return [str(network if network.num_addresses > 1 else network[0]) for network in networks]

        return _any(_one_of(f"{field}.{end}", listed(version)) for version, field in _FIELDS.items())

    def matches(self, packets: np.ndarray, end: str) -> np.ndarray:
        if not self.networks:
            return np.ones(len(packets), bool)
        return within(np.column_stack([packets[f"{end}_high"], packets[f"{end}_low"]]), self.networks)

    def low_halves(self) -> list[int]:
        """The low 64 bits of each address; none if there is a range."""
        if any(network.num_addresses > 1 for network in self.networks):
            return []
        return [int(host[0]) % 2**64 | (IPV4_MAPPED if host.version == 4 else 0) for host in self.networks]


class Traffic:
    """Requests from clients to services on servers, and the replies."""

    _WAYS = (("src", "dst"), ("dst", "src"))  # the client's end and the server's

    def __init__(
        self, clients: Hosts, servers: Hosts, services: Mapping[int, Ranges], client_ports: Ranges = ()
    ) -> None:
        self.clients, self.servers, self._client_ports = clients, servers, client_ports
        self._services = {
            protocol: _listed(protocol, ranges) for protocol, ranges in sorted(services.items())
        }
        self.has_icmp = ICMP in services or ICMPV6 in services
        self._takes_icmp_errors = self.has_icmp or not services

    def filters(self) -> list[str]:
        """One test for each direction."""
        return [self._way_filter(client, server) for client, server in self._WAYS]

    def _way_filter(self, client: str, server: str) -> str:
        hosts = _all([self.clients.filter(client), self.servers.filter(server)])
        if hosts and self._takes_icmp_errors:
            # Wireshark also finds addresses in the packet that an error quotes. Its own come just before.
            own = _all([self.clients.filter(f"{client}#[-2]"), self.servers.filter(f"{server}#[-2]")])
            hosts = _all([hosts, _any([f"!{_ICMP_ERROR}", own])])
        services = (self._service_filter(protocol, client, server) for protocol in self._services)
        return _all([hosts, _any(services)])

    def _service_filter(self, protocol: int, client: str, server: str) -> str:
        name, ranges = _PROTOCOLS.get(protocol), self._services[protocol]
        if protocol in ICMP_REPLIES:
            return _in_ranges(f"{name}.type#1", ranges) or str(name)
        ports = [
            _in_ranges(f"{name}.{client}port", self._client_ports),
            _in_ranges(f"{name}.{server}port", ranges),
        ]
        test = _all(ports) or name or f"(ip.proto == {protocol} || ipv6.nxt == {protocol})"
        # Wireshark also finds these ports in a tunnel's own header, and in the packet that ICMP quotes.
        others = ["!tcp"] * (protocol == UDP) + ["!icmp", "!icmpv6"] * self.has_icmp
        return _all([test, *others])

    def matches(self, packets: np.ndarray) -> np.ndarray:
        found = np.zeros(len(packets), bool)
        for client, server in self._WAYS:
            served = np.full(len(packets), not self._services)
            for protocol, ranges in self._services.items():
                values = packets["src_port" if protocol in ICMP_REPLIES else f"{server}_port"]
                served |= (packets["protocol"] == protocol) & _within_ranges(values, ranges)
            served &= _within_ranges(packets[f"{client}_port"], self._client_ports)
            found |= served & self.clients.matches(packets, client) & self.servers.matches(packets, server)
        return found


def _listed(protocol: int, ranges: Ranges) -> Ranges:
    """A protocol's ports in order; or its ICMP types, with their requests and replies."""
    if protocol not in ICMP_REPLIES:
        return tuple(sorted(ranges)) if protocol in _PROTOCOLS else ()
    kinds = {kind for low, high in ranges for kind in range(low, min(high, 255) + 1)}
    kinds.update(*(pair for pair in ICMP_REPLIES[protocol].items() if kinds.intersection(pair)))
    return tuple((kind, kind) for kind in sorted(kinds))


def _within_ranges(values: np.ndarray, ranges: Ranges) -> np.ndarray | bool:
    if not ranges:
        return True
    lows, highs = np.sort(ranges, axis=0).T
    return np.searchsorted(lows, values, side="right") > np.searchsorted(highs, values)


def _in_ranges(field: str, ranges: Ranges) -> str:
    return _one_of(field, [str(low) if low == high else f"{low}..{high}" for low, high in ranges])


def _one_of(field: str, values: list[str]) -> str:
    if len(values) == 1 and ".." not in values[0]:
        return f"{field} == {values[0]}"
    return f"{field} in {{{', '.join(values)}}}" if values else ""


def _all(tests: Iterable[str]) -> str:
    return _joined(" && ", tests)


def _any(tests: Iterable[str]) -> str:
    return _joined(" || ", tests)


def _joined(operator: str, tests: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(filter(None, tests)))
    return f"({operator.join(distinct)})" if len(distinct) > 1 else "".join(distinct)
