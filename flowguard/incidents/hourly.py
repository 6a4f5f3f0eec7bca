"""The first step of grouping: each hour's flagged flows, reduced to hourly groups.

An hourly group is what one host did to one service in one hour. Two shapes would make too many, so each
becomes one group: a sweep (one source probing many services) and a crowd (many sources on one target).
Only the groups stay in memory, so a flood costs no more than a single flow.
"""

from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.classes import SUSPICIOUS, attack_class
from flowguard.flows import MICROSECONDS, SIDES, numbers
from flowguard.incidents import keys
from flowguard.incidents.keys import first_rows, group, ranks, totals
from flowguard.incidents.times import flow_times

HOUR = 3600 * MICROSECONDS
CROWD = 10  # sources on one target
SUBNET_CROWD = 100  # sources on one subnet, each with only one or two targets
MAX_APART = 2  # sources that may be kept apart from a crowd
SWEEP = 8  # services probed by one source
REPEATED = 8  # flows to one service that are more than a probe
CONVERSATION = 3  # packets each way that are more than a probe
GROUPS_PER_HOUR = 20_000

SOURCE, TARGET, NOBODY = 0, 1, 2  # whom a group is about


@dataclass(frozen=True)
class HourlyGroups:
    """One row per group. Hosts, subnets and services are keys, and 0 stands for many."""

    timeline: np.ndarray  # groups of different timelines are never linked
    about: np.ndarray  # SOURCE, TARGET or NOBODY
    focus: np.ndarray  # whom it is about: the source, or the target's subnet
    target: np.ndarray
    target_subnet: np.ndarray
    service: np.ndarray
    first: np.ndarray  # seconds
    last: np.ndarray
    verdicts: list[str]
    votes: np.ndarray  # flows of each verdict: [groups, verdicts]


def concatenate_groups(parts: list[HourlyGroups]) -> HourlyGroups:
    """The groups of all batches, with their votes over one sorted list of verdicts."""
    names = sorted({name for part in parts for name in part.verdicts})
    columns = {
        field.name: np.concatenate([getattr(part, field.name) for part in parts])
        for field in fields(HourlyGroups)
        if field.name not in ("verdicts", "votes")
    }
    votes = [part.votes @ np.equal.outer(part.verdicts, names) for part in parts]
    return HourlyGroups(**columns, verdicts=names, votes=np.concatenate(votes))


def group_by_hour(flows: pa.Table, timeline: int) -> tuple[np.ndarray, HourlyGroups]:
    """Each flow's hourly group, and the groups."""
    encoded = flows["verdict"].combine_chunks().dictionary_encode()
    names, verdict = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    hour = flow_times(flows)[0] // HOUR
    pair, source, target, subnet = _orient(flows, hour)
    called_scan = np.array([attack_class(name).probes for name in names])[verdict]
    suspicious = np.equal(names, SUSPICIOUS)[verdict]
    # A flow that "talked" held a real exchange, and so is more than a probe.
    talked = ~called_scan
    for side in SIDES:
        talked &= numbers(flows, f"{side}_packets", 0) >= CONVERSATION

    at_target = group(hour, target)
    crowd = _in_crowd(first_rows(pair), at_target, hour, source, subnet)[pair]
    if crowd.any():
        crowd &= ~_stands_out(pair, at_target, verdict, suspicious, talked)
    about = np.where(crowd, TARGET, SOURCE)
    focus = np.where(crowd, subnet, source)
    service = keys.service_keys(flows) + 1

    in_focus = group(hour, about, focus)
    swept = _in_sweep(in_focus, group(in_focus, target, service), called_scan, talked)
    pooled = (source == 0) & (target == 0)  # no addresses
    target[swept] = service[swept] = 0

    hourly = group(hour, about, focus, target, service)
    heads = first_rows(hourly)
    # Those flows, and the smallest groups of an hour that has too many, make one group per verdict.
    pooled |= (ranks(group(hour[heads]), np.bincount(hourly)) >= GROUPS_PER_HOUR)[hourly]
    if pooled.any():
        about[pooled] = NOBODY
        focus[pooled] = target[pooled] = service[pooled] = 0
        hourly = group(hour, about, focus, target, service, np.where(pooled, verdict, 0))
        heads = first_rows(hourly)

    start, end = flow_times(flows)
    votes = np.bincount(hourly * len(names) + verdict, minlength=len(heads) * len(names))
    return hourly, HourlyGroups(
        timeline=np.full(len(heads), timeline),
        about=about[heads],
        focus=focus[heads],
        target=target[heads],
        target_subnet=subnet[heads],
        service=service[heads],
        first=keys.extremes(np.minimum, hourly, start) // MICROSECONDS,
        last=keys.extremes(np.maximum, hourly, end) // MICROSECONDS,
        verdicts=names,
        votes=votes.reshape(-1, len(names)),
    )


def _orient(flows: pa.Table, hour: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each flow's pair of hosts, and that pair's source, target and target subnet.

    The source is the host that opened most of the pair's flows, so that a reverse shell or a
    "port unreachable" stays with the attack that caused it. A flow of replies alone counts as its
    server's doing, which makes a reflected flood a crowd.
    """
    client, server = (keys.host_keys(addresses.halves(flows[f"{side}_ip"])) for side in SIDES)
    pair = group(hour, np.minimum(client, server), np.maximum(client, server))
    unasked = numbers(flows, "src_packets", 1) == 0
    sender = np.where(unasked, server, client)
    against_first = sender != sender[first_rows(pair)][pair]
    turned = unasked ^ against_first ^ (2 * totals(pair, against_first) > totals(pair))
    client, server = np.where(turned, server, client), np.where(turned, client, server)
    targets = pc.if_else(turned, flows["src_ip"], flows["dst_ip"])
    return pair, client, server, keys.subnet_keys(addresses.halves(targets))


def _in_crowd(
    pairs: np.ndarray, at_target: np.ndarray, hour: np.ndarray, source: np.ndarray, subnet: np.ndarray
) -> np.ndarray:
    """Whether each pair, given by its first flow, says more about its target than about its source."""
    hour = hour[pairs]
    fan_out = totals(group(hour, source[pairs]))
    fan_in = totals(at_target[pairs])
    scattered = (fan_out <= 2) & (fan_in < CROWD)
    on_subnet = totals(group(hour, subnet[pairs]), scattered)
    return ((fan_in >= CROWD) & (fan_in > fan_out)) | (scattered & (on_subnet >= SUBNET_CROWD))


def _stands_out(
    pair: np.ndarray, at_target: np.ndarray, verdict: np.ndarray, suspicious: np.ndarray, talked: np.ndarray
) -> np.ndarray:
    """Whether each flow's source is one of a few that do something else, under cover of a crowd."""
    flows = totals(pair)
    sources_alike = totals(group(at_target, verdict), 1 / flows)
    different = (2 * sources_alike < totals(at_target, 1 / flows)) & ~suspicious
    apart = (totals(pair, different) > 0.8 * flows) & ((flows >= REPEATED) | (totals(pair, talked) > 0))
    return apart & (totals(at_target, apart / flows) < MAX_APART + 0.5)


def _in_sweep(
    focus: np.ndarray, to_service: np.ndarray, called_scan: np.ndarray, talked: np.ndarray
) -> np.ndarray:
    """Whether each flow is one of many probes. `to_service` groups the flows of one focus to one service."""
    probe = (totals(to_service) < REPEATED) & (totals(to_service, talked) == 0)
    heads = first_rows(to_service)
    sweeping = np.bincount(focus[heads], probe[heads]) >= SWEEP
    return sweeping[focus] & (probe | called_scan)
