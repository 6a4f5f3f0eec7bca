"""What is known of the Internet's names and addresses, from a shipped table. docs/domains.md describes it."""

import functools
import ipaddress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import halves, is_ipv4
from flowguard.runtime.hashing import text_keys

TABLE = Path(__file__).with_name("internet.npz")
CLOUD_RESOLVERS = (ipaddress.ip_network("2606:4700:4700::/48"),)  # Cloudflare's own, inside its ranges


class NameKind(IntEnum):
    NO_NAME = 0
    ADDRESS = 1  # written in place of a name
    NOT_PUBLIC = 2  # under no top-level domain, as printer.lan is
    UNLISTED = 3
    POPULAR = 4
    HOSTING = 5  # under a host that anyone can rent
    DYNAMIC_DNS = 6
    TUNNEL = 7
    ADDRESS_ECHO = 8  # tells its callers their public address
    SHORTENER = 9
    SHARING = 10  # anyone can put a text or a file there


RANKS = (0, 1_000, 5_000, 10_000, 20_000, 100_000)  # "among the top so many"; 0 is unranked

# An entry of the table is a name's hash, whose last byte gives way to these.
KIND_MASK, RANK_SHIFT, RANK_MASK = 0x0F, 4, 0x07  # a NameKind or 0, and a place in RANKS
SUFFIX = 0x80  # the names under it have different owners
MAX_LABELS = 8  # of an entry

_FACTS = np.uint64(0xFF)
_ADDRESS = r"^\d+\.\d+\.\d+\.\d+$|:.*:"
# What-is-my-address services are too many to list, but most say in their domain what they are.
_ECHO_WORDS = (
    r"^(ip|\w*geo-?ip[\w-]*|\w*(my|check|get|show)-?ip(-?(addr\w*|info|v[46])|\d*)"
    r"|ip-?(api|info|who|echo|addr|check|lookup)[\w-]*)\."
)


class KnownNames(NamedTuple):
    kind: np.ndarray  # uint8: NameKind
    rank: np.ndarray  # int32: one of RANKS
    domain: pa.Array  # the part that one owner holds, or all of a name that has no such part


def look_up_names(names: pa.Array | pa.ChunkedArray) -> KnownNames:
    """A name takes after the domains above it, but not after one that hands out names to others."""
    if isinstance(names, pa.ChunkedArray):
        names = names.combine_chunks()
    encoded = names.fill_null("").dictionary_encode()
    distinct = pc.ascii_rtrim(pc.ascii_lower(encoded.dictionary), ".").cast(pa.string())
    labels = pc.split_pattern(distinct, ".", max_splits=MAX_LABELS + 1, reverse=True)
    kind, rank, owned = _walk_down(labels)

    is_address = np.asarray(pc.match_substring_regex(distinct, _ADDRESS))
    is_empty = np.asarray(pc.equal(distinct, ""))
    kind[is_address], kind[is_empty] = NameKind.ADDRESS, NameKind.NO_NAME
    domain = pc.if_else(is_address, distinct, _endings(labels, np.arange(len(labels)), owned))
    kind[(kind == NameKind.UNLISTED) & np.asarray(pc.match_substring_regex(domain, _ECHO_WORDS))] = (
        NameKind.ADDRESS_ECHO
    )
    rows = encoded.indices.to_numpy()
    return KnownNames(kind[rows], rank[rows], pc.if_else(is_empty, None, domain).take(rows))


def in_cloud(addresses: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Whether each address belongs to a large cloud or content delivery network."""
    words, table = halves(addresses), _table()
    # Each list alternates the start of a range and the first value after it.
    ipv4 = np.searchsorted(table["ipv4"], words[:, 1].astype(np.uint32), side="right")
    ipv6 = np.searchsorted(table["ipv6"], words[:, 0], side="right")
    return np.where(is_ipv4(words), ipv4, ipv6) % 2 == 1


def name_keys(names: pa.Array) -> np.ndarray:
    return text_keys(names) & ~_FACTS


@functools.cache
def _table() -> dict[str, np.ndarray]:
    with np.load(TABLE) as arrays:
        return dict(arrays)


def _facts(names: pa.Array) -> np.ndarray:
    """Each name's last byte in the table, or 0."""
    entries, keys = _table()["names"], name_keys(names)
    nearest = entries[np.minimum(np.searchsorted(entries, keys), len(entries) - 1)]
    return np.where(nearest & ~_FACTS == keys, nearest & _FACTS, 0).astype(np.uint8)


def _endings(labels: pa.ListArray, rows: np.ndarray, count: np.ndarray | int) -> pa.Array:
    """The last `count` labels of each of these names."""
    offsets = labels.offsets.to_numpy()
    sizes = np.minimum(count, np.diff(offsets)[rows])
    bounds = np.append(0, np.cumsum(sizes))
    places = np.arange(bounds[-1]) + np.repeat(offsets[rows + 1] - bounds[1:], sizes)
    return pc.binary_join(pa.ListArray.from_arrays(bounds, labels.values.take(places)), ".")


def _walk_down(labels: pa.ListArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each name's kind and rank, and how many labels its domain has. A longer ending overrules a shorter."""
    sizes = np.diff(labels.offsets.to_numpy())
    kind = np.full(len(sizes), NameKind.NOT_PUBLIC, np.uint8)
    rank, owned, rented = np.zeros(len(sizes), np.int32), np.full(len(sizes), 2), np.zeros(len(sizes), bool)
    for depth in range(1, min(sizes.max(initial=0), MAX_LABELS) + 1):
        rows = np.flatnonzero(sizes >= depth)
        facts = _facts(_endings(labels, rows, depth))
        listed_kind, listed_rank = facts & KIND_MASK, np.take(RANKS, facts >> RANK_SHIFT & RANK_MASK)
        is_whole, is_suffix = sizes[rows] == depth, facts & SUFFIX > 0

        under_suffix = rows[is_suffix & ~is_whole]
        owned[under_suffix], rank[under_suffix] = depth + 1, 0
        rented[rows[is_suffix & (listed_kind >= NameKind.HOSTING)]] = True
        ranked = (listed_rank > 0) & (is_whole | ~(rented[rows] | is_suffix))
        rank[rows[ranked]] = listed_rank[ranked]
        # A rented name that is itself among the most asked for is some large service's.
        kind[rows[ranked & (kind[rows] <= NameKind.HOSTING)]] = NameKind.POPULAR
        kind[rows[listed_kind > 0]] = listed_kind[listed_kind > 0]
    return kind, rank, owned
