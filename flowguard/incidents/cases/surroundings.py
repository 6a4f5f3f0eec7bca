"""What cases need to know besides the incidents: their hosts' conversations, and which hosts all share."""

import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.incidents.conversations import Conversation, ConversationLog, as_conversations, keys_of
from flowguard.incidents.deeds import Deed
from flowguard.incidents.incidents import Incident
from flowguard.incidents.indicator_entries import are_open_to_all
from flowguard.incidents.keys import fair_share, group, ranks
from flowguard.protocols.internet import NameKind, in_cloud, look_up_names

BUDGET = 50_000  # conversations, for all cases together. The busiest clients lose their plainest first.
MANY_CLIENTS = 5  # local ones, which make a server shared
SHARED_PORTS = (53, 67, 88, 389)  # one client of these is enough: DNS, DHCP, Kerberos, LDAP
DOMAIN_PORTS = (88, 389, 445)  # a local server there is named in the site's own domain
# Multicast, broadcast and the large public resolvers. Malware also pings those, to see if it is online.
EVERYONES = tuple(
    ipaddress.ip_network(text)
    for text in (
        *("0.0.0.0/8", "224.0.0.0/4", "255.255.255.255", "::", "ff00::/8"),
        *("8.8.8.8", "8.8.4.4", "2001:4860:4860::/48"),  # Google
        *("1.1.1.0/29", "1.0.0.0/29", "2606:4700:4700::/48"),  # Cloudflare
        *("9.9.9.0/24", "149.112.112.0/24", "2620:fe::/48"),  # Quad9
        *("208.67.222.222", "208.67.220.220", "4.2.2.0/29"),  # OpenDNS, Level 3
        *("114.114.114.114", "223.5.5.5", "223.6.6.6", "77.88.8.8"),  # 114DNS, Alibaba, Yandex
    )
)
# Services that tell callers their address or place are too many for the table, and most are named for it.
ECHO_NAME = r"^ip\.|(geo|my|check|external|get|show)-?ip(\b|addr)|whatismy"
# Deeds by which a host is drawn into a case, though nothing that it did was flagged.
HANDING_OVER = Deed.COPY | Deed.PROGRAM_UPLOAD | Deed.SERVICE | Deed.TASK | Deed.METHOD
DRAWING_IN = HANDING_OVER | Deed.DOWNLOAD | Deed.PUSH | Deed.CLIENT_SHELL | Deed.SERVER_SHELL


@dataclass
class Site:
    """What is known of the addresses and names in one timeline's cases."""

    local: set[str] = field(default_factory=set)
    private: set[str] = field(default_factory=set)  # these too, where `--home-net` leaves them out
    shared: set[str] = field(default_factory=set)  # resolvers, domain controllers, proxies, busy servers
    proxies: set[str] = field(default_factory=set)
    popular: set[str] = field(default_factory=set)  # servers that were asked for by a popular name
    in_cloud: set[str] = field(default_factory=set)
    names: dict[str, NameKind] = field(default_factory=dict)  # POPULAR stands for any service open to all

    def is_popular(self, name: str | None) -> bool:
        return name is not None and self.names[name] == NameKind.POPULAR


def server_name(one: Conversation) -> str | None:
    """A resolver or a proxy is asked for another's name."""
    return None if one.port == 53 or one.deeds & Deed.PROXIED else one.hostname


def survey(
    incidents: list[Incident],
    log: ConversationLog,
    incident_of: np.ndarray,
    homes: Mapping[int, Sequence[Network]],
) -> tuple[list[Conversation], dict[int, Site]]:
    """The conversations that may belong to a case, earliest first, and each timeline's site."""
    ips: dict[int, set[str]] = {timeline: set() for timeline in homes}
    for incident in incidents:
        ips[incident.timeline].update(incident.profile.sources.top, incident.profile.targets.top)
    rows = _related_rows(log, keys_of(set().union(*ips.values())), incident_of)
    conversations = [] if rows is None else as_conversations(rows)
    for one in conversations:
        ips[one.timeline].update((one.src_ip, one.dst_ip))
    hostnames = list({one.hostname for one in conversations if one.hostname is not None})
    names = _kinds_of_names(hostnames, _own_domains(log, homes)) if hostnames else {}
    sites = {timeline: _site(own, homes[timeline], names) for timeline, own in ips.items()}
    _add_shared_servers(sites, log, keys_of(set().union(*ips.values())), homes)
    for one in conversations:
        if sites[one.timeline].is_popular(server_name(one)):
            sites[one.timeline].popular.add(one.dst_ip)
    return conversations, sites


def _site(ips: set[str], home: Sequence[Network], names: dict[str, NameKind]) -> Site:
    if not ips:
        return Site(names=names)
    texts = pa.array(ips, pa.string())
    packed = addresses.from_text(texts)

    def among(networks: Sequence[Network]) -> set[str]:
        return set(texts.filter(addresses.within(addresses.halves(packed), networks)).to_pylist())

    return Site(
        local=among(home),
        private=among(PRIVATE_NETWORKS),
        shared=among(EVERYONES),
        in_cloud=set(texts.filter(in_cloud(packed)).to_pylist()),
        names=names,
    )


def _related_rows(log: ConversationLog, hosts: np.ndarray, incident_of: np.ndarray) -> pa.Table | None:
    """An infected host's browsing is left out here, before it costs any Python."""
    rows = log.touching(hosts, incident_of)
    if rows is None:
        return None
    client, server, deeds = (rows[name].to_numpy() for name in ("client", "server", "deeds"))
    flagged = rows["incident"].to_numpy() >= 0
    telling = flagged | (deeds & DRAWING_IN > 0)
    known = np.concatenate([hosts, client[telling], server[telling]])
    if len(beyond := np.setdiff1d(server[flagged], hosts)):  # an incident lists only its busiest servers
        return _related_rows(log, np.concatenate([hosts, beyond]), incident_of)
    related = np.flatnonzero(np.isin(client, known) & np.isin(server, known))
    clients = group(client[related])
    worth = 2 * (deeds[related] > 0) + flagged[related]
    return rows.take(related[ranks(clients, worth) < fair_share(np.bincount(clients), BUDGET)])


def _own_domains(log: ConversationLog, homes: Mapping[int, Sequence[Network]]) -> pa.Array:
    names = [pa.array([], pa.string())]
    for rows in log:
        is_domains = np.isin(rows["service"].to_numpy() & 0xFFFF, DOMAIN_PORTS)
        named = rows.select(["timeline", "dst_ip", "hostname"]).filter(is_domains).drop_null()
        for timeline in named["timeline"].unique().to_pylist():
            own = named.filter(pc.equal(named["timeline"], timeline))
            is_local = addresses.within(addresses.halves(own["dst_ip"]), homes[timeline])
            names.append(own["hostname"].filter(is_local).unique())
    found = pa.concat_arrays(names)
    return look_up_names(found).domain if len(found) else found


def _kinds_of_names(names: list[str], own_domains: pa.Array) -> dict[str, NameKind]:
    texts = pa.array(names)
    known = look_up_names(texts)
    is_ours = np.asarray(pc.is_in(known.domain, own_domains))
    is_echo = np.asarray(pc.match_substring_regex(known.domain, ECHO_NAME).fill_null(False))
    kinds = np.select(
        [are_open_to_all(texts) | is_echo, is_ours], [NameKind.POPULAR, NameKind.NOT_PUBLIC], known.kind
    )
    return dict(zip(names, map(NameKind, kinds.tolist()), strict=True))


def _add_shared_servers(
    sites: dict[int, Site], log: ConversationLog, hosts: np.ndarray, homes: Mapping[int, Sequence[Network]]
) -> None:
    """Those of the hosts that serve the home network, in flows that were not flagged."""
    uses, wanted = [], pa.array(hosts)
    for rows in log:
        rows = rows.select(["timeline", "src_ip", "dst_ip", "service", "deeds"]).filter(
            np.asarray(pc.is_in(rows["server"], wanted))
            & (rows["hourly"].to_numpy() < 0)
            & (rows["talked"].to_numpy() > 0)
        )
        for_all = np.isin(rows["service"].to_numpy() & 0xFFFF, SHARED_PORTS)
        proxied = rows["deeds"].to_numpy() & Deed.PROXIED > 0
        rows = rows.append_column("for_all", [for_all | proxied]).append_column("proxied", [proxied])
        uses.append(rows.group_by(["timeline", "src_ip", "dst_ip", "for_all", "proxied"]).aggregate([]))
    for timeline, home in homes.items() if uses else ():
        own = pa.concat_tables(uses).filter(pc.field("timeline") == timeline)
        own = own.filter(addresses.within(addresses.halves(own["src_ip"]), home))
        servers = own.group_by("dst_ip").aggregate([("src_ip", "count_distinct"), ("for_all", "any")])
        # Many local clients of an outside server can be many infections.
        is_busy = addresses.within(addresses.halves(servers["dst_ip"]), home) & (
            servers["src_ip_count_distinct"].to_numpy() >= MANY_CLIENTS
        )
        sites[timeline].shared |= _texts(
            servers["dst_ip"].filter(is_busy | servers["for_all_any"].to_numpy())
        )
        sites[timeline].proxies = _texts(own["dst_ip"].filter(own["proxied"]))


def _texts(ips: pa.ChunkedArray) -> set[str]:
    return set(addresses.to_text(ips).to_pylist()) if len(ips) else set()
