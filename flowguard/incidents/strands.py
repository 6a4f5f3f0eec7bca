"""The first step of grouping: an hour's flagged flows, gathered into strands.

A strand is what one host did to one service in one hour. The two shapes that would make too many are
collapsed at once: a sweep (one source probing many services) and a crowd (many sources on one target).
Only strands stay in memory, so a flood costs no more than a single flow.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.classes import SUSPICIOUS
from flowguard.flows import MICROSECONDS, numbers
from flowguard.incidents.keys import firsts, group, host_keys, ranks, reduce, subnet_keys, totals

HOUR = 3600 * MICROSECONDS
# A damaged record may claim any time. These limits keep it printable in every format.
LONGEST = 1e9  # seconds
LATEST = 253_402_300_799 * MICROSECONDS  # the end of the year 9999
CROWD = 10  # sources on one target
SUBNET_CROWD = 100  # single-minded sources on one subnet
LONERS = 2  # sources that may stand apart from a crowd
SWEEP = 8  # services probed by one source
REPEATED = 8  # flows to one service that are more than a probe
CONVERSATION = 3  # packets each way that are more than a probe
STRANDS_PER_HOUR = 20_000

SOURCE, TARGET, NOBODY = 0, 1, 2  # whom a strand is about


@dataclass(frozen=True)
class Strands:
    """One row per strand. Hosts, subnets and services are keys, and 0 stands for many."""

    timeline: np.ndarray
    side: np.ndarray
    focus: np.ndarray  # the source, or the target's subnet
    peer: np.ndarray  # the target
    peer_subnet: np.ndarray
    service: np.ndarray
    first: np.ndarray  # seconds
    last: np.ndarray
    votes: np.ndarray  # flows of each verdict: [strands, verdicts]


def spans(flows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's start and end in microseconds; 0 stands in for a missing start or duration."""
    start = numbers(flows, "start", 0)
    seconds = np.clip(np.nan_to_num(flows["duration"].to_numpy()), 0, LONGEST)
    end = start + np.rint(seconds * MICROSECONDS).astype(np.int64)
    return np.minimum(start, LATEST), np.minimum(end, LATEST)


def services(flows: pa.Table) -> np.ndarray:
    """Protocol and server port as one number."""
    return numbers(flows, "protocol", 0) << 16 | numbers(flows, "dst_port", 0)


def gather(
    flows: pa.Table, verdict: np.ndarray, names: list[str], timeline: int
) -> tuple[np.ndarray, Strands]:
    """Each flow's strand, and the strands. `verdict` indexes `names`."""
    start, end = spans(flows)
    hour = start // HOUR
    pair, source, target, subnet = _orient(flows, hour)
    called_scan, unnamed = (np.equal(names, name)[verdict] for name in ("scan", SUSPICIOUS))
    exchanged = np.minimum(numbers(flows, "src_packets", 0), numbers(flows, "dst_packets", 0))
    talked = (exchanged >= CONVERSATION) & ~called_scan

    at_target = group(hour, target)
    crowd = _in_crowd(firsts(pair), at_target, hour, source, subnet)[pair]
    if crowd.any():
        crowd &= ~_stands_out(pair, at_target, verdict, unnamed, talked)
    side = np.where(crowd, TARGET, SOURCE)
    focus = np.where(crowd, subnet, source)
    peer, service = target.copy(), services(flows) + 1

    in_focus = group(hour, side, focus)
    swept = _in_sweep(in_focus, group(in_focus, peer, service), called_scan, talked)
    peer[swept] = service[swept] = 0

    strand = group(hour, side, focus, peer, service)
    heads = firsts(strand)
    nameless = (source == 0) & (target == 0)
    nameless |= (ranks(group(hour[heads]), np.bincount(strand)) >= STRANDS_PER_HOUR)[strand]
    if nameless.any():
        side[nameless] = NOBODY
        focus[nameless] = peer[nameless] = service[nameless] = 0
        strand = group(hour, side, focus, peer, service, np.where(nameless, verdict, 0))
        heads = firsts(strand)

    votes = np.bincount(strand * len(names) + verdict, minlength=len(heads) * len(names))
    return strand, Strands(
        timeline=np.full(len(heads), timeline),
        side=side[heads],
        focus=focus[heads],
        peer=peer[heads],
        peer_subnet=subnet[heads],
        service=service[heads],
        first=reduce(np.minimum, strand, start) // MICROSECONDS,
        last=reduce(np.maximum, strand, end) // MICROSECONDS,
        votes=votes.reshape(-1, len(names)),
    )


def _orient(flows: pa.Table, hour: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each flow's pair of hosts, and that pair's source, target and target subnet.

    The source is the host that opened most of the pair's flows, so that a reverse shell or a
    "port unreachable" stays with the attack that caused it. A flow of replies alone counts as its
    server's doing, which makes a reflected flood a crowd.
    """
    clients, servers = addresses.halves(flows["src_ip"]), addresses.halves(flows["dst_ip"])
    client, server = host_keys(clients), host_keys(servers)
    pair = group(hour, np.minimum(client, server), np.maximum(client, server))
    unasked = numbers(flows, "src_packets", 1) == 0
    sender = np.where(unasked, server, client)
    against_first = sender != sender[firsts(pair)][pair]
    turned = unasked ^ against_first ^ (2 * totals(pair, against_first) > totals(pair))
    return (
        pair,
        np.where(turned, server, client),
        np.where(turned, client, server),
        np.where(turned, subnet_keys(clients), subnet_keys(servers)),
    )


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
    pair: np.ndarray, at_target: np.ndarray, verdict: np.ndarray, unnamed: np.ndarray, talked: np.ndarray
) -> np.ndarray:
    """Whether each flow's source is one of a few that do something else, under cover of a crowd."""
    flows = totals(pair)
    sources_alike = totals(group(at_target, verdict), 1 / flows)
    different = (2 * sources_alike < totals(at_target, 1 / flows)) & ~unnamed
    apart = (totals(pair, different) > 0.8 * flows) & ((flows >= REPEATED) | (totals(pair, talked) > 0))
    return apart & (totals(at_target, apart / flows) < LONERS + 0.5)


def _in_sweep(
    focus: np.ndarray, thread: np.ndarray, called_scan: np.ndarray, talked: np.ndarray
) -> np.ndarray:
    """Whether each flow is one of many probes. A thread is the flows of one focus to one service."""
    probe = (totals(thread) < REPEATED) & (totals(thread, talked) == 0)
    heads = firsts(thread)
    sweeping = np.bincount(focus[heads], probe[heads]) >= SWEEP
    return sweeping[focus] & (probe | called_scan)
