"""The exact numbers of each incident, from one pass over the flagged flows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.features.values import ipv6_extra_bytes
from flowguard.flows import MICROSECONDS, numbers
from flowguard.incidents.first_flows import FirstFlows, FirstFlowsKeeper
from flowguard.incidents.keys import first_rows, flow_keys, group, host_keys, ranks, service_keys
from flowguard.incidents.linking import MAX_INCIDENTS
from flowguard.incidents.times import flow_times
from flowguard.protocols.ip import ACK, BARE_SEGMENT, FIN, PORT_PROTOCOLS, PSH, RST, SYN, TCP, UDP
from flowguard.protocols.registry import COLUMNS
from flowguard.runtime.hashing import text_keys

LISTED = 32  # values named per incident: hosts, ports, names
TCP_HEADERS, OTHER_HEADERS = 64, 32  # bytes per packet
LARGEST_SUM = 2.0**61  # damaged counters must still add up within 64 bits
VALUE_BITS = 62 - MAX_INCIDENTS.bit_length()
COUNTERS = ("src_packets", "src_bytes", "dst_packets", "dst_bytes")
DETAILS = [column.name for column in COLUMNS if column.reported and column.name != "hostname"]


@dataclass(frozen=True)
class Tally:
    """How many different values an incident's flows have, and the commonest with their flows."""

    distinct: int
    top: dict[Any, int]

    @property
    def complete(self) -> bool:
        return 0 < self.distinct == len(self.top)

    @property
    def first(self) -> Any:
        return next(iter(self.top), None)


@dataclass(frozen=True)
class Profile:
    flows: int
    start: int | None  # microseconds
    end: int | None
    score: float  # the mean
    counters: dict[str, int | None]  # COUNTERS, summed
    unanswered: int
    refused: int
    unasked: int  # flows of replies alone
    half_open: int  # TCP connections that the client began and never completed
    captured: bool  # whether all its flows were metered from packets
    first_key: int  # of the flow that started first; of several, the least key
    sources: Tally
    targets: Tally
    services: Tally  # protocol << 16 | port
    answered: Tally  # the services that accepted a connection, or replied to a datagram
    protocols: Tally
    hostnames: Tally
    applications: Tally
    inputs: Tally
    details: dict[str, Any]  # those of DETAILS on which all the flows that state one agree

    @property
    def seconds(self) -> float | None:
        return None if self.start is None or self.end is None else (self.end - self.start) / MICROSECONDS

    @property
    def unasked_mostly(self) -> bool:
        return 2 * self.unasked > self.flows


class _TallyCounter:
    """Counts one column's values for every incident.

    The number of different values is exact. Only each batch's commonest values are remembered by name,
    so among thousands of values, one that is never common in a batch can be undercounted.
    """

    def __init__(self, incidents: int, listed: int = LISTED) -> None:
        self._incidents, self._listed = incidents, listed
        self._seen = [np.empty(0, np.uint64)]
        self._named: list[pa.Table] = []

    def add(self, incident: np.ndarray, values: pa.ChunkedArray | pa.Array) -> None:
        if values.null_count:
            incident = incident[np.asarray(values.is_valid())]
            values = values.drop_null()
        if not len(values):
            return
        # With the incident in the high bits, sorted keys fall into one run per incident.
        keys = incident.astype(np.uint64) << VALUE_BITS | value_keys(values) & (1 << VALUE_BITS) - 1
        value = group(keys)
        rows, counts = first_rows(value), np.bincount(value)
        common = ranks(incident[rows], counts) < 2 * self._listed
        self._seen.append(keys[rows])
        rows = rows[common]
        self._named.append(pa.table({"key": keys[rows], "value": values.take(rows), "flows": counts[common]}))

    def finish(self) -> list[Tally]:
        seen = np.concatenate(self._seen)
        self._seen.clear()
        seen.sort()
        repeated = seen[1:][seen[1:] == seen[:-1]]
        edges = np.arange(self._incidents + 1, dtype=np.uint64) << VALUE_BITS
        distinct = np.diff(np.searchsorted(seen, edges)) - np.diff(np.searchsorted(repeated, edges))
        tops: list[dict[Any, int]] = [{} for _ in range(self._incidents)]
        if self._named:
            named = pa.concat_tables(self._named)
            keys = named["key"].to_numpy()
            value = group(keys)
            rows = first_rows(value)
            counts = np.bincount(value, named["flows"].to_numpy()).astype(np.int64)
            incident = (keys[rows] >> VALUE_BITS).astype(np.intp)
            places = ranks(incident, counts)
            order = np.argsort(places, kind="stable")[: np.count_nonzero(places < self._listed)]
            values = named["value"].take(rows[order])
            if pa.types.is_fixed_size_binary(values.type):
                values = addresses.to_text(values)
            for owner, name, count in zip(
                incident[order].tolist(), values.to_pylist(), counts[order].tolist(), strict=True
            ):
                tops[owner][name] = count
        return [Tally(*tally) for tally in zip(distinct.tolist(), tops, strict=True)]


def value_keys(values: pa.ChunkedArray | pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_binary(values.type):
        return host_keys(addresses.halves(values))
    if pa.types.is_string(values.type):
        return text_keys(values)
    return np.asarray(values).astype(np.uint64)


def profile_incidents(
    batches: Iterable[tuple[np.ndarray, pa.Table]], incidents: int, origins: np.ndarray | None = None
) -> tuple[list[Profile], FirstFlows]:
    """Each incident's profile and first flows, from batches of flagged flows with their incidents.

    `origins` holds the key of the host that each incident comes from, if it has one.
    """
    sums: dict[str, np.ndarray] = {}
    start = np.full(incidents, np.iinfo(np.int64).max)
    end = np.full(incidents, np.iinfo(np.int64).min)
    first_key = np.zeros(incidents, np.uint64)
    tallies: dict[str, _TallyCounter] = {}
    details: dict[str, _TallyCounter] = {}
    keeper = FirstFlowsKeeper(incidents)
    for incident, flows in batches:
        for name, values in _summed(flows).items():
            sums[name] = sums.get(name, 0) + np.bincount(incident, values, incidents)
        timed = np.asarray(flows["start"].is_valid())
        starts, ends = flow_times(flows)
        earlier_start = start.copy()
        np.minimum.at(start, incident[timed], starts[timed])
        first_key[start < earlier_start] = np.iinfo(np.uint64).max
        first = np.flatnonzero(timed & (starts == start[incident]))
        np.minimum.at(first_key, incident[first], flow_keys(flows.take(first)))
        np.maximum.at(end, incident[timed], ends[timed])
        for name, column in tallied(flows, None if origins is None else origins[incident]).items():
            tallies.setdefault(name, _TallyCounter(incidents)).add(incident, column)
        for name in DETAILS:
            if flows[name].null_count < len(flows):
                details.setdefault(name, _TallyCounter(incidents, listed=1)).add(incident, flows[name])
        keeper.add(incident, flows)

    total = {name: np.minimum(values, LARGEST_SUM).tolist() for name, values in sums.items()}
    counted = {name: tally.finish() for name, tally in tallies.items()}
    stated = {name: details[name].finish() for name in DETAILS if name in details}
    profiles = [
        Profile(
            flows=int(keeper.seen[at]),
            start=int(start[at]) if start[at] <= end[at] else None,
            end=int(end[at]) if start[at] <= end[at] else None,
            score=total["score"][at] / int(keeper.seen[at]),
            counters={name: int(total[name][at]) if total[f"has {name}"][at] else None for name in COUNTERS},
            unanswered=int(total["unanswered"][at]),
            refused=int(total["refused"][at]),
            unasked=int(total["unasked"][at]),
            half_open=int(total["half open"][at]),
            first_key=int(first_key[at]),
            captured=not total["exported"][at],
            details={name: own[at].first for name, own in stated.items() if own[at].distinct == 1},
            **{name: tally[at] for name, tally in counted.items()},
        )
        for at in range(incidents)
    ]
    return profiles, keeper.finish()


def carried_data(flows: pa.Table) -> np.ndarray:
    """Whether each flow held more than headers. If not, its application is only a guess from its port."""
    packets, size = (
        sum(numbers(flows, f"{side}_{unit}", 0) for side in ("src", "dst")) for unit in ("packets", "bytes")
    )
    headers = np.where(numbers(flows, "protocol", 0) == TCP, TCP_HEADERS, OTHER_HEADERS)
    return size > packets * (headers + ipv6_extra_bytes(flows))


def _summed(flows: pa.Table) -> dict[str, np.ndarray]:
    counters = {name: numbers(flows, name, -1) for name in COUNTERS}
    reset = numbers(flows, "dst_flags", 0) & (RST | SYN) == RST
    return {
        **{name: np.maximum(values, 0) for name, values in counters.items()},
        **{f"has {name}": values >= 0 for name, values in counters.items()},
        "score": flows["score"].to_numpy(),
        "unanswered": counters["dst_packets"] == 0,
        "unasked": counters["src_packets"] == 0,
        "refused": reset & (counters["dst_packets"] <= 3) & (numbers(flows, "protocol", 0) == TCP),
        "half open": _half_open(flows),
        "exported": np.asarray(flows["row"].is_valid()),
    }


def _half_open(flows: pa.Table) -> np.ndarray:
    flags, packets = numbers(flows, "src_flags", 0), numbers(flows, "src_packets", 0)
    # Where one set of flags stands for both sides, an ACK may be the server's.
    completing = np.where(flows["dst_flags"].is_valid(), ACK | PSH | FIN, PSH | FIN)
    # Without flags, a SYN shows by its options: it is longer than a bare segment, yet holds no data.
    bare = packets * (BARE_SEGMENT + ipv6_extra_bytes(flows))
    sized = (numbers(flows, "src_bytes", 0) > bare) & ~carried_data(flows)
    only_syn = np.where(flags > 0, flags & (SYN | completing) == SYN, sized)
    return only_syn & (packets > 0) & (numbers(flows, "protocol", 0) == TCP)


def tallied(flows: pa.Table, origins: np.ndarray | None = None) -> dict[str, pa.ChunkedArray | pa.Array]:
    protocol, services = numbers(flows, "protocol", 0), service_keys(flows)
    ported = np.isin(protocol, PORT_PROTOCOLS) & np.asarray(flows["dst_port"].is_valid())
    accepted = numbers(flows, "dst_flags", 0) & SYN > 0
    replied = (protocol == UDP) & (numbers(flows, "dst_packets", 0) > 0)
    answered = (accepted | replied) & (numbers(flows, "src_packets", 1) > 0)
    if origins is not None:  # a port on which a scanner takes a call back is not one that it found
        answered &= host_keys(addresses.halves(flows["dst_ip"])) != origins
    return {
        "sources": flows["src_ip"],
        "targets": flows["dst_ip"],
        "services": pa.array(services, mask=~ported),
        "answered": pa.array(services, mask=~(ported & answered)),
        "protocols": flows["protocol"],
        "hostnames": flows["hostname"],
        "applications": pc.if_else(carried_data(flows), flows["application"], None),
        "inputs": flows["input"],
    }
