"""The look-ups in a log's DNS answers, announced as those in packets are."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.protocols.announcements import Announced
from flowguard.protocols.dns_answers import ANSWERS_SEEN, DNS_PORT, LOOKUP, LOOKUP_LIFE, lookup_key
from flowguard.protocols.hardware import is_ipv4
from flowguard.protocols.hostname import HOSTNAME
from flowguard.protocols.logs import Arrays, logged_times
from flowguard.protocols.patterns import matches
from flowguard.protocols.spelling import as_from_packets

_ADDRESS = r"^(?:[\d.]+|[\da-fA-F:.]*:[\da-fA-F:.]*)$"


def logged_lookups(rows: Arrays, names: pa.Array, answers: pa.Array) -> Iterator[Announced]:
    """`answers` are lists of addresses and aliases. Tools differ on which end is an answer's source."""
    to_resolver, from_resolver = (
        np.asarray(pc.equal(rows[f"{side}_port"], DNS_PORT).fill_null(False)) for side in ("dst", "src")
    )
    listed = pc.split_pattern(pc.if_else(to_resolver | from_resolver, answers, None), ",")
    items = listed.flatten()
    found = addresses.from_text(pc.if_else(matches(items, _ADDRESS), items, None))
    row = pc.list_parent_indices(listed).filter(found.is_valid()).to_numpy()
    client = addresses.halves(pc.if_else(to_resolver, rows["src_ip"], rows["dst_ip"]))[row].T
    since = logged_times(rows)[row]
    keys = lookup_key(*client, *addresses.halves(found.drop_null()).T)
    names = as_from_packets(names, HOSTNAME).take(row)
    yield Announced(LOOKUP, keys, since, since + LOOKUP_LIFE, names)
    seen = pc.if_else(names.is_valid(), "-", None)
    yield Announced(ANSWERS_SEEN, is_ipv4(*client).astype(np.uint64), since, since + LOOKUP_LIFE, seen)
