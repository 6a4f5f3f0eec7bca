"""What cases need to know besides the incidents: their hosts' conversations, and which hosts all share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.addresses import Network
from flowguard.incidents.conversations import Conversation, ConversationLog, as_conversations, keys_of
from flowguard.incidents.deeds import Deed
from flowguard.incidents.incidents import Incident
from flowguard.incidents.keys import fair_share, group, ranks
from flowguard.protocols.internet import NameKind, in_cloud, look_up_names

BUDGET = 50_000  # conversations, for all cases together. The busiest clients lose their plainest first.
MANY_CLIENTS = 5  # local ones, which make a server shared
SHARED_PORTS = (53, 67, 88, 389)  # one client of these is enough: DNS, DHCP, Kerberos, LDAP
# Deeds by which a host is drawn into a case, though nothing that it did was flagged.
HANDING_OVER = Deed.COPY | Deed.PROGRAM_UPLOAD | Deed.SERVICE | Deed.TASK | Deed.METHOD
DRAWING_IN = HANDING_OVER | Deed.DOWNLOAD | Deed.PUSH | Deed.CLIENT_SHELL | Deed.SERVER_SHELL
_RENTED = (NameKind.HOSTING, NameKind.DYNAMIC_DNS, NameKind.TUNNEL)


@dataclass
class Site:
    """What is known of the addresses and names in one timeline's cases."""

    local: set[str] = field(default_factory=set)
    shared: set[str] = field(default_factory=set)  # resolvers, domain controllers, proxies, busy servers
    in_cloud: set[str] = field(default_factory=set)
    names: dict[str, NameKind] = field(default_factory=dict)  # POPULAR stands for any service open to all

    def is_popular(self, name: str | None) -> bool:
        return name is not None and self.names[name] == NameKind.POPULAR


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
    names = _kinds_of_names(list({one.hostname for one in conversations if one.hostname is not None}))
    shared = _shared_servers(log, keys_of(set().union(*ips.values())), homes)
    sites = {}
    for timeline, own in ips.items():
        texts = pa.array(own, pa.string())
        packed = addresses.from_text(texts)
        local = addresses.within(addresses.halves(packed), homes[timeline])
        sites[timeline] = Site(
            local=set(texts.filter(local).to_pylist()),
            shared=shared.get(timeline, set()),
            in_cloud=set(texts.filter(in_cloud(packed)).to_pylist()) if own else set(),
            names=names,
        )
    return conversations, sites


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


def _kinds_of_names(names: list[str]) -> dict[str, NameKind]:
    if not names:
        return {}
    texts = pa.array(names)
    known = look_up_names(texts)
    # A rented name is its tenant's, but the landlord's own is everyone's.
    is_tenant = np.isin(known.kind, _RENTED) & (pc.count_substring(texts, ".").to_numpy() >= 2)
    is_open = (known.rank > 0) | ((known.kind >= NameKind.POPULAR) & ~is_tenant)
    return dict(
        zip(names, map(NameKind, np.where(is_open, NameKind.POPULAR, known.kind).tolist()), strict=True)
    )


def _shared_servers(
    log: ConversationLog, hosts: np.ndarray, homes: Mapping[int, Sequence[Network]]
) -> dict[int, set[str]]:
    """By timeline: those of the hosts that serve the home network, in flows that were not flagged."""
    uses, wanted = [], pa.array(hosts)
    for rows in log:
        rows = rows.select(["timeline", "src_ip", "dst_ip", "service", "deeds"]).filter(
            np.asarray(pc.is_in(rows["server"], wanted))
            & (rows["hourly"].to_numpy() < 0)
            & (rows["talked"].to_numpy() > 0)
        )
        for_all = np.isin(rows["service"].to_numpy() & 0xFFFF, SHARED_PORTS)
        rows = rows.append_column("for_all", [for_all | (rows["deeds"].to_numpy() & Deed.PROXIED > 0)])
        uses.append(rows.group_by(["timeline", "src_ip", "dst_ip", "for_all"]).aggregate([]))
    shared = {}
    for timeline, home in homes.items() if uses else ():
        own = pa.concat_tables(uses).filter(pc.field("timeline") == timeline)
        own = own.filter(addresses.within(addresses.halves(own["src_ip"]), home))
        servers = own.group_by("dst_ip").aggregate([("src_ip", "count_distinct"), ("for_all", "any")])
        # Many local clients of an outside server can be many infections.
        is_busy = addresses.within(addresses.halves(servers["dst_ip"]), home) & (
            servers["src_ip_count_distinct"].to_numpy() >= MANY_CLIENTS
        )
        chosen = servers["dst_ip"].filter(is_busy | servers["for_all_any"].to_numpy())
        shared[timeline] = set(addresses.to_text(chosen).to_pylist()) if len(chosen) else set()
    return shared
