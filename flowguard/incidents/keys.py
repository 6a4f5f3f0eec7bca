"""Grouping rows by 64-bit keys, without a Python loop."""

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.protocols.ip import ICMP, ICMPV6
from flowguard.runtime.hashing import combine, scramble
from flowguard.runtime.numbering import dense_ids

_SIZES = ("duration", "dst_packets", "src_packets", "dst_bytes", "src_bytes")


def host_keys(words: np.ndarray) -> np.ndarray:
    """A key per address, given as halves. IPv4 addresses differ within the key's low 48 bits."""
    high, low = words[:, 0], words[:, 1]
    return low ^ scramble(scramble(high) ^ (low >> 48))


def subnet_keys(words: np.ndarray) -> np.ndarray:
    """A key per IPv4 /24 or IPv6 /64."""
    return np.where(words[:, 0] == 0, words[:, 1] >> 8, scramble(words[:, 0]))


def service_keys(flows: pa.Table) -> np.ndarray:
    """Protocol and server port as one number."""
    return numbers(flows, "protocol", 0) << 16 | numbers(flows, "dst_port", 0)


def flow_identity(flows: pa.Table) -> list[np.ndarray]:
    """The columns that tell a flow from any other. Event and incident ids are made from them."""
    return [*beginnings(flows), numbers(flows, "repeat", 0)]


def beginnings(flows: pa.Table) -> list[np.ndarray]:
    """What a flow's first packet shows. Later ones can turn the flow round, or answer an ICMP request."""
    protocol = numbers(flows, "protocol", -1)
    server_port = np.where(np.isin(protocol, (ICMP, ICMPV6)), -1, numbers(flows, "dst_port", -1))
    client = combine(*addresses.halves(flows["src_ip"]).T, numbers(flows, "src_port", -1))
    server = combine(*addresses.halves(flows["dst_ip"]).T, server_port)
    return [numbers(flows, "start", -1), protocol, np.minimum(client, server), np.maximum(client, server)]


def repeats(flows: pa.Table, in_time_order: bool) -> np.ndarray:
    """A number that tells apart flows with the same beginning, as coarse clocks make them.

    They are numbered by size, which takes having them all at hand. Any other flow is known by its row.
    """
    timed = np.asarray(flows["start"].is_valid()) & in_time_order
    # Nearly every flow is alone at its start, which is quick to see.
    tied = np.flatnonzero(timed & (totals(group(numbers(flows, "start", -1))) > 1))
    names = ["start", "protocol", "src_ip", "src_port", "dst_ip", "dst_port", *_SIZES]
    alike = flows.select(names).take(tied)
    beginning = group(*beginnings(alike))
    repeated = np.flatnonzero(totals(beginning) > 1)
    by_size = repeated[np.lexsort([alike[name].take(repeated).to_numpy() for name in _SIZES])]
    places = np.where(timed, 0, numbers(flows, "row", 0))
    places[tied[by_size]] = ranks(beginning[by_size])
    return places


def flow_keys(flows: pa.Table) -> np.ndarray:
    return combine(*flow_identity(flows))


def group(*columns: np.ndarray) -> np.ndarray:
    """Each row's group, numbered from 0 in order of first appearance."""
    return dense_ids(combine(*columns) if len(columns) > 1 else columns[0]).astype(np.intp)


def first_rows(groups: np.ndarray) -> np.ndarray:
    """The first row of each group, for groups numbered by `group`."""
    highest, is_first = np.maximum.accumulate(groups), np.ones(len(groups), bool)
    np.not_equal(highest[1:], highest[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)


def totals(groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each row, the size or the summed weight of its group."""
    return np.bincount(groups, weights)[groups]


def ranks(groups: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
    """Each row's place in its group, from 0: largest size first, then in row order."""
    order = np.argsort(groups, kind="stable") if sizes is None else np.lexsort((-sizes, groups))
    counts = np.bincount(groups)
    places = np.empty(len(groups), np.intp)
    places[order] = np.arange(len(groups)) - np.repeat(np.cumsum(counts) - counts, counts)
    return places


def among_largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """Whether each size is one of the `count` largest. Of equal ones, the first win."""
    return ranks(np.zeros(len(sizes), np.intp), sizes) < count


def extremes(operation: np.ufunc, groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The minimum or maximum of each group's values, for groups numbered from 0 with none empty."""
    result = np.empty(groups.max(initial=-1) + 1, values.dtype)
    result[groups] = values
    operation.at(result, groups, values)
    return result


def fair_share(sizes: np.ndarray, budget: int) -> int:
    """The greatest length that lists can be cut to, and fit the budget together."""
    sizes = np.sort(sizes)
    shares = (budget - (np.cumsum(sizes) - sizes)) // np.arange(len(sizes), 0, -1)
    return int(shares[sizes > shares][0]) if (sizes > shares).any() else budget
