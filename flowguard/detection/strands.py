"""The first step of grouping: an hour's flagged flows, gathered into strands.

A strand is what one host did to one service in one hour. The two shapes that would make too many are
collapsed at once: a sweep (one source probing many services) and a crowd (many sources on one target).
Only strands stay in memory, so a flood costs no more than a single flow.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.detection.keys import firsts, group, host_keys, ranks, reduce, subnet_keys, totals
from flowguard.flows import MICROSECONDS, numbers

HOUR = 3600 * MICROSECONDS
CROWD = 10  # sources on one target
SUBNET_CROWD = 100  # single-minded sources on one subnet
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
    peer: np.ndarray  # the target of a source
    peer_subnet: np.ndarray
    service: np.ndarray
    first: np.ndarray  # seconds
    last: np.ndarray
    votes: np.ndarray  # flows of each verdict: [strands, verdicts]


def spans(flows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's start and end in microseconds; 0 stands in for a missing start or duration."""
    start = numbers(flows, "start", 0)
    seconds = np.clip(np.nan_to_num(flows["duration"].to_numpy()), 0, 1e9)
    return start, start + np.rint(seconds * MICROSECONDS).astype(np.int64)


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
    crowd = _in_crowd(firsts(pair), hour, source, target, subnet)[pair]
    side = np.where(crowd, TARGET, SOURCE)
    focus = np.where(crowd, subnet, source)
    peer = np.where(crowd, 0, target)
    service = services(flows) + 1

    called_scan = np.array([name == "scan" for name in names])[verdict]
    swept = _in_sweep(flows, called_scan, group(hour, side, focus), group(hour, side, focus, peer, service))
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
    "port unreachable" stays with the attack that caused it.
    """
    clients, servers = addresses.halves(flows["src_ip"]), addresses.halves(flows["dst_ip"])
    client, server = host_keys(clients), host_keys(servers)
    pair = group(hour, np.minimum(client, server), np.maximum(client, server))
    against_first = client != client[firsts(pair)][pair]
    turned = against_first ^ (2 * totals(pair, against_first) > totals(pair))
    return (
        pair,
        np.where(turned, server, client),
        np.where(turned, client, server),
        np.where(turned, subnet_keys(clients), subnet_keys(servers)),
    )


def _in_crowd(
    pairs: np.ndarray, hour: np.ndarray, source: np.ndarray, target: np.ndarray, subnet: np.ndarray
) -> np.ndarray:
    """Whether each pair, given by its first flow, says more about its target than about its source."""
    hour = hour[pairs]
    fan_out = totals(group(hour, source[pairs]))
    fan_in = totals(group(hour, target[pairs]))
    single_minded = fan_out <= 2
    on_subnet = totals(group(hour, subnet[pairs]), single_minded)
    return ((fan_in >= CROWD) & (fan_in > fan_out)) | (single_minded & (on_subnet >= SUBNET_CROWD))


def _in_sweep(flows: pa.Table, called_scan: np.ndarray, focus: np.ndarray, thread: np.ndarray) -> np.ndarray:
    """Whether each flow is one of many probes. A thread is the flows of one focus to one service."""
    exchanged = np.minimum(numbers(flows, "src_packets", 0), numbers(flows, "dst_packets", 0))
    talked = (exchanged >= CONVERSATION) & ~called_scan
    probe = (totals(thread) < REPEATED) & (totals(thread, talked) == 0)
    heads = firsts(thread)
    sweeping = np.bincount(focus[heads], probe[heads]) >= SWEEP
    return sweeping[focus] & (probe | called_scan)
