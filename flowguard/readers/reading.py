"""Read any mix of captures and exports as one timeline of flows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from flowguard.flows import SCHEMA, numbers
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.registry import linked
from flowguard.readers.batches import concat
from flowguard.readers.binary.signatures import is_binary_export
from flowguard.readers.binary.spotting import Spotter
from flowguard.readers.capture.meter import Finished
from flowguard.readers.capture.reader import is_capture, read_captures
from flowguard.readers.capture.resuming import forget_flows_of
from flowguard.readers.carry import Carry, usual_latest
from flowguard.readers.exports.tools import companions
from flowguard.readers.inputs import InputReport, Progress, ReadOptions
from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.orientation import orient
from flowguard.readers.sources import Source, open_sources
from flowguard.runtime.parallel import in_threads
from flowguard.runtime.spill import Spool


def read_flows(
    sources: Sequence[Source],
    options: ReadOptions,
    progress: Progress | None = None,
    namer: Namer | None = None,
    carry: Carry | None = None,
) -> Iterator[pa.Table]:
    """Flow tables of bounded size, client first, in no particular order.

    Fills in each source's report. An input that cannot be read sets its error and stops no other.
    With a `carry`, the timeline goes on from an earlier run's, whose open flows are given again.
    """
    if options.keep_fields:  # such a model judges rows as they stand, so none may be given twice
        carry = None
    by_index = {source.index: source for source in sources}
    readable = [source for source in sources if not source.report.error]
    announcements, now = carry.announcements() if carry else Announcements(), 0
    for flows in _batches(readable, options, announcements, progress, namer, carry):
        counts = np.bincount(flows["input"].to_numpy())
        for index in by_index.keys() & np.flatnonzero(counts).tolist():
            by_index[index].report.flows += int(counts[index])
        if len(flows):
            now = max(now, usual_latest(numbers(flows, "start", 0))) if carry else 0
            yield flows
    if carry:
        carry.keep_announcements(announcements, now)


def read_table(
    paths: Sequence[str], options: ReadOptions, notice: Callable[[str], None] | None = None
) -> tuple[pa.Table, list[InputReport]]:
    """All the flows of some inputs, in memory."""
    with open_sources(paths, notice=notice) as sources:
        batches = list(read_flows(sources, options))
    flows = concat(batches or [SCHEMA.empty_table()])
    return flows, [source.report for source in sources]


def separate_timelines(sources: Sequence[Source]) -> list[list[Source]]:
    """Each source alone, except that a tool's other logs stay with the one that has their flows."""
    owners = companions(sources)
    groups = {source.index: [source] for source in sources if source.index not in owners}
    for source in sources:
        if source.index in owners:
            main, _ = owners[source.index]
            groups[main].append(source)
    return list(groups.values())


def field_schemas(sources: Sequence[Source], options: ReadOptions) -> list[pa.Schema]:
    """The `field.` columns that the flows will carry, for a writer that must know in advance."""
    exports = [source for source in sources if source.head and _is_table(source)]
    if not exports:
        return []
    from flowguard.readers.exports.reader import export_fields

    return list(export_fields(exports, options))


def _is_table(source: Source) -> bool:
    return not is_capture(source.head) and not is_binary_export(source.head)


def _batches(
    sources: list[Source],
    options: ReadOptions,
    announcements: Announcements,
    progress: Progress | None,
    namer: Namer | None,
    carry: Carry | None,
) -> Iterator[pa.Table]:
    captures = [source for source in sources if is_capture(source.head)]
    binary = [source for source in sources if is_binary_export(source.head)]
    tables = list(filter(_is_table, sources))
    captured, spotter = Spool(), Spotter(captures, namer)
    spare_index = max(max((source.index for source in sources), default=0) + 1, carry.inputs if carry else 0)
    # What reads exports is imported only if there are any, to keep a small capture's scan quick to start.
    if captures:
        if options.meter == "nfstream":  # which shows its blocks to no one
            spotter.read_all()
        elif namer:
            namer.prepare()
        batches = read_captures(captures, options, announcements, progress, spotter, carry)
        for metered, flows in in_threads(_completed, ((each, announcements.so_far()) for each in batches)):
            if tables or binary or spotter.has_found():
                captured.append(_outlines(metered, spare_index))
            yield spotter.own_traffic(flows)
        yield from spotter.released()
        if carry:
            forget_flows_of(spotter.containers(), carry)
    with ExitStack() as stack:
        if binary or spotter.has_found():
            from flowguard.readers.binary.reader import decoded_sources

            tables += stack.enter_context(decoded_sources(binary, spotter, progress, carry))
        if tables:
            from flowguard.readers.exports.reader import read_exports

            yield from read_exports(tables, options, announcements, progress, captured, carry)


def _outlines(flows: pa.Table, index: int) -> pa.Table:
    """Under an index that no input has, since a capture's own also stands for the records in it."""
    from flowguard.readers.exports.joining import outlines

    return outlines(
        flows.set_column(flows.column_names.index("input"), "input", [np.full(len(flows), index, np.int32)])
    )


def _completed(batch: tuple[Finished, Announcements]) -> tuple[pa.Table, pa.Table]:
    """The flows as they were metered; and the same, client first and linked."""
    finished, announcements = batch
    metered = finished()
    return metered, linked(orient(metered), announcements)
