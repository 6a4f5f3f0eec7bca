"""Read flow exports of any dialect as one timeline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from flowguard.errors import InputError
from flowguard.flows import FIELD_PREFIX, flow_table
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.registry import linked
from flowguard.readers.carry import Carry
from flowguard.readers.exports.accounting import read_records
from flowguard.readers.exports.ages import connection_ages
from flowguard.readers.exports.block import NO_TRAFFIC, Export
from flowguard.readers.exports.carrying import CarriedRecords, Tool
from flowguard.readers.exports.clocks import Skews, Witnesses
from flowguard.readers.exports.conversations import whole_conversations
from flowguard.readers.exports.flow_ids import Unaddressed
from flowguard.readers.exports.joining import (
    CAPTURE,
    DUPLICATE,
    Joined,
    Origin,
    join_records,
    outlines,
    skews_of,
)
from flowguard.readers.exports.lone_table import without_copies
from flowguard.readers.exports.mapping import UserMapping, load_mapping
from flowguard.readers.exports.opening import describe_export, open_export
from flowguard.readers.exports.parsing.blocks import TableFile
from flowguard.readers.exports.side_logs import FLOW_ID
from flowguard.readers.exports.times import check_zone
from flowguard.readers.exports.tools import pass_over_companions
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

    def records(self, progress: Progress | None, announcements: Announcements) -> Iterator[pa.Table]:
        report, vantage = self.source.report, Vantage.of(self.export, self.file.names)
        try:
            records = read_records(self.file, vantage.export, report, progress, announcements)
            yield from map(vantage.apply, filter(len, records))
        except (InputError, pa.ArrowInvalid) as error:  # the second: a typed column that is not what it says
            if report.records_used:
                report.partial = True
                report.notice(f"read only in part: {error}")
            else:
                report.error = str(error)

    def flows(self, progress: Progress | None) -> Iterator[pa.Table]:
        """Of an export whose records are not merged."""
        for records in self.records(progress, Announcements()):
            columns = dict(zip(records.column_names, records.columns, strict=True))
            if self.export.dialect.is_saved_table:
                yield flow_table(columns)
            else:
                yield orient(flow_table(columns | {"connection_age": connection_ages(records)}))

    def linked(self, flows: pa.Table, announcements: Announcements) -> pa.Table:
        """A saved table is left as it was saved."""
        is_finished = self.export.dialect.is_saved_table or "src_ip" not in self.export.columns
        return flows if is_finished else _linked(flows, announcements)


def read_exports(
    sources: Sequence[Source],
    options: ReadOptions,
    announcements: Announcements,
    progress: Progress | None = None,
    captured: Iterable[pa.Table] = (),
    carry: Carry | None = None,
) -> Iterator[pa.Table]:
    """Oriented flow tables of bounded size. Records are paired and joined across all the sources.

    `captured` are the outlines of the captures' flows, which are not given a second time.
    """
    continues = bool(carry and carry.continues)
    inputs = _open_all(sources, options, carry)
    captured = iter(captured)
    first_captured = list(islice(captured, 1))
    compared = [each for each in inputs if each.export.mergeable or "src_ip" in each.export.columns]
    by_index = {each.source.index: each for each in compared}
    for each in inputs:
        if each.source.index not in by_index:
            yield from each.flows(progress)

    lone = compared[0] if len(compared) == 1 and not first_captured else None
    if lone and not lone.export.may_lose_copies:  # finished flows, with nothing that they could repeat
        yield from lone.flows(progress)
    elif lone and not lone.export.mergeable and not continues:
        yield from without_copies(lone.flows(progress), partial(_count_unused, lone.source.report, DUPLICATE))
    elif compared:
        yield from _joined(by_index, chain(first_captured, captured), announcements, progress, carry)
    pass_over_companions(sources)
    if not continues:
        _refuse_streams_without_flows(inputs, sources)
        _report_empty_inputs([each.source.report for each in inputs])


def _joined(
    inputs: dict[int, _Input],
    captured: Iterable[pa.Table],
    announcements: Announcements,
    progress: Progress | None,
    carry: Carry | None,
) -> Iterator[pa.Table]:
    """Every input is read before the first conversation is whole, so by then all is announced."""
    waiting, unaddressed = WaitingFlows(), Unaddressed()
    tools = {index: (len(one.export.columns), one.export.dialect.name) for index, one in inputs.items()}
    carried = CarriedRecords(carry, tools) if carry else None
    origins = _origins(carried.tools if carried else tools, inputs)
    skews: Skews = {}

    def records() -> Iterator[pa.Table]:
        yield from captured
        if carried:
            yield from filter(len, map(unaddressed.taken_from, carried.earlier()))
        for index, each in inputs.items():
            if each.export.mergeable:
                own = each.records(progress, announcements)
                own = map(carried.noted, own) if carried else own
                yield from filter(len, map(unaddressed.taken_from, own))
                continue
            for flows in each.flows(progress):
                waiting.add(index, flows)
                yield outlines(flows)
        unaddressed.sort()

    def witnessed() -> Iterator[pa.Table]:
        witnesses = Witnesses()
        yield from map(witnesses.noted, records())
        skews.update(skews_of(witnesses, origins))

    def join(conversations: pa.Table) -> tuple[pa.Table, Joined]:
        conversations = unaddressed.added_to(conversations)
        joined = join_records(conversations, origins, announcements, skews)
        flows = carried.with_ages(joined.flows) if carried else joined.flows
        return conversations, replace(joined, flows=_linked(flows, announcements))

    has_clocks = sum(origin.mergeable for origin in origins.values()) > 1
    for conversations, joined in in_threads(
        join, whole_conversations(witnessed() if has_clocks else records())
    ):
        _account_for(joined, inputs, waiting)
        yield carried.take_from(conversations, joined) if carried else joined.flows
    for orphans in unaddressed.orphans():
        _count_orphans(orphans["input"].to_numpy(), inputs)
    if carried:
        carried.finish(unaddressed.orphans())
    for flows in filter(len, waiting):
        yield inputs[flows["input"][0].as_py()].linked(flows, announcements)


def _linked(flows: pa.Table, announcements: Announcements) -> pa.Table:
    return linked(flows, announcements) if announcements and len(flows) else flows


def _origins(tools: dict[int, Tool], inputs: dict[int, _Input]) -> dict[int, Origin]:
    """Only records that can be merged are carried from an earlier run's inputs."""
    detail = {name: columns for columns, name in sorted(tools.values())}  # the most of each
    names = sorted(detail, key=lambda name: (detail[name], name))
    origins = {}
    for index, (_, name) in tools.items():
        export = inputs[index].export if index in inputs else None
        traits = (export.mergeable, export.may_lose_copies) if export else (True, True)
        origins[index] = Origin(CAPTURE + 1 + names.index(name), *traits)
    return origins


def _account_for(joined: Joined, inputs: dict[int, _Input], waiting: WaitingFlows) -> None:
    """Records that were counted as used when they were read, and turn out not to be."""
    indexes, rows, is_side = (column.to_numpy() for column in joined.duplicates.columns)
    for index in inputs.keys() & np.unique(indexes).tolist():
        export, own = inputs[index].export, indexes == index
        counted = own & (~is_side | export.dialect.may_lack_flows)  # other side records are skipped already
        _count_unused(inputs[index].source.report, DUPLICATE, int(counted.sum()))
        if not export.mergeable:
            waiting.strike(index, rows[own])
    _count_orphans(joined.orphans, inputs)


def _count_orphans(orphans: np.ndarray, inputs: dict[int, _Input]) -> None:
    for index, count in zip(*np.unique(orphans, return_counts=True), strict=True):
        if index not in inputs:  # an earlier run has counted them
            continue
        dialect = inputs[index].export.dialect
        if flows_in := dialect.flows_in or dialect.other_flows_in:
            _count_unused(inputs[index].source.report, f"no flow in {flows_in}", int(count))


def _count_unused(report: InputReport, reason: str, count: int) -> None:
    report.records_used -= count
    report.skip(reason, count)


def export_fields(sources: Sequence[Source], options: ReadOptions) -> Iterator[pa.Schema]:
    """The `field.` columns of each export that carries any, as its first block shows them."""
    mapping = load_mapping(options.mapping)
    for source in sources:
        with suppress(InputError, pa.ArrowInvalid):  # the error is reported when the source is read
            file = open_export(source, mapping)
            export = describe_export(source.index, file, options)
            if export.fields:
                with closing(read_records(file, export, InputReport(""), None, Announcements())) as records:
                    schema = next(filter(len, records), pa.table({})).schema
                yield pa.schema(field for field in schema if field.name.startswith(FIELD_PREFIX))


def _open_all(sources: Sequence[Source], options: ReadOptions, carry: Carry | None) -> list[_Input]:
    mapping = load_mapping(options.mapping)
    check_zone(options.timezone)
    inputs = []
    for source in sources:
        try:
            file = open_export(source, mapping)
            if not file.dialect.is_generic:  # a tool's file is named even if it then lacks columns
                source.report.format = file.dialect.name
            inputs.append(_Input(source, file, describe_export(source.index, file, options)))
            source.report.format = file.dialect.name
            _warn_of_missing_columns(inputs[-1], mapping)
        except InputError as error:
            source.report.error = str(error)
    if all(each.export.dialect.flows_in for each in inputs) and not (carry and carry.continues):
        _refuse_side_logs(inputs)
        return []
    logs = [log for each in inputs for log in each.export.dialect.side_logs]
    if not carry and not any(log.transport for log in logs):  # ids take time to read
        for each in inputs:
            each.export.columns = {
                role: bound for role, bound in each.export.columns.items() if role != FLOW_ID
            }
    return inputs


def _refuse_side_logs(inputs: list[_Input]) -> None:
    for each in inputs:
        dialect = each.export.dialect
        title, flows_in = dialect.title, dialect.flows_in or dialect.other_flows_in
        each.source.report.error = f"{title} holds no flows: give it together with its {flows_in}"


def _refuse_streams_without_flows(inputs: list[_Input], sources: Sequence[Source]) -> None:
    """Once they are read, since only that shows which logs a stream holds."""
    if not any(source.report.flows or DUPLICATE in source.report.skipped for source in sources):
        read = [each for each in inputs if each.source.report.records_read and not each.source.report.error]
        _refuse_side_logs([each for each in read if each.export.dialect.other_flows_in])


def _warn_of_missing_columns(each: _Input, mapping: UserMapping) -> None:
    report, export = each.source.report, each.export
    if export.dialect.is_generic:
        for role, names in mapping.absent_from(each.file.names).items():
            given = " or ".join(map(repr, names))
            report.notice(f"it has no column {given}, which the mapping gives for {role}")
        if export.dialect.may_lack_counts:
            report.notice(
                "it lacks packet or byte counts; if it has such columns, name them in a --mapping file"
            )
    if "src_ip" in export.columns and not export.mergeable and not export.dialect.row_is_flow:
        report.notice("it has no source ports, so requests cannot be paired with replies in other rows")


def _report_empty_inputs(reports: list[InputReport]) -> None:
    """A quiet interval among rotated files is normal. Nothing at all must not pass for a clean result."""
    anything = any(report.records_used or DUPLICATE in report.skipped for report in reports)
    for report in reports:
        if report.records_read == report.skipped.get(NO_TRAFFIC, 0) and not report.error:
            if anything and not report.partial:
                report.notice("the export holds no flow records")
            else:
                report.error = "the export holds no flow records"
