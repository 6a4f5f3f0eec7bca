"""A dialect: how one tool names and counts things. The modules of `tools` declare them.

A role is what a column means: one of the flow table's columns, or a name such as `end` or `flags`.
Column names match whatever their case, spacing and punctuation.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from flowguard.protocols.logs import SideLog
from flowguard.readers.exports.hook import Hook

Magic = bytes  # a pattern of how a file starts; named because Dialect has a field called `bytes`

UNITS = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}  # a role's suffix, in seconds
KEY_ROLES = ("src_ip", "dst_ip", "src_port", "dst_port", "protocol")


@dataclass(frozen=True)
class Binding:
    """Where a file has a role. Of several columns, each row takes the first that it fills."""

    names: tuple[str, ...]
    unit: float | None = None  # in seconds, where the dialect states one


@dataclass(frozen=True)
class Layout:
    """One kind of line in a log of comma-separated values, which has no header and may mix several kinds."""

    mark: str  # a pattern that such a line fits, even if it was cut
    places: Mapping[str, int]  # a column's name -> its place, from 0
    width: int  # the fewest values that a whole line has


@dataclass(frozen=True)
class Dialect:
    name: str
    columns: Mapping[str, str]  # role, with any unit suffix -> its column names, separated by commas
    signatures: Sequence[str] = ()  # a file has all the names of one of these, and none that follows "!"
    required: Sequence[str] = ("dst_port", "protocol", "packets", "bytes")
    hook: Hook = field(default_factory=Hook)

    bytes: str = "ip"  # the layer they are counted at: "frame", "ip", "transport" or "payload"
    date_order: str | None = None
    time_format: str | None = None
    writes_dates: bool = False  # so times that are small numbers are a spreadsheet's days, not seconds
    writes_local_time: bool = False  # so times without a zone are taken in this machine's
    writes_zeros: bool = False  # for an ICMP type that it was not told
    may_lack_counts: bool = False  # a row without packets and bytes still shows a flow
    wrapped_durations: tuple[float, float] | None = None  # the seconds that a negative duration shows as

    row_is_flow: bool = False  # each row is a finished flow, so rows are never joined
    keeps_columns: bool = True  # and then they keep their own columns
    drops_twins: bool = False  # a finished flow that one file holds twice counts once
    snake_case_fields: bool = False  # how those columns are named; models find their inputs by the names
    is_generic: bool = False  # from no known tool, so less can be taken for granted
    is_saved_table: bool = False
    mapped: frozenset[str] = frozenset()  # the roles whose columns the user has named

    flow_events: Sequence[str] = ()  # in a mixed stream, the values of the role `event` that are flows
    side_logs: Sequence[SideLog] = ()  # the other events that are used, or the one log that the file is
    flows_in: str | None = None  # of a file that is a side log: the file that has its flows
    other_flows_in: str | None = None  # likewise, of a stream that may turn out to be a side log alone
    title: str = ""  # and what messages call it

    headerless: Mapping[str, str] = field(default_factory=dict)  # pattern of a row -> the names it lacks
    layouts: Sequence[Layout] = ()
    listed_in: Mapping[str, str] = field(default_factory=dict)  # pattern of a JSON document -> its lists' key
    header_mark: str | None = None  # pattern of what comes before the names in the header
    other_tab: str | None = None  # what may stand for a tab in a file with that mark
    footer: str | None = None  # pattern of lines that are not records
    doubles_backslashes: bool = False  # in delimited text
    flat_keys: bool = False  # in JSON, a dot is part of a key
    optional_keys: str = ""  # in JSON, those that a long run of records may lack; dots are levels

    command: str | None = None  # what makes this tool write an export that can be read
    binary_files: Mapping[str, Magic] = field(default_factory=dict)  # by name; refused, with the command
    display_tables: Mapping[str, str] = field(default_factory=dict)  # likewise: program -> pattern of header
    header_advice: str = ""  # for a table that has no header and is in no known layout

    def variant(self, name: str, columns: Mapping[str, str], **changes: Any) -> "Dialect":
        """A dialect like this one, in which `columns` take the place of the same roles."""
        replaced = {_split_unit(key)[0] for key in columns}
        kept = {key: names for key, names in self.columns.items() if _split_unit(key)[0] not in replaced}
        unshared: dict[str, Any] = {"headerless": {}, "layouts": (), "listed_in": {}}
        return replace(self, name=name, columns={**columns, **kept}, **(unshared | changes))

    def fits(self, present: set[str]) -> bool:
        """`present` are a table's column names, simplified."""
        return any(
            all((simplified(name) in present) != name.startswith("!") for name in split_names(signature))
            for signature in self.signatures
        )

    @property
    def may_lack_flows(self) -> bool:
        """If so, its side records count as used."""
        return bool(self.flows_in or self.other_flows_in)

    @property
    def log_fields(self) -> dict[str, str]:
        """The side logs' fields, by role."""
        return {log.role(key): name for log in self.side_logs for key, name in log.fields.items()}

    def bind(self, names: Sequence[str]) -> dict[str, Binding]:
        """The roles that these columns fill."""
        present = {simplified(name): name for name in reversed(names)}
        bound: dict[str, Binding] = {}
        for key, spellings in {**self.columns, **self.log_fields}.items():
            found = [present[name] for name in map(simplified, split_names(spellings)) if name in present]
            if self.is_generic and not key.endswith("_ip"):  # IPv4 and IPv6 may have a column each
                found = found[:1]
            role, unit = _split_unit(key)
            if found:
                bound.setdefault(role, Binding(tuple(dict.fromkeys(found)), unit))
        return bound

    def missing(self, bound: Mapping[str, Binding]) -> list[str]:
        """The required roles that are absent, and the absent half of any pair."""
        pairs = [("src_ip", "dst_ip"), *([] if self.may_lack_counts else [("dst_packets", "dst_bytes")])]
        halves = [role for pair in pairs if any(role in bound for role in pair) for role in pair]
        counts = {what for what in ("packets", "bytes") if {f"src_{what}", f"total_{what}"} & bound.keys()}
        return [role for role in dict.fromkeys([*self.required, *halves]) if role not in {*bound, *counts}]


WRAPPER = Dialect("wrapper", {})  # of a table that only carries another format's records


@cache
def simplified(name: str) -> str:
    if name == "_path":  # names a record's log, which may have a `path` of its own
        return name
    return re.sub(r"[\W_]+", "", name.casefold())


@cache
def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")] if names else []


def _split_unit(key: str) -> tuple[str, float | None]:
    role, _, suffix = key.rpartition("_")
    return (role, UNITS[suffix]) if suffix in UNITS else (key, None)
