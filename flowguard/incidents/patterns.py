"""Finding the first of many rules that each flow fits, by look-up and not rule by rule.

A range becomes an exact value once a flow is seen through the right view: 10.0.0.0/8 is the address without
its last 24 bits. So the time grows with the number of different views, which is small, and not of rules.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.protocols.ip import PORT_PROTOCOLS, TCP
from flowguard.runtime.hashing import combine

BATCH_ROWS = 1 << 17  # each view of a batch is held in memory
ANY_WITH_PORTS = 1  # the detail of a protocol's view that tells only whether it has ports


class View(NamedTuple):
    column: str
    detail: int = 0  # an address's or port's last bits that are dropped; a name's last labels that are kept


Term = tuple[View, Any]  # the value that the view must have
Pattern = tuple[Term, ...]


def network_term(end: str, network: addresses.Network) -> Term:
    return View(end, network.max_prefixlen - network.prefixlen), addresses.first_address(network).to_bytes(16)


def port_terms(low: int, high: int) -> Iterator[Term]:
    """A range of ports, as blocks that each start at a multiple of their size."""
    while low <= high:
        bits = (high - low + 1).bit_length() - 1
        while low % (1 << bits):
            bits -= 1
        yield View("dst_port", bits), low >> bits
        low += 1 << bits


def protocol_term(protocol: int | None) -> Term:
    """None stands for any that has ports."""
    return (View("protocol", ANY_WITH_PORTS), True) if protocol is None else (View("protocol"), protocol)


def host_term(name: str) -> Term:
    if name.startswith("*."):
        return View("hostname", name.count(".")), name[2:]
    return View("hostname"), name


def verdict_term(verdict: str) -> Term:
    return View("verdict"), verdict


def _seen_through(view: View, flows: pa.Table) -> pa.Array | pa.ChunkedArray:
    column, detail = view
    if column == "verdict":
        return pc.utf8_lower(flows[column])
    if column == "dst_port":
        return pa.array(numbers(flows, column, -1) >> detail)
    if column == "protocol":
        protocol = numbers(flows, column, TCP)
        return pa.array(np.isin(protocol, PORT_PROTOCOLS) if detail == ANY_WITH_PORTS else protocol)
    if column == "hostname":
        encoded = flows[column].combine_chunks().dictionary_encode()
        names = pc.utf8_lower(pc.replace_substring_regex(encoded.dictionary, r"\.?(:[0-9]+)?$", ""))
        if detail:
            domain = r"\.(?P<domain>[^.]*" + r"\.[^.]*" * (detail - 1) + ")$"
            names = pc.struct_field(pc.extract_regex(names, domain), "domain")
        return names.take(encoded.indices)
    mask = np.array(divmod((1 << 128) - (1 << detail), 1 << 64), np.uint64)
    networks = addresses.from_halves(addresses.halves(flows[column]) & mask)
    return pc.if_else(flows[column].is_valid(), networks, None)


class PatternIndex:
    def __init__(self, rules: Sequence[Sequence[Pattern]]) -> None:
        self._rule_count = len(rules)
        if rules:
            import pandas as pd  # slow to import, and most scans have no list
        codes: dict[View, dict[Any, int]] = defaultdict(dict)  # numbers each view's values
        firsts: dict[tuple[View, ...], dict[tuple[int, ...], int]] = defaultdict(dict)
        for rule, patterns in enumerate(rules):
            for pattern in map(sorted, patterns):
                values = tuple(codes[view].setdefault(value, len(codes[view])) for view, value in pattern)
                firsts[tuple(view for view, _ in pattern)].setdefault(values, rule)
        self._values = {view: pa.array(list(values)) for view, values in codes.items()}
        # For each set of views that patterns use: their values as one key, and the first rule with each.
        self._shapes = {
            views: (pd.Index(combine(*np.array(list(first)).T)), np.array(list(first.values())))
            for views, first in firsts.items()
        }

    def first_match(self, flows: pa.Table) -> np.ndarray:
        """For each flow, the index of the first rule with a pattern that it fits, or -1."""
        found = np.full(len(flows), self._rule_count)
        for offset in range(0, len(flows), BATCH_ROWS):
            batch = flows.slice(offset, BATCH_ROWS)
            codes = {view: self._codes(view, batch) for view in self._values}
            hits = {view: np.flatnonzero(codes[view] >= 0) for view in codes}
            for views, (keys, rules) in self._shapes.items():
                rows = min((hits[view] for view in views), key=len)
                if len(rows):
                    places = keys.get_indexer(
                        combine(*(codes[view][rows].astype(np.int64) for view in views))
                    )
                    rows, places = rows[places >= 0] + offset, places[places >= 0]
                    found[rows] = np.minimum(found[rows], rules[places])
        return np.where(found < self._rule_count, found, -1)

    def _codes(self, view: View, flows: pa.Table) -> np.ndarray:
        seen = _seen_through(view, flows)
        return np.asarray(pc.index_in(seen, self._values[view].cast(seen.type)).fill_null(-1))
