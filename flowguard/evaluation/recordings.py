"""A folder of recordings with a labels.csv, and the rule that gives each flow its class."""

import csv
import io
import ipaddress
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import halves, within
from flowguard.classes import LABELS
from flowguard.errors import InputError
from flowguard.flows import FIELD_PREFIX, numbers
from flowguard.protocols.dns import DNS_PORT
from flowguard.protocols.ip import TCP
from flowguard.protocols.registry import logs_of
from flowguard.readers.exports.parsing.header import HEADER_WITHIN
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.simulation.rows import BENIGN, BOTNET, DOS, SCAN, UNKNOWN

LABELS_FILE = "labels.csv"
ORDINARY_KINDS = ("benign", "background")
IN_FILE = "in-file"
TEXT_COLUMNS = ("format", "attacker", "victim", "port", "ignore", "suricata")
SEPARATORS = ",;\t|"
REST = {"": "unknown", "unknown": "unknown", "benign": "benign"}
SCORED = dict.fromkeys(("", "yes", "true", "1"), True) | dict.fromkeys(("no", "false", "0"), False)
PUBLISHERS_LABELS = {r"^\W*benign": BENIGN, "c&c": BOTNET, "ddos": DOS, "portscan": SCAN}


@dataclass(frozen=True)
class Recording:
    path: Path
    kind: str  # an attack class, benign, background, or in-file
    publisher: str
    fold: int | None = None
    scored: bool = True
    format: str = ""
    attacker: str = ""  # addresses or ranges, space-separated; empty or * matches any
    victim: str = ""
    port: str = ""
    rest: str = "unknown"  # what the flows outside the rule are: benign or unknown
    ignore: str = ""  # servers whose TCP flows are unknown, where the rest would make them benign
    is_excerpt: bool = False  # a few connections of one ordinary application
    suricata: str = ""  # what Suricata said of it: threat, other or none
    origin: str = ""  # its repository and licence, for credit

    @property
    def may_be_ordinary(self) -> bool:
        return self.kind in (*ORDINARY_KINDS, IN_FILE)

    @property
    def has_bystanders(self) -> bool:
        return self.rest == "benign" and not self.may_be_ordinary

    def read(self, options: ReadOptions | None = None) -> tuple[pa.Table, np.ndarray]:
        """Its flows, and each one's position in LABELS, or UNKNOWN."""
        others = (
            self.path.with_name(self.path.name.replace("conn.", f"{log.name}.")) for log in logs_of("zeek")
        )
        paths = dict.fromkeys([self.path, *filter(Path.is_file, others)])
        options = replace(options or ReadOptions(), keep_fields=self.kind == IN_FILE)
        flows, reports = read_table([str(path) for path in paths], options)
        if reports[0].error:
            raise InputError(f"{self.path}: {reports[0].error}")
        labels = self._labels(flows).astype(np.int8)
        if self.ignore:
            ignored = _among(halves(flows["dst_ip"]), self.ignore) & (numbers(flows, "protocol", 0) == TCP)
            labels[ignored & (labels == BENIGN)] = UNKNOWN
        return flows, labels

    def _labels(self, flows: pa.Table) -> np.ndarray:
        if self.kind in ORDINARY_KINDS:
            return np.full(len(flows), BENIGN)
        if self.kind == IN_FILE:
            return self._publishers_labels(flows)
        rest: Any = BENIGN if self.rest == "benign" else UNKNOWN
        if self.kind == LABELS[BOTNET]:  # nobody knows which of an infected host's look-ups are the malware's
            asks = _among(halves(flows["src_ip"]), self.attacker) & (
                numbers(flows, "dst_port", 0) == DNS_PORT
            )
            rest = np.where(asks, UNKNOWN, rest)
        return np.where(self._matches(flows), LABELS.index(self.kind), rest)

    def _matches(self, flows: pa.Table) -> np.ndarray:
        src, dst = halves(flows["src_ip"]), halves(flows["dst_ip"])
        matches = _among(src, self.attacker) & _among(dst, self.victim)
        matches |= _among(dst, self.attacker) & _among(src, self.victim)
        if self.port not in ("", "*"):
            ports = [int(port) for port in self.port.split()]
            either = [numbers(flows, name, -1) for name in ("src_port", "dst_port")]
            matches &= np.isin(either, ports).any(axis=0)
        return matches

    def _publishers_labels(self, flows: pa.Table) -> np.ndarray:
        columns = [name for name in flows.column_names if name.startswith(FIELD_PREFIX) and "label" in name]
        if not columns:
            raise InputError(f"{self.path}: its class is {IN_FILE}, but it has no label column")
        text = pc.binary_join_element_wise(
            *(flows[name].cast(pa.string()).fill_null("") for name in columns), " "
        )
        found = [
            pc.match_substring_regex(text, words, ignore_case=True).to_numpy() for words in PUBLISHERS_LABELS
        ]
        return np.select(found, list(PUBLISHERS_LABELS.values()), UNKNOWN)


def labels_folder(path: Path) -> Path | None:
    """The folder of recordings that `path` names, either itself or by its labels.csv."""
    folder = path.parent if path.name == LABELS_FILE else path
    return folder if (folder / LABELS_FILE).is_file() else None


def read_labels(given: Path) -> list[Recording]:
    """Only `file` and `class` are required columns."""
    if not (folder := labels_folder(given)):
        raise InputError(f"{given} holds no {LABELS_FILE}, which gives each recording's file and class")
    path = folder / LABELS_FILE
    recordings = []
    for number, row in _rows(path):
        try:
            recordings.append(_recording(folder, row))
        except ValueError as error:
            raise InputError(f"{path} line {number}: {error}") from None
    if not recordings:
        raise InputError(f"{path} lists no recording")
    return recordings


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows that are not empty, with their lines' numbers. The header is the line that names both."""
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), "replace")
    for separator in SEPARATORS:
        lines = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            headers = ([cell.strip().lower() for cell in cells] for cells in islice(lines, HEADER_WITHIN))
            if names := next((names for names in headers if {"file", "class"} <= set(names)), None):
                for cells in lines:
                    if any(cells := [cell.strip() for cell in cells]):
                        yield lines.line_num, dict(zip(names, cells, strict=False))
                return
        except csv.Error as error:
            raise InputError(f"{path} line {lines.line_num}: {error}") from None
    raise InputError(f"{path} has no header with the columns `file` and `class`")


def _recording(folder: Path, row: dict[str, str]) -> Recording:
    if not row.get("file") or not row.get("class"):
        raise ValueError("it needs a `file` and a `class`")
    row |= {name: _plain_number(row.get(name, "")) for name in ("fold", "port", "scored")}
    if row["fold"] and not row["fold"].isdecimal():
        raise ValueError(f"the fold {row['fold']!r} is not a whole number")
    kinds = (*LABELS, "background", IN_FILE)
    if row["class"].lower() not in kinds:
        raise ValueError(f"the class {row['class']!r} is none of {', '.join(kinds)}")
    is_excerpt = row.get("kind", "").lower() == "excerpt"
    for column in ("attacker", "victim", "ignore"):
        _among(np.zeros((0, 2), np.uint64), row.get(column, ""))  # raises if an address is wrong
    if not all(port == "*" or port.isdecimal() for port in row.get("port", "").split()):
        raise ValueError(f"{row['port']!r} is not a list of ports")
    return Recording(
        folder / row["file"],
        row["class"].lower(),
        row.get("publisher") or row["file"],
        int(row["fold"]) if row.get("fold") else None,
        _choice(row, "scored", SCORED) and not is_excerpt,
        is_excerpt=is_excerpt,
        rest=_choice(row, "rest", REST),
        **{name: row.get(name, "").lower() for name in TEXT_COLUMNS},
        origin=f"{row['repo']} ({row.get('licence') or 'none stated'})" if row.get("repo") else "",
    )


def _plain_number(text: str) -> str:
    """A spreadsheet may write a whole number as 1.0, 1,0 or 1E+00."""
    with suppress(ValueError):
        if (number := float(re.sub(",00?$", "", text))).is_integer():
            return str(int(number))
    return text


def _choice(row: dict[str, str], column: str, meanings: dict[str, Any]) -> Any:
    if (word := row.get(column, "").lower()) not in meanings:
        raise ValueError(
            f"`{column}` is {row[column]!r}, which is none of {', '.join(filter(None, meanings))}"
        )
    return meanings[word]


def _among(hosts: np.ndarray, listed: str) -> np.ndarray:
    if not listed or "*" in listed.split():
        return np.ones(len(hosts), bool)
    return within(hosts, [ipaddress.ip_network(text, strict=False) for text in listed.split()])
