"""Tell from its content what an export is, or why it cannot be read and what to do about it."""

import re
from dataclasses import replace
from itertools import islice

from flowguard.errors import InputError
from flowguard.flows import FIELD_PREFIX
from flowguard.readers.exports.any_table import ANY_TABLE
from flowguard.readers.exports.block import Export
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.other_text import refuse_other_text, refuse_unbroken_syslog
from flowguard.readers.exports.parsing import parquet
from flowguard.readers.exports.parsing.blocks import (
    MAX_COLUMNS,
    MAX_LINE,
    UNNAMED,
    TableFile,
    TextFile,
    head_text,
    open_text,
)
from flowguard.readers.exports.parsing.delimited import Delimited
from flowguard.readers.exports.parsing.json_records import JsonRecords, is_json
from flowguard.readers.exports.parsing.readings import other_lines, readings
from flowguard.readers.exports.parsing.wrapped import Wrapped, innermost
from flowguard.readers.exports.times import Clock
from flowguard.readers.exports.tools import tool_dialects
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.sources import HEAD_BYTES, Source

_EMPTY_LIST = r'\s*\{\s*"\w+"\s*:\s*\[\s*\][^{]{0,500}'  # as a search that found nothing
_MOST_READINGS = 40  # that are tried
_FEW_ROLES = 3  # any text may happen to name fewer columns
_OLD_OFFICE_FILE = b"\xd0\xcf\x11\xe0"  # newer ones are zip archives


def open_export(source: Source, mapping: UserMapping) -> TableFile:
    """The file as a table. It may yet lack columns."""
    if source.head.startswith(parquet.MAGIC):
        table = parquet.open_parquet(source, mapping)
        return _without_counts(table) or table
    start = head_text(source)
    _refuse_unreadable_kinds(source.head, start)
    if not start.strip():
        raise InputError("the file is empty")
    if len(source.head) == HEAD_BYTES:
        with open_text(replace(source, stretch=None)) as stream:
            start = stream.read(MAX_LINE)
    incomplete = []
    for reading in islice(readings(source, start, mapping), _MOST_READINGS):
        if _is_complete(reading):
            _warn_of_second_format(reading, start, mapping)
            return reading
        incomplete.append(reading)
    refuse_other_text(start)
    return next(filter(None, map(_without_counts, incomplete)), None) or _likeliest(incomplete, start)


def _is_complete(table: TableFile) -> bool:
    return not table.dialect.missing(table.dialect.bind(table.names))


def _warn_of_second_format(table: TextFile, start: str, mapping: UserMapping) -> None:
    """A collector may write two firewalls' lines to one file. Only one kind is read."""
    others = other_lines(table, start)
    found = islice(readings(table.source, others, mapping), _MOST_READINGS) if others else ()
    for other in filter(_is_complete, found):
        if other.dialect.name not in (table.dialect.name, ANY_TABLE.name):
            report, advice = table.source.report, f"give its {other.dialect.name} lines in another file"
            report.partial = True
            report.notice(f"read only in part, as {table.dialect.name}: {advice}")
            return


def _without_counts(table: TableFile) -> TableFile | None:
    """A log of who talked to whom, and when, is read as far as it goes."""
    dialect = replace(table.dialect, required=("src_ip", "dst_port", "protocol"), may_lack_counts=True)
    bound = dialect.bind(table.names)
    is_enough = not dialect.missing(bound) and not bound.keys().isdisjoint({"start", "end"})
    lacks_counts = dialect.is_generic and table.dialect.missing(bound)
    return replace(table, dialect=dialect) if lacks_counts and is_enough else None


def _likeliest(incomplete: list[TextFile], start: str) -> TextFile:
    """The reading whose missing columns are worth naming."""

    def merit(table: TextFile) -> tuple[int, bool]:
        known = len(table.dialect.bind(table.names))
        return known if known >= _FEW_ROLES else 0, not isinstance(table, Wrapped)

    table = max(incomplete, key=merit, default=None)
    if is_json(start):
        tables = [each for each in incomplete if isinstance(innermost(each), JsonRecords)]
        if not tables or re.fullmatch(_EMPTY_LIST, start):
            raise InputError("the JSON holds no flow records")
        return table if table and merit(table)[0] else tables[0]
    if table is None or (not merit(table)[0] and ("\0" in start[:HEAD_BYTES] or isinstance(table, Wrapped))):
        raise InputError("not a packet capture or a flow export in any known format")
    if isinstance(innermost(table), Delimited) and _lacks_header(table):
        advice = dict.fromkeys(each.header_advice for each in tool_dialects() if each.header_advice)
        raise InputError(
            f"the table has {len(table.names)} columns but no header, and is in no known layout: name them "
            f"with `header` in a --mapping file. {'. '.join(advice)}"
        )
    return table


def _lacks_header(table: TableFile) -> bool:
    """A row's cells may hold a password, so they must not be listed as the columns that were found."""
    bound, numbers = table.dialect.bind(table.names), sum(name.isdigit() for name in table.names)
    return numbers > (1 if bound else 0) and bool(table.dialect.missing(bound))


def _refuse_unreadable_kinds(head: bytes, text: str) -> None:
    if head.startswith(_OLD_OFFICE_FILE):
        raise InputError("this is a spreadsheet or another Office file: save the sheet as CSV")
    refuse_unbroken_syslog(head)
    for tool in tool_dialects():
        for kind, magic in tool.binary_files.items():
            if re.match(magic, head, re.DOTALL):
                raise InputError(f"this is a binary {kind} file; export it with: {tool.command}")
        for program, header in tool.display_tables.items():
            if re.search(header, text[:2000]):
                what = f"{program}'s display table, which cuts and rounds values"
                raise InputError(f"this is {what}; export with: {tool.command}")


def describe_export(index: int, file: TableFile, options: ReadOptions) -> Export:
    """How the file is to be read. Raises InputError if it lacks columns."""
    dialect, names = file.dialect, file.names
    if len(names) > MAX_COLUMNS:
        raise InputError(f"the table has {len(names):,} columns, and at most {MAX_COLUMNS:,} are read")
    columns = dialect.bind(names)
    if missing := dialect.missing(columns):
        found = ", ".join(repr(name[:40])[1:-1] for name in names[:60]) + (", ..." if len(names) > 60 else "")
        fix = f", or export again with: {dialect.command}" if dialect.command else ""
        raise InputError(
            f"missing columns: {', '.join(missing)}. Columns found: {found}. "
            f"Name the missing ones in a --mapping file{fix}"
        )
    fields = {}
    if dialect.is_saved_table:
        fields = {name: name for name in names if name.startswith(FIELD_PREFIX)}
    elif ((dialect.row_is_flow and dialect.keeps_columns) or options.keep_fields) and not dialect.flows_in:
        spelled = {_field_name(name, dialect): name for name in names if not name.lower().startswith(UNNAMED)}
        fields = {name: field for field, name in spelled.items()}
    clock = Clock(
        options.timezone,
        dialect.date_order,
        dialect.time_format,
        dialect.writes_dates,
        dialect.writes_local_time,
    )
    typed, doubled = (
        isinstance(file, parquet.Parquet),
        isinstance(innermost(file), Delimited) and dialect.doubles_backslashes,
    )
    return Export(
        index, dialect, names, columns, clock, fields, file.decimal, typed, doubled, options.keep_fields
    )


def _field_name(name: str, dialect: Dialect) -> str:
    name = name.strip().lower()
    return FIELD_PREFIX + (re.sub(r"[\W_]+", "_", name) if dialect.snake_case_fields else name)
