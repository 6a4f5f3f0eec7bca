"""Read flow exports of any dialect as one timeline."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.errors import InputError
from flowguard.flows import FIELD_PREFIX, flow_table
from flowguard.readers.exports.accounting import read_records
from flowguard.readers.exports.block import Export
from flowguard.readers.exports.conversations import whole_conversations
from flowguard.readers.exports.mapping import UserMapping, load_mapping
from flowguard.readers.exports.merging import merge_records
from flowguard.readers.exports.opening import describe_export, open_export
from flowguard.readers.exports.parsing.blocks import TableFile
from flowguard.readers.exports.times import check_zone
from flowguard.readers.exports.tools import companions
from flowguard.readers.inputs import InputReport, Progress, ReadOptions
from flowguard.readers.orientation import orient
from flowguard.readers.sources import Source
from flowguard.runtime.parallel import in_threads


@dataclass(frozen=True)
class _Input:
    source: Source
    file: TableFile
    export: Export

    def records(self, progress: Progress | None) -> Iterator[pa.Table]:
        report = self.source.report
        try:
            yield from filter(len, read_records(self.file, self.export, report, progress))
        except (InputError, pa.ArrowInvalid) as error:  # the second: a typed column that is not what it says
            if report.records_used:
                report.partial = True
                report.notice(f"read only in part: {error}")
            else:
                report.error = str(error)


def read_exports(
    sources: Sequence[Source], options: ReadOptions, progress: Progress | None = None
) -> Iterator[pa.Table]:
    """Oriented flow tables of bounded size. Records are paired and joined across all the sources."""
    inputs = _open_all(sources, options)
    for each in inputs:
        if not each.export.mergeable:
            for records in each.records(progress):
                flows = flow_table(dict(zip(records.column_names, records.columns, strict=True)))
                yield flows if each.export.dialect.is_saved_table else orient(flows)
    side_files = {each.source.index: each for each in inputs if each.export.dialect.flows_in}
    records = (table for each in inputs if each.export.mergeable for table in each.records(progress))
    for flows, orphans in in_threads(merge_records, whole_conversations(records)):
        for index in side_files.keys() & set(np.unique(orphans).tolist()):
            each, count = side_files[index], int(np.sum(orphans == index))
            each.source.report.records_used -= count
            each.source.report.skip(f"no flow in {each.export.dialect.flows_in}", count)
        yield flows
    _report_empty_inputs([each.source.report for each in inputs])


def export_fields(sources: Sequence[Source], options: ReadOptions) -> Iterator[pa.Schema]:
    """The `field.` columns of each export that carries any, as its first block shows them."""
    mapping = load_mapping(options.mapping)
    for source in sources:
        with suppress(InputError, pa.ArrowInvalid):  # the error is reported when the source is read
            file = open_export(source, mapping)
            export = describe_export(source.index, file, options)
            if export.fields:
                with closing(read_records(file, export, InputReport(""), None)) as records:
                    schema = next(filter(len, records), pa.table({})).schema
                yield pa.schema(field for field in schema if field.name.startswith(FIELD_PREFIX))


def _open_all(sources: Sequence[Source], options: ReadOptions) -> list[_Input]:
    mapping = load_mapping(options.mapping)
    check_zone(options.timezone)
    inputs, companion_of = [], companions(sources)
    by_index = {source.index: source for source in sources}
    for source in sources:
        try:
            file = open_export(source, mapping)
            if not file.dialect.is_generic:  # a tool's file is named even if it then lacks columns
                source.report.format = file.dialect.name
            inputs.append(_Input(source, file, describe_export(source.index, file, options)))
            source.report.format = file.dialect.name
            _warn_of_missing_columns(inputs[-1], mapping)
        except InputError as error:
            if source.in_folder and source.index in companion_of:
                main, hook = companion_of[source.index]
                hook.pass_over(source, by_index[main])
            else:
                source.report.error = str(error)
    if all(each.export.dialect.flows_in for each in inputs):
        for each in inputs:
            title, flows_in = each.export.dialect.title, each.export.dialect.flows_in
            each.source.report.error = f"{title} holds no flows: give it together with its {flows_in}"
        return []
    return inputs


def _warn_of_missing_columns(each: _Input, mapping: UserMapping) -> None:
    report, export = each.source.report, each.export
    if export.dialect.is_generic:
        for role, names in mapping.absent_from(each.file.names).items():
            given = " or ".join(map(repr, names))
            report.notice(f"it has no column {given}, which the mapping gives for {role}")
    if "src_ip" in export.columns and not export.mergeable and not export.dialect.row_is_flow:
        report.notice("it has no source ports, so requests cannot be paired with replies in other rows")


def _report_empty_inputs(reports: list[InputReport]) -> None:
    """A quiet interval among rotated files is normal. Nothing at all must not pass for a clean result."""
    anything = any(report.records_used for report in reports)
    for report in reports:
        if not report.records_read and not report.error:
            if anything and not report.partial:
                report.notice("the export holds no flow records")
            else:
                report.error = "the export holds no flow records"
