"""One block of an export's rows, looked up by role. It records what is skipped, damaged or impossible."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.protocols.announcements import Announced
from flowguard.readers.exports import values
from flowguard.readers.exports.dialects import KEY_ROLES, Binding, Dialect
from flowguard.readers.exports.times import Clock

Columns = dict[str, Any]  # by the flow table's names; numbers are float64, with NaN for a missing value
Pair = tuple[np.ndarray, np.ndarray]

DAMAGED, NO_COUNTS, NOT_A_FLOW = "damaged row", "no counts", "not a flow event"
NO_TRAFFIC = "no traffic"  # a row that only says that its period was quiet
EXAMPLES = 10  # damaged rows that are described
LARGEST = 1e30  # of a number that need not be whole
_TRUTHS = {"false": 0, "0": 0, "true": 1, "1": 1}
_MAPPED = "::ffff:"  # before an IPv4 address in an IPv6 column, which is far quicker to parse without it
_GLANCE = 100  # rows
_LATEST = 7.3e15  # microseconds since 1970: the year 2200


@dataclass
class Export:
    """What is known about one input. Its first block fills `learned`, so that all blocks are read alike."""

    index: int
    dialect: Dialect
    names: list[str]  # of all the file's columns
    columns: Mapping[str, Binding]
    clock: Clock
    fields: Mapping[str, str]  # the file's own columns that are kept -> their names in the flow table
    decimal: str | None  # the decimal mark, if the file shows one
    typed: bool  # Parquet, whose columns state their types
    doubled_backslashes: bool = False
    keeps_every_row: bool = False  # as labels, and a model of its own columns, need
    learned: dict[str, object] = field(default_factory=dict)

    @property
    def mergeable(self) -> bool:
        """Whether its records are merged with others of their flow, or each stands alone."""
        keyed = all(role in self.columns for role in KEY_ROLES)
        return self.dialect.may_lack_flows or (keyed and not self.dialect.row_is_flow)

    @property
    def may_lose_copies(self) -> bool:
        """Whether a record can be left out as the copy of another in the same file."""
        return self.mergeable or (self.dialect.drops_twins and not self.keeps_every_row)


class Block:
    def __init__(self, table: pa.Table, export: Export) -> None:
        self.table, self.export, self.count = table, export, len(table)
        self.hook = export.dialect.hook
        self.kept = np.ones(self.count, bool)
        self.side_records = np.zeros(self.count, bool)  # skipped rows that still describe a flow
        self.announced: list[Announced] = []
        self.skipped: dict[str, np.ndarray] = {}
        self.damage: dict[int, str] = {}  # row -> what is wrong, for the first few
        self.impossible: dict[str, np.ndarray] = {}
        self.notices: list[str] = []
        self.limits: list[str] = []  # see InputReport.limit

    def __contains__(self, role: str) -> bool:
        return role in self.export.columns

    def column(self, name: str) -> pa.Array:
        chunks = self.table[name]
        cells = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_duration(cells.type):
            return pa.array(values.floats(cells.cast(pa.duration("us"), safe=False).cast(pa.int64())) / 1e6)
        kind = cells.type
        typed = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind)
        return (
            cells if typed or pa.types.is_boolean(kind) or pa.types.is_null(kind) else cells.cast(pa.string())
        )

    def raw(self, role: str) -> pa.Array:
        return self.hook.respelled(self, role, self._as_written(role))

    def _as_written(self, role: str) -> pa.Array:
        names = self.export.columns[role].names if role in self else ()
        filled = [self.column(name) for name in names if self.table[name].null_count < self.count]
        if len(filled) < 2:
            return filled[0] if filled else pa.nulls(self.count, pa.float64())
        filled = [values.without_blanks(cells) for cells in filled]
        # Where IPv4 and IPv6 have a column each, the unused one holds zeros.
        real = [pc.if_else(pc.is_in(cells, pa.array(["0.0.0.0", "::"])), None, cells) for cells in filled]
        return pc.coalesce(*real, *filled)

    def text(self, role: str) -> pa.Array:
        return values.without_blanks(self.raw(role))

    @cached_property
    def _events(self) -> pa.Array:
        return pc.ascii_lower(self.text("event"))

    def has_event(self, *kinds: str) -> np.ndarray:
        return values.mask(pc.is_in(self._events, pa.array(kinds)))

    def typed(self, role: str, kind: pa.DataType) -> pa.Array:
        """Text, truth values, or numbers that fit their type."""
        if kind == pa.string():
            return self.text(role)
        if kind == pa.bool_():
            return values.to_array(self.coded(role, lambda text: _TRUTHS.get(text.lower())), kind)
        whole = pa.types.is_integer(kind)
        limit = min(np.iinfo(kind.to_pandas_dtype()).max, 2**53) if whole else LARGEST
        return values.to_array(self.number(role, limit, whole), kind)

    def coded(self, role: str, parse: Callable[[str], float | None]) -> np.ndarray:
        """A column with few distinct values. One that is not understood is missing."""
        parsed, unknown = values.by_value(self.raw(role), parse)
        return self.possible(role, parsed, ~unknown)

    def number(self, role: str, limit: float = 2.0**53, whole: bool = False) -> np.ndarray:
        if role not in self:
            return np.full(self.count, np.nan)
        parsed = self._checked(role, values.numbers(self.raw(role), whole, self.export.decimal))
        if unit := self.hook.unit(self, role):
            parsed /= round(1 / unit)
        return self.possible(role, parsed, ~((parsed < 0) | (parsed > limit)))

    def time(self, role: str) -> np.ndarray:
        if role not in self:
            return np.full(self.count, np.nan)
        cells = self.raw(role)
        if "date" in self and values.is_text(cells):
            clock_only = pc.match_substring_regex(cells, r"^\s*\d\d?:\d\d")
            cells = pc.if_else(clock_only, pc.binary_join_element_wise(self.text("date"), cells, " "), cells)
        parsed = self._checked(role, self.export.clock.read(cells, self.hook.unit(self, role)))
        if self.export.clock.dateless:
            self.notices.append("the times have no date, so all are placed on one day in 1970")
        return self.possible(role, parsed, ~((parsed < 0) | (parsed > _LATEST)))

    def address(self, role: str) -> pa.Array:
        cells = self.raw(role)
        if values.is_text(cells) and pc.any(pc.starts_with(cells[:_GLANCE], _MAPPED)).as_py():
            cells = pc.if_else(
                pc.match_substring(cells, "."), pc.replace_substring(cells, _MAPPED, ""), cells
            )
        parsed = addresses.from_text(cells)
        if parsed.null_count:
            text = values.without_blanks(cells)
            if not self.export.dialect.row_is_flow:
                self.skip("not IP", values.mask(pc.match_substring_regex(text, r"^(\w\w[:-]){5}\w\w$")))
                self.skip("no addresses", values.mask(text.is_null()))
            self.reject(role, values.mask(pc.and_(parsed.is_null(), text.is_valid())))
        return parsed

    def possible(self, role: str, parsed: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """The values, missing and counted where they are not valid."""
        if valid.all():
            return parsed
        self.impossible[role] = self.impossible.get(role, False) | ~valid
        return np.where(valid, parsed, np.nan)

    def skip(self, reason: str, rows: np.ndarray) -> None:
        """The first reason given for a row is the one that counts."""
        rows = rows & self.kept
        if rows.any():
            self.skipped[reason] = self.skipped.get(reason, False) | rows
            self.kept &= ~rows

    def reject(self, role: str, rows: np.ndarray) -> None:
        if not rows.any():
            return
        cells, name = self.raw(role), self.export.columns[role].names[0]
        for row in np.flatnonzero(rows & self.kept)[:EXAMPLES].tolist():
            text = cells.slice(row, 1).cast(pa.string())[0].as_py()  # Python has no type for nanoseconds
            self.damage[row] = f"{name[:40]!r} is {(text or '')[:40]!r}"
        self.skip(DAMAGED, rows)

    def impossible_counts(self) -> Counter[str]:
        return +Counter({role: int((rows & self.kept).sum()) for role, rows in self.impossible.items()})

    def _checked(self, role: str, parsed: values.Parsed) -> np.ndarray:
        self.reject(role, parsed[1])
        return parsed[0]
