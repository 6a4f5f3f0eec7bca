"""Parse one export block by block, and account for every row of it."""

import re
from collections import Counter
from collections.abc import Generator
from functools import partial

import numpy as np
import pyarrow as pa

from flowguard.errors import InputError
from flowguard.flows import FIELD_PREFIX
from flowguard.readers.exports import records
from flowguard.readers.exports.cells import DAMAGED, EXAMPLES, Cells, Export
from flowguard.readers.exports.dialects import Dialect, check_columns
from flowguard.readers.exports.parquet import Parquet
from flowguard.readers.exports.rows import UNNAMED, Block, Container, Rows
from flowguard.readers.exports.times import Clock
from flowguard.readers.inputs import InputReport, Progress, ReadOptions
from flowguard.runtime.parallel import in_threads

_DATE_WRITERS = ("nfdump", "cicflowmeter", "silk")


def describe(index: int, container: Container, options: ReadOptions) -> Export:
    dialect, names = container.dialect, container.names
    columns = dialect.bind(names)
    check_columns(dialect, names, columns)
    fields = {}
    if dialect.saved:
        fields = {name: name for name in names if name.startswith(FIELD_PREFIX)}
    elif (dialect.row_is_flow or options.keep_fields) and not dialect.annotates:
        spelled = {_field_name(name, dialect): name for name in names if not name.lower().startswith(UNNAMED)}
        fields = {name: field for field, name in spelled.items()}
    clock = Clock(
        options.timezone, dialect.date_order, dialect.time_format, dialect.name.startswith(_DATE_WRITERS)
    )
    return Export(index, dialect, columns, clock, fields, container.decimal, isinstance(container, Parquet))


def _field_name(name: str, dialect: Dialect) -> str:
    """Models find their inputs by these names, so the data sets' own spelling is restored."""
    name = name.strip().lower()
    return FIELD_PREFIX + (re.sub(r"[\W_]+", "_", name) if dialect.name.startswith(("nf", "unsw")) else name)


def read_records(
    container: Container, export: Export, report: InputReport, progress: Progress | None
) -> Generator[pa.Table, None, None]:
    """Records with their `input` and `row`. Raises InputError if rows were read and none could be used."""
    named = [name for column in export.columns.values() for name in column.names]
    blocks = container.blocks(list(dict.fromkeys([*named, *export.fields])), progress)
    account = _Account(report, container.first_line, container.line_word)
    try:
        for block in blocks:  # one at a time, until a block has had records to settle the file's habits
            yield account.enter(*_convert(export, block))
            if report.records_used:
                break
        for converted in in_threads(partial(_convert, export), blocks):
            yield account.enter(*converted)
    finally:
        account.close()
    if report.skipped and not report.records_used:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in report.skipped.items())
        example = f"; {account.examples[0]}" if account.examples else ""
        fix = f". Export with: {export.dialect.command}" if export.dialect.command else ""
        raise InputError(f"no row is a usable flow record ({reasons}{example}){fix}")


def _convert(export: Export, block: Block) -> tuple[Rows, Cells, pa.Table]:
    rows = block()
    cells = Cells(rows.table, export)
    if not cells.count:
        return rows, cells, pa.table({"input": pa.array([], pa.int32())})
    with np.errstate(invalid="ignore", over="ignore"):
        record = records.records_of(cells)
        if cells.kept.any():
            record |= records.fields_of(cells)
        table = records.as_table({"input": pa.array(np.full(cells.count, export.index, np.int32))} | record)
    return rows, cells, table if cells.kept.all() else table.filter(cells.kept | cells.notes)


class _Account:
    def __init__(self, report: InputReport, line: int, line_word: str) -> None:
        self.report, self.line, self.line_word, self.row = report, line, line_word, 1
        self.examples: list[str] = []
        self.impossible: Counter[str] = Counter()
        self.notices: dict[str, str] = {}

    def enter(self, rows: Rows, cells: Cells, table: pa.Table) -> pa.Table:
        """Count a block, and number its records. A damaged row keeps its number; a blank line has none."""
        self.report.records_used += int(cells.kept.sum())
        self.report.skip(DAMAGED, len(rows.damaged))
        for reason, skipped in cells.skipped.items():
            self.report.skip(reason, int(skipped.sum()))
        damage = rows.damaged | {int(rows.lines[row]): why for row, why in cells.damage.items()}
        for line in sorted(damage)[: EXAMPLES - len(self.examples)]:
            self.examples.append(f"{self.line_word} {self.line + line}: {damage[line]}")
        self.impossible += cells.impossible_counts()
        for notice in cells.notices:
            self.notices.setdefault(notice.partition("(")[0], notice)
        numbers = self.row + np.arange(cells.count) + np.searchsorted(sorted(rows.damaged), rows.lines)
        self.line += rows.span
        self.row += cells.count + len(rows.damaged)
        return table.append_column("row", pa.array(numbers[cells.kept | cells.notes]))

    def close(self) -> None:
        for notice in self.notices.values():
            self.report.notice(notice)
        if damaged := self.report.skipped.get(DAMAGED, 0):
            self.report.partial = bool(self.report.records_used)
            more = "; ..." if damaged > len(self.examples) else ""
            rows = "1 damaged row" if damaged == 1 else f"{damaged:,} damaged rows"
            if self.report.records_used:
                self.report.notice(f"skipped {rows} ({'; '.join(self.examples)}{more})")
        if self.impossible:
            counts = ", ".join(f"{name}: {count:,}" for name, count in self.impossible.items())
            self.report.notice(f"impossible or unknown values were taken as missing ({counts})")
