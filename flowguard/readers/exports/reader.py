"""Read flow exports of any dialect as one timeline."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.errors import InputError
from flowguard.flows import FIELD_PREFIX, flow_table
from flowguard.readers.exports.accounting import describe, read_records
from flowguard.readers.exports.cells import Export
from flowguard.readers.exports.conversations import whole_conversations
from flowguard.readers.exports.dialects import UserMapping, load_mapping, simplified
from flowguard.readers.exports.joining import join
from flowguard.readers.exports.recognition import open_export
from flowguard.readers.exports.rows import Container
from flowguard.readers.exports.times import check_zone
from flowguard.readers.exports.zeek_folders import companions
from flowguard.readers.inputs import InputReport, Progress, ReadOptions
from flowguard.readers.orientation import orient
from flowguard.readers.sources import Source
from flowguard.runtime.parallel import in_threads

_KEY = ("src_ip", "dst_ip", "src_port", "dst_port", "protocol")


@dataclass(frozen=True)
class _Input:
    source: Source
    container: Container
    export: Export

    @property
    def joinable(self) -> bool:
        return not self.export.dialect.row_is_flow and all(role in self.export.columns for role in _KEY)

    def records(self, progress: Progress | None) -> Iterator[pa.Table]:
        report = self.source.report
        try:
            yield from filter(len, read_records(self.container, self.export, report, progress))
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
        if not each.joinable:
            for records in each.records(progress):
                flows = flow_table(dict(zip(records.column_names, records.columns, strict=True)))
                yield flows if each.export.dialect.saved else orient(flows)
    reports = {each.source.index: each.source.report for each in inputs if each.export.dialect.annotates}
    records = (table for each in inputs if each.joinable for table in each.records(progress))
    for flows, orphans in in_threads(join, whole_conversations(records)):
        for index in reports.keys() & set(np.unique(orphans).tolist()):
            count = int(np.sum(orphans == index))
            reports[index].records_used -= count
            reports[index].skip("no flow in conn.log", count)
        yield flows
    _flag_empty([each.source.report for each in inputs])


def export_fields(sources: Sequence[Source], options: ReadOptions) -> Iterator[pa.Schema]:
    """The `field.` columns of each export that carries any, as its first block shows them."""
    mapping = load_mapping(options.mapping)
    for source in sources:
        with suppress(InputError, pa.ArrowInvalid):  # and reported when the source is read
            container = open_export(source, mapping)
            export = describe(source.index, container, options)
            if export.fields:
                with closing(read_records(container, export, InputReport(""), None)) as records:
                    schema = next(filter(len, records), pa.table({})).schema
                yield pa.schema(field for field in schema if field.name.startswith(FIELD_PREFIX))


def _open_all(sources: Sequence[Source], options: ReadOptions) -> list[_Input]:
    mapping = load_mapping(options.mapping)
    check_zone(options.timezone)
    inputs, beside_conn_log = [], companions(sources)
    for source in sources:
        try:
            container = open_export(source, mapping)
            if container.dialect.name != "table":
                source.report.format = container.dialect.name
            inputs.append(_Input(source, container, describe(source.index, container, options)))
            source.report.format = container.dialect.name
            _note_gaps(inputs[-1], mapping)
        except InputError as error:
            if source.in_folder and source.index in beside_conn_log:
                source.report.format = "zeek-other"
                conn_log = next(each for each in sources if each.index == beside_conn_log[source.index])
                conn_log.report.notice("of the Zeek logs beside it, only dns.log is used")
            else:
                source.report.error = str(error)
    if all(each.export.dialect.annotates for each in inputs):
        for each in inputs:
            each.source.report.error = "Zeek's dns.log holds no flows: give it together with its conn.log"
        return []
    return inputs


def _note_gaps(each: _Input, mapping: UserMapping) -> None:
    report, export = each.source.report, each.export
    if export.dialect.name == "table":
        present = set(map(simplified, each.container.names))
        for role, names in mapping.columns.items():
            if present.isdisjoint(map(simplified, names)):
                report.notice(
                    f"it has no column {' or '.join(map(repr, names))}, which the mapping gives for {role}"
                )
    if "src_ip" in export.columns and not each.joinable and not export.dialect.row_is_flow:
        report.notice("it has no source ports, so requests cannot be paired with replies in other rows")


def _flag_empty(reports: list[InputReport]) -> None:
    """A quiet interval among rotated files is normal. Nothing at all must not pass for a clean result."""
    anything = any(report.records_used for report in reports)
    for report in reports:
        if not report.records_read and not report.error:
            if anything and not report.partial:
                report.notice("the export holds no flow records")
            else:
                report.error = "the export holds no flow records"
