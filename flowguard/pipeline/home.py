"""Which addresses are the site's own, told from its traffic.

A sensor sees all that its own site does, but of anyone else only what they do with that site. So a
subnet is the site's if its hosts talk to each other, or if it talks to many unrelated networks.
What an outsider can fake, a packet that gets no answer, never makes it home; unless it is sent to a
group that cannot be reached from outside. But traffic was recorded somewhere, so if all that leaves most
of it between strangers, the likelier side is taken.
"""

import ipaddress
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from flowguard.addresses import PRIVATE_NETWORKS, Network, halves, is_ipv4, within
from flowguard.flows import SIDES, numbers
from flowguard.incidents.keys import first_rows, group, totals
from flowguard.incidents.profiles import carried_data
from flowguard.runtime.hashing import combine

MOST_LINKS = 1 << 17
# Prefix lengths by IP version: of one LAN, of one organisation, and of networks that are surely unrelated.
SUBNET, SITE, REGION = {4: 24, 6: 64}, {4: 16, 6: 48}, {4: 8, 6: 32}
CLIENT_REGIONS, SERVER_REGIONS = 3, 8  # that a subnet must call, or be called from
PRIVATE_SHARE = 2 / 3  # of the links; with this many at private addresses, the site is a private one
MOST_NEIGHBOURS = 16  # called subnets that are taken one by one, without those between them
SWEPT_HOSTS = 16  # of one site, that a client tried without exchanging data
SWEPT_SITES = 8  # a client's site that deals with more, and with more than its target does, is home
LIKELY_SHARE = 0.1  # of the links between strangers, that must point to a site for it to be taken
NO_HOSTS, LOCAL_GROUPS, ON_EVERY_SITE = (
    tuple(map(ipaddress.ip_network, ranges.split()))
    for ranges in (
        "0.0.0.0/8 224.0.0.0/4 255.255.255.255/32 ::/128 ff00::/8",
        "224.0.0.0/24 239.255.0.0/16 255.255.255.255/32 ff02::/16",
        "127.0.0.0/8 169.254.0.0/16 ::1/128 fe80::/10",
    )
)

TALKED, ANSWERED, UNANSWERED = range(3)  # how far a flow got; the first is the best evidence
NEAR_CLIENT, NEAR_SERVER = 1, 2  # bits: which end of a flow is alone on the sensor's own link


def infer_home(flows: pa.Table) -> tuple[Network, ...]:
    """The home network of one recording: the private ranges, then any others that its flows show."""
    links = Links()
    links.add(flows)
    return links.home()


class Links:
    """Which hosts called which, from flows in any order and any batches.

    Past MOST_LINKS it keeps a sample, chosen by hash and answered ones first, so a flood displaces none of
    those. It may displace the call that provoked a link, so a sample makes no called neighbour home.
    """

    def __init__(self, earlier: pa.Table | None = None) -> None:
        self._keys = np.empty(0, np.uint64)  # sorted, with the outcome in the top two bits
        self._ends = np.empty((0, 4), np.uint64)  # the client's halves, then the server's
        self._on_link = np.empty(0, np.uint8)  # NEAR_CLIENT and NEAR_SERVER, of any of a link's flows
        if earlier is not None:
            self._keys, self._on_link, *ends = (column.to_numpy() for column in earlier.columns)
            self._ends = np.column_stack(ends)

    def as_table(self) -> pa.Table:
        names = ["key", "on_link", "client_high", "client_low", "server_high", "server_low"]
        return pa.table([self._keys, self._on_link, *self._ends.T.copy()], names)

    def add(self, flows: pa.Table) -> None:
        answered = (numbers(flows, "src_packets", 0) > 0) & (numbers(flows, "dst_packets", 0) > 0)
        outcome = np.select([answered & carried_data(flows), answered], [TALKED, ANSWERED], UNANSWERED)
        ends = np.hstack([halves(flows["src_ip"]), halves(flows["dst_ip"])])
        keys = outcome.astype(np.uint64) << 62 | combine(*ends.T) >> 2
        on_link = _lone_side_on_link(flows)
        rows = (
            np.flatnonzero(keys <= self._keys[-1]) if len(self._keys) == MOST_LINKS else np.arange(len(keys))
        )
        rows = rows[first_rows(group(keys[rows], on_link[rows]))]
        keys = np.concatenate([self._keys, keys[rows]])
        keys, kept, link = np.unique(keys, return_index=True, return_inverse=True)
        of_links = np.zeros(len(keys), np.uint8)
        np.bitwise_or.at(of_links, link, np.concatenate([self._on_link, on_link[rows]]))
        self._keys, self._on_link = keys[:MOST_LINKS], of_links[:MOST_LINKS]
        self._ends = np.concatenate([self._ends, ends[rows]]).take(kept[:MOST_LINKS], axis=0)

    def home(self) -> tuple[Network, ...]:
        clients, servers, outcome = self._ends[:, :2], self._ends[:, 2:], self._keys >> 62
        routed = ~within(clients, NO_HOSTS + ON_EVERY_SITE) & ~within(servers, ON_EVERY_SITE)
        unicast, announced = routed & ~within(servers, NO_HOSTS), routed & within(servers, LOCAL_GROUPS)
        private = within(clients, PRIVATE_NETWORKS) | within(servers, PRIVATE_NETWORKS)
        answered = unicast & (outcome != UNANSWERED)
        mutual = np.isin(combine(*clients.T, *servers.T), combine(*servers.T, *clients.T))
        found: list[Network] = []
        # One site often has private IPv4 addresses and public IPv6 ones.
        for version in (4, 6):
            of_version = (is_ipv4(clients) == (version == 4)) & (is_ipv4(servers) == (version == 4))
            telling = of_version & (answered if answered[of_version].any() else unicast | announced)
            if not telling.any() or private[telling].mean() >= PRIVATE_SHARE:
                continue
            public = of_version & unicast & ~private
            ends = _number(clients[public], version), _number(servers[public], version)
            announcers = _prefix(
                _number(clients[of_version & announced & ~private], version), SUBNET[version]
            )
            own = np.union1d(_own_subnets(*ends, outcome[public], version), announcers)

            known = list(_ranges(own, version))
            strangers = public & telling & ~within(clients, known) & ~within(servers, known)
            if answered.any():  # in either version; silence is then no ground for a guess
                strangers &= answered
            if 2 * strangers.sum() > telling.sum():
                # A victim that calls back stays home, even if it was recorded at its attacker's end.
                facts = outcome[public], (self._on_link * ~mutual)[public]
                own = np.union1d(own, _likely_subnets(*ends, *facts, strangers[public], version))

            unprovoked = ~mutual[public] & (len(self._keys) < MOST_LINKS)  # a sample may lack the provocation
            called = _called_neighbours(own, ends[0][unprovoked], ends[1][unprovoked], version)
            parts = [own, *called[:, None]] if len(called) <= MOST_NEIGHBOURS else [np.union1d(own, called)]
            ranges = [one for part in parts for one in _ranges(part, version)]
            found += ipaddress.collapse_addresses(ranges)  # type: ignore[type-var]
        return (*PRIVATE_NETWORKS, *found)


def _lone_side_on_link(flows: pa.Table) -> np.ndarray:
    """NEAR_CLIENT or NEAR_SERVER where only the other end's packets had passed a router, or else 0."""
    client, server = (numbers(flows, f"{side}_on_link", -1) for side in SIDES)
    return np.where(client + server == 1, NEAR_CLIENT * client + NEAR_SERVER * server, 0).astype(np.uint8)


def _number(words: np.ndarray, version: int) -> np.ndarray:
    """The first 64 bits of each address, with an IPv4 address at their start."""
    return words[:, 1] << 32 if version == 4 else words[:, 0]


def _prefix(addresses: np.ndarray, length: int) -> np.ndarray:
    return addresses >> (64 - length) << (64 - length)


def _own_subnets(clients: np.ndarray, servers: np.ndarray, outcome: np.ndarray, version: int) -> np.ndarray:
    client_nets, server_nets = _prefix(clients, SUBNET[version]), _prefix(servers, SUBNET[version])
    answered = outcome != UNANSWERED
    internal = answered & (client_nets == server_nets)
    # A neighbour at a hosting provider is a stranger, so a wider range counts only if most links stay in it.
    in_site = _prefix(clients, SITE[version]) == _prefix(servers, SITE[version])
    if 2 * in_site.sum() > len(in_site):
        internal |= in_site
    hubs = _hubs(client_nets[answered], server_nets[answered], outcome[answered] == TALKED, REGION[version])
    return np.unique(np.concatenate([client_nets[internal], server_nets[internal], hubs]))


def _hubs(clients: np.ndarray, servers: np.ndarray, talked: np.ndarray, region: int) -> np.ndarray:
    """The subnets with peers in many regions. A link counts for the end that has more, not for both."""
    subnets, subnet = np.unique(np.concatenate([clients, servers]), return_inverse=True)
    peer = np.roll(subnet, len(clients))
    peer_region = _prefix(subnets[peer], region)

    def regions(counted: np.ndarray) -> np.ndarray:
        distinct = first_rows(group(subnet[counted], peer_region[counted]))
        return np.bincount(subnet[counted][distinct], minlength=len(subnets))

    nothing = np.zeros(len(clients), bool)
    calls, is_called = np.concatenate([talked, nothing]), np.concatenate([nothing, ~nothing])
    reach = regions(calls | is_called)
    leads = reach[subnet] > reach[peer]
    own = (regions(calls & leads) >= CLIENT_REGIONS) | (regions(is_called & leads) >= SERVER_REGIONS)
    return subnets[own]


def _likely_subnets(
    clients: np.ndarray,
    servers: np.ndarray,
    outcome: np.ndarray,
    on_link: np.ndarray,
    chosen: np.ndarray,
    version: int,
) -> np.ndarray:
    """Of each chosen link, the first of these that there is.

    A sweep's target; the end whose site deals with more sites; the end on the sensor's own link; the client.
    A sender chooses its hop limit, so that settles only what nothing else does.
    """
    probes = totals(group(clients, _prefix(servers, SITE[version])), outcome != TALKED)
    clients, servers, is_swept = clients[chosen], servers[chosen], probes[chosen] >= SWEPT_HOSTS
    site = group(_prefix(np.concatenate([clients, servers]), SITE[version]))
    peers = np.bincount(site[first_rows(group(site, np.roll(site, len(clients))))])[site]
    of_client, of_server = np.split(peers, 2)
    is_swept &= of_client <= np.maximum(of_server, SWEPT_SITES)
    is_nearer = (of_server == of_client) & (on_link[chosen] == NEAR_SERVER)
    likely = np.where(is_swept | (of_server > of_client) | is_nearer, servers, clients)
    is_common = totals(group(_prefix(likely, SITE[version]))) >= LIKELY_SHARE * len(likely)
    return np.unique(_prefix(likely[is_common], SUBNET[version]))


def _called_neighbours(own: np.ndarray, clients: np.ndarray, servers: np.ndarray, version: int) -> np.ndarray:
    """The subnets of its own site that a home host calls, answered or not.

    Give it no link whose server also called its client: an outsider can provoke an ICMP error, or a shell.
    """
    in_site = _prefix(clients, SITE[version]) == _prefix(servers, SITE[version])
    called = servers[in_site & np.isin(_prefix(clients, SUBNET[version]), own)]
    return np.setdiff1d(_prefix(called, SUBNET[version]), own)


def _ranges(subnets: np.ndarray, version: int) -> Iterator[Network]:
    """For each site, the smallest range that holds its subnets, and so the quiet ones between them."""
    for site, together in groupby(subnets.tolist(), lambda subnet: subnet >> (64 - SITE[version])):
        if site == 0:  # no one's, and in IPv6 its range would hold every IPv4 address
            continue
        own = list(together)
        length = min(64 - (own[0] ^ own[-1]).bit_length(), SUBNET[version])
        if version == 4:
            yield ipaddress.IPv4Network((own[0] >> 32, length), strict=False)
        else:
            yield ipaddress.IPv6Network((own[0] << 64, length), strict=False)
