"""The user's --mapping file, which adds to the dialect of each input or overrules it."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict

import msgspec

from flowguard.errors import UsageError
from flowguard.readers.exports.any_table import ANY_TABLE
from flowguard.readers.exports.dialects import Dialect, simplified, split_names

_ROLES = {*ANY_TABLE.columns, "total_packets", "total_bytes", "start_us", "start_ns", "end_us", "end_ns"}
_Columns: Any = TypedDict("_Columns", dict.fromkeys(_ROLES, str | list[str]), total=False)  # type: ignore[misc]
_FORMAT = (
    'it is TOML, and may have bytes = "ip", "frame" or "payload", date_order = "day-first" or "month-first", '
    'time_format, a list as header, and under [columns] names in quotes, like src_ip = "Origin"'
)


class UserMapping(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    columns: _Columns = {}
    header: tuple[str, ...] = ()  # names for a file that has none
    bytes: Literal["ip", "frame", "payload"] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    time_format: str | None = None

    def spellings(self) -> dict[str, Any]:
        return {role: [names] if isinstance(names, str) else names for role, names in self.columns.items()}

    def absent_from(self, names: list[str]) -> dict[str, list[str]]:
        """The roles for which a table with these columns has none of the names given."""
        present = set(map(simplified, names))
        roles = self.spellings().items()
        return {role: given for role, given in roles if present.isdisjoint(map(simplified, given))}

    def applied_to(self, dialect: Dialect, names: list[str]) -> Dialect:
        """A column that the user gives a role loses the one that it had."""
        if self == UserMapping():  # no file was given
            return dialect
        absent = self.absent_from(names)
        mapped = {role: given for role, given in self.spellings().items() if role not in absent}
        taken = {simplified(name) for given in mapped.values() for name in given}
        own = {
            role: ",".join(name for name in split_names(usual) if simplified(name) not in taken)
            for role, usual in dialect.columns.items()
        }
        return replace(dialect, columns=own).variant(
            dialect.name,
            {role: ",".join(name.replace(",", "") for name in given) for role, given in mapped.items()},
            mapped=frozenset(mapped),
            bytes=self.bytes or dialect.bytes,
            date_order=self.date_order or dialect.date_order,
            time_format=self.time_format or dialect.time_format,
        )


def load_mapping(path: Path | None) -> UserMapping:
    if path is None:
        return UserMapping()
    try:
        entries = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        mapping = msgspec.convert(entries, UserMapping)
        if unknown := entries.get("columns", {}).keys() - _ROLES:  # msgspec would drop them in silence
            raise ValueError(f"{min(unknown)!r} is none of {', '.join(sorted(_ROLES))}")
    except OSError as error:
        raise UsageError(f"cannot read the mapping file {path}: {error.strerror}") from error
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise UsageError(f"the mapping file {path} is wrong: {error} ({_FORMAT})") from error
    return mapping
