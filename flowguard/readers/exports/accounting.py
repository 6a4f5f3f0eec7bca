"""Parse one export block by block, and account for every row of it."""

from collections import Counter
from collections.abc import Generator
from functools import partial

import numpy as np
import pyarrow as pa

from flowguard.errors import InputError
from flowguard.protocols.announcements import Announcements
from flowguard.readers.exports import records, zones
from flowguard.readers.exports.block import DAMAGED, EXAMPLES, NO_COUNTS, NO_TRAFFIC, Block, Export
from flowguard.readers.exports.parsing.blocks import ParsedRows, PendingBlock, TableFile
from flowguard.readers.inputs import InputReport, Progress
from flowguard.readers.stretches import Stretch
from flowguard.runtime.parallel import in_threads


def read_records(
    file: TableFile,
    export: Export,
    report: InputReport,
    progress: Progress | None,
    announcements: Announcements,
) -> Generator[pa.Table, None, None]:
    """Records with their `input` and `row`. Raises InputError if rows were read and none could be used."""
    named = [name for column in export.columns.values() for name in column.names]
    blocks = file.blocks(list(dict.fromkeys([*named, *export.fields])), progress)
    stretch = file.source.stretch or Stretch()
    counter = _RowCounter(report, file.first_line + stretch.lines_before, file.line_word, stretch.first_row)

    def finished(rows: ParsedRows, block: Block, table: pa.Table) -> pa.Table:
        for announced in block.announced:  # here, and not in a thread, so that they keep their order
            announcements.add(*announced)
        table = counter.add(rows, block, table)
        if stretch.known_rows and len(table):
            return table.filter(table["row"].to_numpy() > stretch.known_rows)
        return table

    try:
        for pending in blocks:  # one at a time, until a block has had records to fill `export.learned`
            yield finished(*_convert(export, pending))
            if report.records_used:
                break
        for converted in in_threads(partial(_convert, export), blocks):
            yield finished(*converted)
    finally:
        counter.close()
        if export.clock.took_machine_zone:
            report.timezone = zones.machine_zone_name()
    # A stream of all kinds of events may well have gained no flow since the last run.
    is_lull = stretch.start and DAMAGED not in report.skipped
    if report.skipped.keys() - {NO_TRAFFIC} and not report.records_used and not is_lull:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in report.skipped.items())
        example = f"; {counter.examples[0]}" if counter.examples else ""
        fix = f". Export with: {export.dialect.command}" if export.dialect.command else ""
        raise InputError(f"no row is a usable flow record ({reasons}{example}){fix}")
    if export.dialect.other_flows_in and (lost := report.skipped.get(NO_COUNTS)):
        report.partial = True  # its other logs' rows were used, which would hide that its flows were not
        report.notice(f"read only in part: {lost:,} of its flows have no packet or IP byte counts")


def _convert(export: Export, pending: PendingBlock) -> tuple[ParsedRows, Block, pa.Table]:
    rows = pending()
    block = Block(rows.table, export)
    if not block.count:
        return rows, block, pa.table({"input": pa.array([], pa.int32())})
    with np.errstate(invalid="ignore", over="ignore"):
        record = records.read_record(block)
        if block.kept.any():
            record |= records.read_fields(block)
        table = records.as_table({"input": pa.array(np.full(block.count, export.index, np.int32))} | record)
    return rows, block, table if block.kept.all() else table.filter(block.kept | block.side_records)


class _RowCounter:
    def __init__(self, report: InputReport, line: int, line_word: str, row: int) -> None:
        self.report, self.line, self.line_word, self.row = report, line, line_word, row
        self.examples: list[str] = []
        self.impossible: Counter[str] = Counter()
        self.notices: dict[str, str] = {}

    def add(self, rows: ParsedRows, block: Block, table: pa.Table) -> pa.Table:
        """Count a block, and number its records. A damaged row keeps its number; a blank line has none."""
        used = block.kept | (block.side_records & block.export.dialect.may_lack_flows)
        self.report.records_used += int(used.sum())
        self.report.skip(DAMAGED, len(rows.damaged))
        for reason, skipped in block.skipped.items():
            self.report.skip(reason, int(np.sum(skipped & ~used)))
        for reason, lines in rows.skipped.items():
            self.report.skip(reason, len(lines))
        damage = rows.damaged | {int(rows.lines[row]): why for row, why in block.damage.items()}
        for line in sorted(damage)[: EXAMPLES - len(self.examples)]:
            self.examples.append(f"{self.line_word} {self.line + line}: {damage[line]}")
        self.impossible += block.impossible_counts()
        for limit in block.limits:
            self.report.limit(limit)
        for notice in block.notices:
            self.notices.setdefault(notice.partition("(")[0], notice)  # once, whatever its figures
        rowless = np.sort(np.concatenate([list(rows.damaged), *rows.skipped.values()]))
        numbers = self.row + np.arange(block.count) + np.searchsorted(rowless, rows.lines)
        self.line += rows.span
        self.row += block.count + len(rowless)
        return table.append_column("row", pa.array(numbers[block.kept | block.side_records]))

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
