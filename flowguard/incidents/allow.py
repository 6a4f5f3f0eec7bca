"""The allow-list: traffic that the user knows to be normal."""

import ipaddress
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from pathlib import Path

import numpy as np
import pyarrow as pa

from flowguard.classes import BENIGN, INDICATOR, SUSPICIOUS
from flowguard.errors import UsageError
from flowguard.incidents.indicator_files import decoded
from flowguard.incidents.patterns import (
    Pattern,
    PatternIndex,
    host_term,
    network_term,
    port_terms,
    protocol_term,
    verdict_term,
)
from flowguard.protocols.ip import SCTP, TCP, UDP

MAX_BYTES = 1 << 20
KEYWORDS = ("from", "to", "port", "host", "class")
PROTOCOLS_BY_SUFFIX = {"tcp": TCP, "udp": UDP, "sctp": SCTP, None: None}
PORTS = re.compile(r"(?P<low>[0-9]{1,9})(-(?P<high>[0-9]{1,9}))?(/(?P<protocol>tcp|udp|sctp))?")
HOST_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)*[a-z0-9_-]+\.?")
ADDRESS_LIKE = re.compile(r"[0-9.*-]+(/.*)?|.*:.*")

Choices = list[Pattern]  # the ways to meet one condition of a rule


@dataclass(frozen=True)
class Rule:
    line: int
    text: str
    comment: str
    patterns: tuple[Pattern, ...]  # a flow must fit one of them


@dataclass(frozen=True)
class AllowList:
    rules: tuple[Rule, ...]

    def match(self, flows: pa.Table) -> np.ndarray:
        """For each scored flow, the index of the first rule that allows it, or -1."""
        return self._index.first_match(flows)

    @cached_property
    def _index(self) -> PatternIndex:
        return PatternIndex([rule.patterns for rule in self.rules])


def load_allow_list(path: Path, classes: Collection[str]) -> AllowList:
    """Read one rule a line. `classes` are the names that a rule may give."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the allow-list {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"the allow-list {path} is larger than {MAX_BYTES >> 20} MiB")
    known = {name.lower() for name in (*classes, SUSPICIOUS, INDICATOR)}
    rules = []
    for number, line in enumerate(re.split(r"\r\n?|\n", decoded(content)), 1):
        text, _, comment = line.partition("#")
        try:
            conditions = list(_conditions(shlex.split(text.lower()), known))
        except ValueError as error:
            raise UsageError(f"{path} line {number}: {error}") from error
        if conditions:
            rules.append(Rule(number, text.strip(), comment.strip(), _patterns(conditions)))
    return AllowList(tuple(rules))


def _patterns(conditions: list[Choices]) -> tuple[Pattern, ...]:
    """Every way to meet all the conditions. Two addresses are the two ends, so no column serves twice."""
    ways = (tuple(chain(*choice)) for choice in product(*conditions))
    return tuple(way for way in ways if len({view.column for view, _ in way}) == len(way))


def _conditions(words: list[str], classes: set[str]) -> Iterator[Choices]:
    seen: list[str] = []
    remaining = iter(words)
    for word in remaining:
        kind, value = (word, next(remaining, "")) if word in KEYWORDS else (_kind_of(word, classes), word)
        if not value:
            raise ValueError(f"'{kind}' needs a value after it")
        # Two addresses are the two ends. Any other repeat was meant as "or", and would match nothing.
        if seen.count(kind) >= (2 if kind == "address" else 1):
            raise ValueError(f"a flow must match the whole line, so put '{value}' on a line of its own")
        seen.append(kind)
        if sum(map(seen.count, ("address", "from", "to"))) > 2:
            raise ValueError(f"a flow has only two ends, so put '{value}' on a line of its own")
        if kind == "port":
            yield _port(value)
        elif kind == "host":
            yield _host(value)
        elif kind == "class":
            yield _class(value, classes)
        else:
            yield _address(value, {"from": ["src_ip"], "to": ["dst_ip"]}.get(kind, ["src_ip", "dst_ip"]))


def _kind_of(word: str, classes: set[str]) -> str:
    if PORTS.fullmatch(word):
        return "port"
    if ADDRESS_LIKE.fullmatch(word):
        return "address"
    if word in classes:
        return "class"
    if "." in word:
        return "host"
    raise ValueError(f"'{word}' is not an address, a port, a host name or a class ({_listed(classes)})")


def _listed(classes: set[str]) -> str:
    return ", ".join(sorted(classes - {BENIGN}))


def _address(value: str, ends: list[str]) -> Choices:
    try:
        network = ipaddress.ip_network(value, strict=False)
    except ValueError:
        raise ValueError(f"'{value}' is not an address or a CIDR range") from None
    return [(network_term(end, network),) for end in ends]


def _port(value: str) -> Choices:
    match = PORTS.fullmatch(value)
    low, high = (int(match["low"]), int(match["high"] or match["low"])) if match else (1, 0)
    if not match or not low <= high <= 0xFFFF:
        raise ValueError(f"'{value}' is not a port from 0 to 65535, such as 443, 53/udp or 6000-6010")
    protocol = protocol_term(PROTOCOLS_BY_SUFFIX[match["protocol"]])
    return [(ports, protocol) for ports in port_terms(low, high)]


def _host(value: str) -> Choices:
    if not HOST_NAME.fullmatch(value) or value.rstrip(".").rpartition(".")[2].isdigit():
        raise ValueError(f"'{value}' is not a host name, such as www.example.com or *.example.com")
    return [(host_term(value.rstrip(".")),)]


def _class(value: str, classes: set[str]) -> Choices:
    if value not in classes:
        raise ValueError(f"'{value}' is not one of the model's classes ({_listed(classes)})")
    return [(verdict_term(value),)]
