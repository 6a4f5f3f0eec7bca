"""Leads: the few best conversations below the threshold.

Each hour nominates its best flows, and the leads are chosen among those. Slices are whole hours, so they
change nothing.
"""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.addresses import Network
from flowguard.classes import BENIGN
from flowguard.flows import MICROSECONDS, numbers
from flowguard.incidents.attribution import Explainer, Influence, ModelInputs
from flowguard.incidents.cases.sentences import amounts, extent, on_services, port_of, with_name
from flowguard.incidents.conversations import Conversation, ConversationLog, as_conversations, channel_keys
from flowguard.incidents.filters import conversation_selection
from flowguard.incidents.hosts import Host, HostLog, Sought, is_local
from flowguard.incidents.hourly import HOUR
from flowguard.incidents.keys import first_rows, group, host_keys, ranks, service_keys
from flowguard.incidents.phrases import IncidentStats, sampled
from flowguard.incidents.profiles import Profile, profile_incidents
from flowguard.incidents.reasons import explain
from flowguard.incidents.times import to_datetime
from flowguard.runtime.hashing import combine, text_keys

LEADS, ALL_LEADS = 5, 20  # of one timeline, and of a scan
NOMINEES = 40  # of one hour
_TELLING = ("start", "src_ip", "dst_ip", "protocol", "dst_port", "dst_packets", "hostname")
_GROUPS = tuple(map(ipaddress.ip_network, ("224.0.0.0/3", "ff00::/8")))  # multicast, broadcast


@dataclass(frozen=True)
class Lead:
    """What one client did with one service, where nothing between the two hosts was flagged."""

    src_ip: str
    dst_ip: str
    dst_port: int | None
    hostname: str | None
    score: float  # its best flow's
    reasons: list[str]
    start: datetime | None
    end: datetime | None
    flows: int
    summary: str  # `10.0.0.5 to 203.0.113.9 (a.example) on 443/tcp: 3 connections in 5 min`
    filter: str  # for Wireshark
    hosts: list[Host]  # its local ends
    input: int  # the input that holds its best flow


def choose_leads(scored: pa.Table, threshold: float) -> np.ndarray:
    """The row of each lead's best flow, best first, in a flow table with `verdict` and `score`."""
    flagged = np.asarray(pc.not_equal(scored["verdict"].cast(pa.string()), BENIGN))
    rows = nominate(scored, flagged, ~flagged & (scored["score"].to_numpy() >= threshold))
    nominees = scored.take(rows)
    return rows[
        _best(
            nominees,
            _untold(nominees, [scored.select(_TELLING).filter(flagged)]),
            np.zeros(len(rows), np.int64),
        )
    ]


def nominate(flows: pa.Table, flagged: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """The rows of each hour's best eligible flows, no two of them alike."""
    if not eligible.any():
        return np.empty(0, np.intp)
    flows = flows.select([*_TELLING, "score"])
    rows, own = np.flatnonzero(eligible), flows.filter(eligible)
    hour, alerts = (
        numbers(own, "start", 0) // HOUR,
        flows.select(["start", "src_ip", "dst_ip"]).filter(flagged),
    )
    taken = combine(_pair_keys(alerts), numbers(alerts, "start", 0) // HOUR)
    usable = np.asarray(pc.and_(own["src_ip"].is_valid(), own["dst_ip"].is_valid()))
    servers = addresses.halves(own["dst_ip"])
    is_broadcast = (
        addresses.is_ipv4(servers) & (servers[:, 1] & 0xFF == 0xFF) & (numbers(own, "dst_packets", 1) == 0)
    )
    usable = usable & ~addresses.within(servers, _GROUPS) & ~is_broadcast
    usable &= ~np.asarray(pc.is_in(pa.array(combine(_pair_keys(own), hour)), pa.array(taken)))
    return np.sort(rows[_best(own, np.flatnonzero(usable), hour, NOMINEES)])


def _untold(nominees: pa.Table, told: Iterable[pa.Table]) -> np.ndarray:
    """The rows that are like none of the flows that incidents and cases tell of already."""
    own = [pa.array(keys) for keys in _likenesses(nominees)]
    is_free = np.ones(len(nominees), bool)
    for flows in told:
        for keys, others in zip(own, map(pa.array, _likenesses(flows)), strict=True):
            is_free &= ~np.asarray(pc.is_in(keys, others.filter(pc.is_in(others, keys))))
    return np.flatnonzero(is_free)


def _likenesses(flows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Flows are alike by their pair of hosts; and by their client with a name, or if unanswered, a port."""
    pair, client = _pair_keys(flows), host_keys(addresses.halves(flows["src_ip"]))
    alike = np.where(flows["hostname"].is_valid(), combine(client, text_keys(flows["hostname"])), pair)
    return pair, np.where(numbers(flows, "dst_packets", 1) == 0, combine(client, service_keys(flows)), alike)


def _pair_keys(flows: pa.Table) -> np.ndarray:
    """The same for both directions."""
    client, server = (host_keys(addresses.halves(flows[end])) for end in ("src_ip", "dst_ip"))
    return combine(np.minimum(client, server), np.maximum(client, server))


def _best(flows: pa.Table, rows: np.ndarray, period: np.ndarray, count: int = LEADS) -> np.ndarray:
    """Those of the rows that are among their period's best, best first, no two of them alike."""
    if not len(rows):
        return rows
    pair, alike = _likenesses(flows)
    rows = rows[np.lexsort((pair[rows], numbers(flows, "start", 0)[rows], -flows["score"].to_numpy()[rows]))]
    for key in (pair, alike):
        rows = rows[first_rows(group(period[rows], key[rows]))]
    return rows[ranks(group(period[rows])) < count]


class LeadLog:
    """The nominees of all hours, with what the model saw of them."""

    def __init__(self) -> None:
        self._nominees: list[pa.Table] = []
        self._count = 0
        self._explainers: dict[int, Explainer] = {}  # by model

    def add(self, flows: pa.Table, rows: np.ndarray, inputs: ModelInputs | None, timeline: int) -> None:
        if not len(rows):
            return
        if inputs is not None:
            explainer = self._explainers.setdefault(id(inputs.model), Explainer(inputs))
            explainer.add(inputs, rows, np.arange(len(rows)), self._count)
        nominees = flows.filter(np.bincount(rows, minlength=len(flows)) > 0).combine_chunks()
        self._nominees.append(nominees.append_column("timeline", pa.repeat(timeline, len(rows))))
        self._count += len(rows)

    def finish(
        self,
        told: Iterable[pa.Table],
        log: ConversationLog,
        host_log: HostLog,
        homes: Mapping[int, Sequence[Network]],
    ) -> list[Lead]:
        """Best first. `told` holds the flows that incidents and cases tell of already."""
        if not self._nominees:
            return []
        nominees = pa.concat_tables(self._nominees).combine_chunks()
        rows = _best(nominees, _untold(nominees, told), nominees["timeline"].to_numpy())[:ALL_LEADS]
        if not len(rows):
            return []
        best = nominees.take(rows)
        conversations = _conversations(best, log)
        sought = [
            [Sought(own[0].timeline, ip, own[0].start, own[-1].end) for ip in own[0].channel[:2]]
            for own in conversations
        ]
        sought = [[one for one in own if is_local(one.ip, homes[one.timeline])] for own in sought]
        hosts = iter(host_log.identify([one for own in sought for one in own]))
        described = zip(
            best.to_pylist(), conversations, self._reasons(best, rows, conversations), sought, strict=True
        )
        return [_lead(flow, own, why, [next(hosts) for _ in ends]) for flow, own, why, ends in described]

    def _reasons(
        self, best: pa.Table, rows: np.ndarray, conversations: list[list[Conversation]]
    ) -> list[list[str]]:
        places, lead_of = np.arange(len(rows)), np.full(self._count, -1)
        lead_of[rows] = places
        influences: dict[int, list[Influence]] = {}
        for explainer in self._explainers.values():
            influences.update(explainer.explain(lead_of, np.ones(len(rows), np.int64)))
        profiles, _ = profile_incidents([(places, best)], len(rows))
        stats = [_stats(profile, best[at : at + 1], conversations[at]) for at, profile in enumerate(profiles)]
        return [[one.text for one in explain(own, influences.get(at, []))] for at, own in enumerate(stats)]


def _conversations(best: pa.Table, log: ConversationLog) -> list[list[Conversation]]:
    """All that each flow's client did with that service."""
    client, server = (host_keys(addresses.halves(best[end])) for end in ("src_ip", "dst_ip"))
    keys = combine(best["timeline"].to_numpy(), client, server, service_keys(best))
    rows = log.of_channels(keys)
    return [as_conversations(rows.filter(channel_keys(rows) == key)) for key in keys]


def _stats(profile: Profile, flow: pa.Table, conversations: list[Conversation]) -> IncidentStats:
    sample = sampled(flow)
    if 2 * sum(one.opened for one in conversations) < sum(one.flows for one in conversations):
        # Most of its flows are pieces of a long connection, though the best may be a first piece.
        longest = max(one.longest for one in conversations) / MICROSECONDS
        sample["connection_age"] = longest - sample["duration"]
    return IncidentStats(profile, sample)


def _lead(flow: dict, conversations: list[Conversation], reasons: list[str], hosts: list[Host]) -> Lead:
    first, where = conversations[0], on_services(conversations)
    ends = f"{first.src_ip} to {with_name(first.dst_ip, flow['hostname'])} {where}"
    if first.port == 53 and flow["hostname"]:  # the name is the question's, and not the server's
        ends = f"{first.src_ip} to {first.dst_ip} {where}, with a question for {flow['hostname']}"
    return Lead(
        src_ip=first.src_ip,
        dst_ip=first.dst_ip,
        dst_port=port_of(first.service),
        hostname=flow["hostname"],
        score=round(flow["score"], 4),
        reasons=reasons,
        start=to_datetime(first.start or None),
        end=to_datetime(max(one.end for one in conversations) or None),
        flows=sum(one.flows for one in conversations),
        summary=f"{ends}: {', '.join(filter(None, [extent(conversations), amounts(conversations)]))}",
        filter=conversation_selection(
            first._replace(end=max(one.end for one in conversations))
        ).display_filter(),
        hosts=hosts,
        input=flow["input"],
    )
