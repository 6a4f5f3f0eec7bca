"""Which packets are an incident's: the selection behind its Wireshark filter and its evidence file.

A selection starts broad: the incident's hosts, ports and time. If that takes in unrelated flows, it
either leaves those out or lists the incident's own flows, whichever is shorter.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import MICROSECONDS, numbers
from flowguard.incidents import conversations
from flowguard.incidents.first_flows import FirstFlows, FirstFlowsKeeper
from flowguard.incidents.kept_flows import KEY_COLUMNS
from flowguard.incidents.keys import host_keys
from flowguard.incidents.profiles import Profile
from flowguard.incidents.times import flow_times
from flowguard.protocols.ip import PORT_PROTOCOLS
from flowguard.readers.capture.selection import PADDING, Conversation, Selection

MAX_CONVERSATIONS, MAX_RANGES = 100, 2000  # past these a filter is too long to paste, and stays broad
EXPORT_SLACK = MICROSECONDS  # an exporter's clock is not the capture's


class _Flow(NamedTuple):
    client: str
    server: str
    protocol: int
    client_port: int
    server_port: int
    start: int
    end: int

    @property
    def key(self) -> tuple:
        """What a filter can tell of a flow, time aside."""
        return frozenset(self[:2]), self.protocol, frozenset(self[3:5])


class _Batch:
    def __init__(self, flows: pa.Table) -> None:
        self.hosts = np.stack([host_keys(addresses.halves(flows[end])) for end in ("src_ip", "dst_ip")])
        self.protocol = numbers(flows, "protocol", 0)
        self.ports = np.stack([numbers(flows, end, 0) for end in ("src_port", "dst_port")])
        self.input = numbers(flows, "input", 0)
        self.start, self.end = flow_times(flows)
        self.first, self.last = self.start.min(), self.end.max()

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.hosts, axis=None)
        return self.hosts.ravel()[order], order % self.hosts.shape[1]

    def touching(self, hosts: np.ndarray) -> np.ndarray:
        """The rows that have one of the hosts at either end."""
        keys, rows = self._index
        edges = zip(np.searchsorted(keys, hosts), np.searchsorted(keys, hosts, "right"), strict=True)
        return np.concatenate([rows[low:high] for low, high in edges])


def select_packets(
    profiles: list[Profile],
    inputs: list[np.ndarray],
    first_flows: FirstFlows,
    batches: Iterable[tuple[np.ndarray, pa.Table]],
) -> list[tuple[Selection | None, bool | None]]:
    """Each incident's selection, and whether it is known to hold the incident's flows and no others.

    `inputs` are those on each incident's timeline. `batches` hold every flow that was metered from
    packets, each with its incident or -1.
    """
    selections = [_broad(profile) for profile in profiles]
    checked = {at: one for at, one in enumerate(selections) if one is not None and profiles[at].captured}
    keeper = FirstFlowsKeeper(len(profiles))
    hosts = _host_keys(checked)
    for incident, flows in batches if checked else ():
        batch = _Batch(flows)
        found = [
            _unrelated_rows(batch, incident, at, one, hosts[at], inputs[at]) for at, one in checked.items()
        ]
        owners = np.repeat(list(checked), [len(rows) for rows in found])
        keeper.add(owners, flows.select(KEY_COLUMNS).take(np.concatenate(found)))
    results: list[tuple[Selection | None, bool | None]] = [
        (one, True if at in checked else None) for at, one in enumerate(selections)
    ]
    if keeper.seen.any():
        unrelated = keeper.finish()
        for at in np.flatnonzero(keeper.seen).tolist():
            results[at] = _narrow(checked[at], at, first_flows, unrelated)
    return results


def conversation_selection(one: conversations.Conversation) -> Selection:
    protocol = one.service >> 16
    ports = _ranges([one.port] if protocol in PORT_PROTOCOLS else [])
    return Selection(
        one.start or None, one.end if one.start else None, (one.src_ip,), (one.dst_ip,), {protocol: ports}
    )


def _broad(profile: Profile) -> Selection | None:
    if not profile.sources.distinct or not profile.targets.distinct:
        return None
    ports: dict[int, list[int]] = {protocol: [] for protocol in sorted(profile.protocols.top)}
    for service in profile.services.top if profile.services.complete else ():
        ports.setdefault(service >> 16, []).append(service & 0xFFFF)
    slack = 0 if profile.captured else EXPORT_SLACK
    return Selection(
        None if profile.start is None else profile.start - slack,
        None if profile.end is None else profile.end + slack,
        tuple(profile.sources.top) if profile.sources.complete else (),
        tuple(profile.targets.top) if profile.targets.complete else (),
        {protocol: _ranges(own) for protocol, own in ports.items()} if profile.protocols.complete else {},
    )


def _host_keys(selections: dict[int, Selection]) -> dict[int, list[np.ndarray]]:
    sides = [side for one in selections.values() for side in (one.clients, one.servers)]
    hosts = addresses.from_text(pa.array([host for side in sides for host in side], pa.string()))
    keys = np.split(host_keys(addresses.halves(hosts)), np.cumsum([len(side) for side in sides]))
    return {at: keys[2 * place : 2 * place + 2] for place, at in enumerate(selections)}


def _unrelated_rows(
    batch: _Batch,
    incident: np.ndarray,
    own: int,
    selection: Selection,
    hosts: list[np.ndarray],
    inputs: np.ndarray,
) -> np.ndarray:
    """The rows that the broad selection takes in, though they are not its incident's."""
    start, end = (selection.start or 0) - PADDING, (selection.end or 0) + PADDING
    if start > batch.last or end < batch.first:
        return np.empty(0, np.intp)
    near = [batch.touching(keys) for keys in hosts if len(keys)]
    rows = min(near, key=len) if near else np.arange(len(incident))
    rows = np.sort(rows[(incident[rows] != own) & (batch.start[rows] <= end) & (batch.end[rows] >= start)])
    rows = rows[np.diff(rows, prepend=-1) > 0]  # `np.unique` takes twenty times as long
    if not len(rows):
        return rows
    # Row 0 asks whether the flow fits as it stands, and row 1 whether it fits turned round.
    fits = np.tile(np.isin(batch.input[rows], inputs), (2, 1))
    for keys, ends in zip(hosts, (batch.hosts[:, rows], batch.hosts[::-1, rows]), strict=True):
        if len(keys):
            fits &= np.isin(ends, keys)
    if selection.services:
        port = batch.ports[::-1, rows]
        fits &= np.logical_or.reduce(
            [
                (batch.protocol[rows] == protocol) & (low <= port) & (port <= high)
                for protocol, ranges in selection.services.items()
                for low, high in ranges or [(0, 0xFFFF)]
            ]
        )
    return rows[fits.any(axis=0)]


def _narrow(
    broad: Selection, incident: int, first_flows: FirstFlows, unrelated: FirstFlows
) -> tuple[Selection, bool]:
    own, foreign = (_flows(kept.flows[kept.rows(incident)]) for kept in (first_flows, unrelated))
    all_own, all_foreign = first_flows.complete[incident], unrelated.complete[incident]
    shared = {flow.key for flow in own} & {flow.key for flow in foreign}
    choices = []
    if all_foreign:
        choices.append(replace(broad, without=_conversations(foreign, shared if all_own else None)))
    if all_own:
        choices.append(replace(broad, only=_conversations(own, shared if all_foreign else None)))
    for choice in sorted(choices, key=_size):
        if _size(choice)[0] <= MAX_CONVERSATIONS and _size(choice)[1] <= MAX_RANGES:
            return choice, True
    return broad, False


def _size(selection: Selection) -> tuple[int, int]:
    listed = (*selection.only, *selection.without)
    return len(listed), sum(len(one.client_ports) + len(one.server_ports) for one in listed)


def _flows(flows: pa.Table) -> list[_Flow]:
    protocol = numbers(flows, "protocol", 0)
    ported = np.isin(protocol, PORT_PROTOCOLS)
    columns = [
        *(addresses.to_text(flows[end]).to_pylist() for end in ("src_ip", "dst_ip")),
        protocol.tolist(),
        *((numbers(flows, end, 0) * ported).tolist() for end in ("src_port", "dst_port")),
        *(times.tolist() for times in flow_times(flows)),
    ]
    return [_Flow(*values) for values in zip(*columns, strict=True)]


def _conversations(flows: list[_Flow], shared: set[tuple] | None) -> tuple[Conversation, ...]:
    """These flows, in few conversations.

    A key that is `shared` by own and unrelated flows needs times too. None means that any key may be.
    """
    timed = []
    # Password guessing varies the client's port, and a scan the server's: try grouping by each.
    by_server_port, by_client_port = defaultdict(list), defaultdict(list)
    for flow in flows:
        if flow.key in shared if shared is not None else len(flows) <= MAX_CONVERSATIONS:
            conversation = _conversation(flow[:3], [flow.client_port], [flow.server_port])
            timed.append(replace(conversation, start=flow.start, end=flow.end))
        else:
            by_server_port[flow[:3], flow.server_port].append(flow.client_port)
            by_client_port[flow[:3], flow.client_port].append(flow.server_port)
    if len(by_server_port) <= len(by_client_port):
        grouped = [_conversation(ends, ports, [port]) for (ends, port), ports in by_server_port.items()]
    else:
        grouped = [_conversation(ends, [port], ports) for (ends, port), ports in by_client_port.items()]
    return (*grouped, *timed)


def _conversation(ends: tuple, client_ports: list[int], server_ports: list[int]) -> Conversation:
    client, server, protocol = ends
    if protocol not in PORT_PROTOCOLS:
        client_ports = server_ports = []
    return Conversation(client, server, protocol, _ranges(client_ports), _ranges(server_ports))


def _ranges(ports: list[int]) -> tuple[tuple[int, int], ...]:
    distinct = set(ports)
    lows = sorted(port for port in distinct if port - 1 not in distinct)
    highs = sorted(port for port in distinct if port + 1 not in distinct)
    return tuple(zip(lows, highs, strict=True))
