"""Several captures as one run of decoded packets, and the account of what was used."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from flowguard.errors import InputError
from flowguard.readers.capture.clocks import Clock, set_clocks
from flowguard.readers.capture.containers import Walked, read_frames
from flowguard.readers.capture.decoder import Decoder
from flowguard.readers.capture.duplicates import OTHER_FILE, Duplicates
from flowguard.readers.capture.link_names import link_name
from flowguard.readers.capture.merging import MAX_OPEN, merge
from flowguard.readers.capture.packets import (
    DUPLICATE,
    ENCRYPTED,
    NOT_IP,
    SKIP_REASONS,
    STATUSES,
    UNSUPPORTED_LINK,
    USED,
    Block,
)
from flowguard.readers.capture.signatures import container_format
from flowguard.readers.inputs import InputReport, Progress
from flowguard.readers.sources import Source
from flowguard.readers.stretches import Span, Stretch

UNEXAMINED = "some packets could not be examined"
SHRUNK = "it was removed or cut during the scan, so evidence or export records from it may be missing"
STRAY_SHARE = 0.01  # of the packets; any real network has a few malformed ones

# Whether any packet is wanted from one time to another, in microseconds.
Wanted = Callable[[int, int], bool]


def read_blocks(
    sources: Sequence[Source], progress: Progress | None = None, wanted: Wanted | None = None
) -> Iterator[Block]:
    """The captures' packets, with each source's report filled in as it ends.

    Files are taken by time, not by name: tcpdump's `trace10` follows `trace9`, and a ring wraps round.
    """
    timeline = _Timeline(sources, progress, wanted)
    if len(sources) == 1:
        blocks = timeline.blocks(sources[0], shift=0)
    else:
        clocks = [Clock(source, _first_time(source)) for source in sources]
        set_clocks(clocks)
        blocks = merge((each.first + each.shift, timeline.blocks(each.source, each.shift)) for each in clocks)
    for block in blocks:
        timeline.duplicates.mark(block.packets)
        yield block


def reread_blocks(
    sources: Sequence[Source], progress: Progress | None = None, wanted: Wanted | None = None
) -> Iterator[Block]:
    """A further pass over the captures among the sources, whose reports gain a notice only if it falls short.

    Blocks that are not `wanted` are passed over without being decoded, and if they can be, unread.
    """
    captures = [source for source in sources if container_format(source.head)]
    copies = [replace(source, report=InputReport(source.report.path)) for source in captures]
    yield from read_blocks(copies, progress, wanted)
    for source, copy in zip(captures, copies, strict=True):
        if not wanted and copy.report.packets < source.report.packets:
            source.report.notice(SHRUNK)


class _Timeline:
    """Files that are open together have different lanes. A file takes over the lane that was last left."""

    def __init__(self, sources: Sequence[Source], progress: Progress | None, wanted: Wanted | None) -> None:
        self._progress, self._wanted = progress, wanted
        self._decoder = Decoder()
        self._lanes = np.zeros(max((source.index for source in sources), default=0) + 1, np.uint8)
        self._free_lanes = list(range(MAX_OPEN))
        self.duplicates = Duplicates(self._lanes)

    def blocks(self, source: Source, shift: int) -> Iterator[Block]:
        report = source.report
        report.format = container_format(source.head)
        counts, links = np.zeros(STATUSES, np.int64), Counter[int]()
        self._lanes[source.index] = lane = self._free_lanes.pop()
        walked, found_blocks = Walked(), []
        try:
            with self._without_unwanted(source).open(self._progress) as stream:
                for data, packets in read_frames(stream, source.head, walked):
                    if shift:
                        packets["time"] = np.maximum(packets["time"] + shift, 0)
                    times = packets["time"]
                    if self._wanted and not _is_wanted(self._wanted, int(times.min()), int(times.max())):
                        continue
                    found = self._decoder.decode(data, packets, source.index)
                    first, last = self._decoder.period.tolist()
                    found_blocks.append((walked.block, first, last))
                    counts += found
                    if found[-UNSUPPORTED_LINK]:
                        links.update(packets["link"][packets["status"] == UNSUPPORTED_LINK].tolist())
                    yield Block(data, packets)
            if not (self._wanted or source.stretch or source.blocks) and source.is_plain:
                source.blocks[:] = found_blocks
        except InputError as error:
            if not counts.any():
                report.error = str(error)
            elif not report.partial:  # else the decompressor has told the cause
                report.partial = True
                report.notice(f"read only in part: {error}")
        self._free_lanes.append(lane)
        report.packets = int(counts.sum())
        counts[-DUPLICATE] = self.duplicates.counts[source.index]
        counts[USED] -= counts[-DUPLICATE]
        _account(report, counts, links)

    def _without_unwanted(self, source: Source) -> Source:
        """A plain file whose blocks are known from an earlier pass is read only where it is wanted."""
        wanted = self._wanted
        if source.stretch or not source.blocks or not wanted:
            return source

        def spans() -> Iterator[Span]:
            at = 0
            for (start, end), first, last in source.blocks:
                yield at, end if _is_wanted(wanted, first, last) else start  # headers lie between blocks
                at = end

        return replace(source, stretch=Stretch(source.blocks[-1][0][1], chosen=spans(), is_plain=True))


def _is_wanted(wanted: Wanted, first: int, last: int) -> bool:
    """The packets just before a wanted one are needed too, as it may be a copy of one of them."""
    return wanted(first // 1000, (last + OTHER_FILE) // 1000)


def _first_time(source: Source) -> int:
    with suppress(InputError):
        for _, packets in read_frames(io.BytesIO(source.head), source.head):
            return int(packets["time"][0])
    with suppress(InputError), source.open() as stream:  # long comments or keys come before the first packet
        for _, packets in read_frames(stream, source.head):
            return int(packets["time"][0])
    return 0


def _account(report: InputReport, counts: np.ndarray, links: Counter[int]) -> None:
    report.records_used += int(counts[USED])
    for status, reason in SKIP_REASONS.items():
        if status != UNSUPPORTED_LINK:
            report.skip(reason, int(counts[-status]))
    for link, count in sorted(links.items()):
        report.skip(f"{SKIP_REASONS[UNSUPPORTED_LINK]} {link_name(link)}", count)

    harmless = (SKIP_REASONS[NOT_IP], SKIP_REASONS[DUPLICATE])
    unread = {reason: count for reason, count in report.skipped.items() if reason not in harmless}
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in unread.items())
    if report.records_used or counts[-DUPLICATE]:
        if links or counts[-ENCRYPTED] or sum(unread.values()) > STRAY_SHARE * report.records_read:
            report.notice(f"{UNEXAMINED} ({reasons})")
            report.limit(UNEXAMINED)
    elif unread:
        report.error = f"no packet could be examined ({reasons})"
    elif not report.error:
        report.notice(f"holds no {'IP ' if report.records_read else ''}packets, so nothing was examined")
