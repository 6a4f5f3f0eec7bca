"""Read any mix of captures and exports as one timeline of flows."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowguard.flows import SCHEMA
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.registry import linked
from flowguard.readers.batches import concat
from flowguard.readers.capture.meter import Finished
from flowguard.readers.capture.reader import is_capture, read_captures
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
) -> Iterator[pa.Table]:
    """Flow tables of bounded size, client first, in no particular order.

    Fills in each source's report. An input that cannot be read sets its error and stops no other.
    """
    by_index = {source.index: source for source in sources}
    readable = [source for source in sources if not source.report.error]
    for flows in _batches(readable, options, progress, namer):
        counts = np.bincount(flows["input"].to_numpy())
        for index in np.flatnonzero(counts):
            by_index[int(index)].report.flows += int(counts[index])
        if len(flows):
            yield flows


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
    exports = [source for source in sources if source.head and not is_capture(source.head)]
    if not exports:
        return []
    from flowguard.readers.exports.reader import export_fields

    return list(export_fields(exports, options))


def _batches(
    sources: list[Source], options: ReadOptions, progress: Progress | None, namer: Namer | None
) -> Iterator[pa.Table]:
    captures = [source for source in sources if is_capture(source.head)]
    exports = [source for source in sources if not is_capture(source.head)]
    announcements = Announcements()
    captured = Spool()
    if exports:  # imported only now, to keep the scan of a small capture quick to start
        from flowguard.readers.exports.joining import outlines
        from flowguard.readers.exports.reader import read_exports
    if captures:
        batches = read_captures(captures, options, announcements, progress, namer)
        for metered, flows in in_threads(_completed, ((each, announcements.so_far()) for each in batches)):
            if exports:
                captured.append(outlines(metered))
            yield flows
    if exports:
        yield from read_exports(exports, options, announcements, progress, captured)


def _completed(batch: tuple[Finished, Announcements]) -> tuple[pa.Table, pa.Table]:
    """The flows as they were metered; and the same, client first and linked."""
    finished, announcements = batch
    metered = finished()
    return metered, linked(orient(metered), announcements)
