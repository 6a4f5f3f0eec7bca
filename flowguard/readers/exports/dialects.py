"""Dialects, which are data (dialects.toml, and a user's mapping file), and which one a header speaks."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from flowguard.errors import InputError, UsageError
from flowguard.flows import SCHEMA

MAX_COLUMNS = 2000
UNITS = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}  # a role's suffix, in seconds
_COUNT_ROLES = ("src_{}", "total_{}", "{}")  # any of these meets the need for "packets" or "bytes"
_MAPPING_CHOICES = {"bytes": ("ip", "frame", "payload"), "date_order": ("day-first", "month-first")}


@dataclass(frozen=True)
class Column:
    """Where a role is found. Of several names, each row takes the first that it fills."""

    names: tuple[str, ...]
    unit: float | None = None  # in seconds, where the dialect states one


@dataclass(frozen=True)
class Dialect:
    name: str
    columns: Mapping[str, Sequence[str]]  # role, with any unit suffix -> its spellings
    signatures: Sequence[str] = ()
    required: Sequence[str] = ("dst_port", "protocol", "packets", "bytes")
    bytes: str = "ip"  # the layer they are counted at
    date_order: str | None = None
    time_format: str | None = None
    headerless: Mapping[str, str] = field(default_factory=dict)  # pattern of a row -> the names it lacks
    footer: str | None = None  # pattern of lines that are not records
    command: str | None = None  # what makes this tool write an export that can be read
    optional_keys: Sequence[str] = ()  # in JSON, those that a long run of records may lack; dots are levels
    row_is_flow: bool = False  # rows are never joined or dropped, and keep their own columns
    annotates: bool = False  # rows describe another input's flows
    saved: bool = False  # our own flow table

    def bind(self, names: Sequence[str]) -> dict[str, Column]:
        """The roles that these columns fill."""
        present = {simplified(name): name for name in reversed(names)}
        bound: dict[str, Column] = {}
        for key, spellings in self.columns.items():
            found = [present[simple] for simple in map(simplified, spellings) if simple in present]
            if self.name == "table" and not key.endswith("_ip"):
                found = found[:1]
            role, unit = _role(key)
            if found:
                bound.setdefault(role, Column(tuple(dict.fromkeys(found)), unit))
        return bound

    def missing(self, bound: Mapping[str, Column]) -> list[str]:
        def met(role: str) -> bool:
            forms = _COUNT_ROLES if role in ("packets", "bytes") else ("{}",)
            return any(form.format(role) in bound for form in forms)

        pairs = [("src_ip", "dst_ip"), ("dst_packets", "dst_bytes")]
        halves = [role for pair in pairs if any(role in bound for role in pair) for role in pair]
        return [role for role in dict.fromkeys([*self.required, *halves]) if not met(role)]


@dataclass(frozen=True)
class UserMapping:
    """What a mapping file adds to, or overrules in, the dialect of each input."""

    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    header: Sequence[str] = ()  # names for a file that has none
    settings: Mapping[str, str] = field(default_factory=dict)


@cache
def simplified(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _role(key: str) -> tuple[str, float | None]:
    role, _, suffix = key.rpartition("_")
    return (role, UNITS[suffix]) if suffix in UNITS else (key, None)


def _spellings(columns: Mapping[str, Any]) -> dict[str, list[str]]:
    return {key: [names] if isinstance(names, str) else names for key, names in columns.items()}


def _overlaid(
    base: Mapping[str, Sequence[str]], over: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    taken = {_role(key)[0] for key in over}
    return {**over, **{key: names for key, names in base.items() if _role(key)[0] not in taken}}


@cache
def built_in() -> dict[str, Dialect]:
    declared = tomllib.loads(files(__package__).joinpath("dialects.toml").read_text())
    declared["flowguard"]["columns"] |= {name: name for name in SCHEMA.names if name not in ("input", "row")}
    dialects = {}
    for name, entry in declared.items():
        parent = declared.get(entry.pop("extends", None), {})
        columns = _overlaid(_spellings(parent.get("columns", {})), _spellings(entry.get("columns", {})))
        dialects[name] = Dialect(name, **(parent | {"headerless": {}} | entry | {"columns": columns}))
    return dialects


def recognise(names: Sequence[str], mapping: UserMapping) -> Dialect:
    """The dialect of a table with these columns: "table" if no tool's signature fits."""
    present = set(map(simplified, names))

    def fits(signature: str) -> bool:
        parts = [part.strip() for part in signature.split(",")]
        return all((simplified(part) in present) != part.startswith("!") for part in parts)

    known = built_in()
    dialect = next((each for each in known.values() if any(map(fits, each.signatures))), known["table"])
    if dialect.saved:
        return dialect
    mapped = {key: found for key, found in mapping.columns.items() if present & set(map(simplified, found))}
    taken = {simplified(name) for found in mapped.values() for name in found}
    own = {
        key: [name for name in found if simplified(name) not in taken]
        for key, found in dialect.columns.items()
    }
    settings: dict[str, Any] = dict(mapping.settings)
    return replace(dialect, columns=_overlaid(own, mapped), **settings)


def check_columns(dialect: Dialect, names: Sequence[str], bound: Mapping[str, Column]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"the table has {len(names):,} columns, and at most {MAX_COLUMNS:,} are read")
    if missing := dialect.missing(bound):
        found = ", ".join(repr(name[:40])[1:-1] for name in names[:60]) + (", ..." if len(names) > 60 else "")
        fix = f", or export again with: {dialect.command}" if dialect.command else ""
        raise InputError(
            f"missing columns: {', '.join(missing)}. Columns found: {found}. "
            f"Name the missing ones in a --mapping file{fix}"
        )


def load_mapping(path: Path | None) -> UserMapping:
    if path is None:
        return UserMapping()
    try:
        entry = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        return _checked_mapping(entry)
    except OSError as error:
        raise UsageError(f"cannot read the mapping file {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        example = 'it is TOML, with lines like src_ip = "Origin" under [columns]'
        raise UsageError(f"the mapping file {path} is wrong: {error} ({example})") from error


def _checked_mapping(entry: dict[str, Any]) -> UserMapping:
    columns, header = entry.pop("columns", {}), entry.pop("header", [])
    if not isinstance(columns, dict):
        raise ValueError("columns must be a table")
    roles = {
        *built_in()["table"].columns,
        "total_packets",
        "total_bytes",
        "start_us",
        "start_ns",
        "end_us",
        "end_ns",
    }
    columns = _spellings(columns)
    for key, names in [*columns.items(), ("header", header)]:
        if key != "header" and key not in roles:
            raise ValueError(f"{key!r} is none of {', '.join(sorted(roles))}")
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{key} must hold column names, in quotes")
    for key, value in entry.items():
        if key not in (*_MAPPING_CHOICES, "time_format"):
            raise ValueError(f"{key!r} is none of columns, header, bytes, date_order, time_format")
        if not isinstance(value, str) or value not in _MAPPING_CHOICES.get(key, [value]):
            raise ValueError(f"{key} must be {' or '.join(_MAPPING_CHOICES.get(key, ['text']))}")
    return UserMapping(columns, header, entry)
