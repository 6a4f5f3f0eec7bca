"""Read flow exports of any dialect as one timeline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from flowguard.errors import InputError
from flowguard.flows import FIELD_PREFIX, flow_table
from flowguard.readers.exports.accounting import read_records
from flowguard.readers.exports.block import Export
from flowguard.readers.exports.conversations import whole_conversations
from flowguard.readers.exports.joining import CAPTURE, DUPLICATE, Joined, Origin, join_records, outlines
from flowguard.readers.exports.mapping import UserMapping, load_mapping
from flowguard.readers.exports.opening import describe_export, open_export
from flowguard.readers.exports.parsing.blocks import TableFile
from flowguard.readers.exports.times import check_zone
from flowguard.readers.exports.tools import companions
from flowguard.readers.exports.vantage import Vantage
from flowguard.readers.exports.waiting import WaitingFlows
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
        report, vantage = self.source.report, Vantage.of(self.export, self.file.names)
        try:
            yield from map(
                vantage.apply, filter(len, read_records(self.file, vantage.export, report, progress))
            )
        except (InputError, pa.ArrowInvalid) as error:  # the second: a typed column that is not what it says
            if report.records_used:
                report.partial = True
                report.notice(f"read only in part: {error}")
            else:
                report.error = str(error)

    def flows(self, progress: Progress | None) -> Iterator[pa.Table]:
        """Of an export whose records are not merged."""
        for records in self.records(progress):
            flows = flow_table(dict(zip(records.column_names, records.columns, strict=True)))
            yield flows if self.export.dialect.is_saved_table else orient(flows)


def read_exports(
    sources: Sequence[Source],
    options: ReadOptions,
    progress: Progress | None = None,
    captured: Iterable[pa.Table] = (),
) -> Iterator[pa.Table]:
    """Oriented flow tables of bounded size. Records are paired and joined across all the sources.

    `captured` are the outlines of the captures' flows, which are not given a second time.
    """
    inputs = _open_all(sources, options)
    captured = iter(captured)
    first_captured = list(islice(captured, 1))
    compared = [each for each in inputs if each.export.mergeable or "src_ip" in each.export.columns]
    if len(compared) == 1 and not compared[0].export.mergeable and not first_captured:
        compared = []  # finished flows, with nothing that they could repeat
    by_index = {each.source.index: each for each in compared}
    for each in inputs:
        if each.source.index not in by_index:
            yield from each.flows(progress)

    if compared:
        waiting = WaitingFlows()
        records = chain(first_captured, captured, *(_records(each, waiting, progress) for each in compared))
        join = partial(join_records, origins=_origins(compared))
        for joined in in_threads(join, whole_conversations(records)):
            _account_for(joined, by_index, waiting)
            yield joined.flows
        yield from waiting
    _report_empty_inputs([each.source.report for each in inputs])


def _records(each: _Input, waiting: WaitingFlows, progress: Progress | None) -> Iterator[pa.Table]:
    if each.export.mergeable:
        yield from each.records(progress)
        return
    for flows in each.flows(progress):
        waiting.add(each.source.index, flows)
        yield outlines(flows)


def _origins(inputs: list[_Input]) -> dict[int, Origin]:
    detail = {each.export.dialect.name: len(each.export.dialect.columns) for each in inputs}
    tools = sorted(detail, key=lambda name: (detail[name], name))
    return {
        each.source.index: Origin(CAPTURE + 1 + tools.index(each.export.dialect.name), each.export.mergeable)
        for each in inputs
    }


def _account_for(joined: Joined, inputs: dict[int, _Input], waiting: WaitingFlows) -> None:
    """Records that were counted as used when they were read, and turn out not to be."""
    indexes, rows, is_side = (column.to_numpy() for column in joined.duplicates.columns)
    for index in np.union1d(indexes, joined.orphans).tolist():
        export, report, own = inputs[index].export, inputs[index].source.report, indexes == index
        unused = {DUPLICATE: int(np.sum(own & ~is_side))}  # a mixed stream's side records are skipped already
        if flows_in := export.dialect.flows_in:
            unused = {
                DUPLICATE: int(own.sum()),
                f"no flow in {flows_in}": int(np.sum(joined.orphans == index)),
            }
        for reason, count in unused.items():
            report.records_used -= count
            report.skip(reason, count)
        if not export.mergeable:
            waiting.strike(index, rows[own])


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
    anything = any(report.records_used or DUPLICATE in report.skipped for report in reports)
    for report in reports:
        if not report.records_read and not report.error:
            if anything and not report.partial:
                report.notice("the export holds no flow records")
            else:
                report.error = "the export holds no flow records"
