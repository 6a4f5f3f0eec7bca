"""Several captures as one run of decoded packets, and the account of what was used."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from flowguard.errors import InputError
from flowguard.readers.capture.containers import read_frames
from flowguard.readers.capture.decoder import Decoder
from flowguard.readers.capture.link_names import link_name
from flowguard.readers.capture.merging import merge
from flowguard.readers.capture.packets import (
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


def read_blocks(sources: Sequence[Source], progress: Progress | None = None) -> Iterator[Block]:
    """The captures' packets, with each source's report filled in as it ends.

    Files are taken by time, not by name: tcpdump's `trace10` follows `trace9`, and a ring wraps round.
    """
    decoder = Decoder()
    if len(sources) == 1:
        return _blocks(sources[0], decoder, progress)
    return merge((_first_time(source), _blocks(source, decoder, progress)) for source in sources)


def reread_blocks(sources: Sequence[Source], progress: Progress | None = None) -> Iterator[Block]:
    """A further pass over the captures among the sources, which leaves their reports alone."""
    captures = [
        Source(source.index, InputReport(source.report.path), source.head, source.size, source.file)
        for source in sources
        if container_format(source.head)
    ]
    return read_blocks(captures, progress)


def _blocks(source: Source, decoder: Decoder, progress: Progress | None) -> Iterator[Block]:
    report = source.report
    report.format = container_format(source.head)
    counts, links = np.zeros(STATUSES, np.int64), Counter[int]()
    try:
        with source.open(progress) as stream:
            for data, packets in read_frames(stream, source.head):
                found = decoder.decode(data, packets, source.index)
                counts += found
                if found[-UNSUPPORTED_LINK]:
                    links.update(packets["link"][packets["status"] == UNSUPPORTED_LINK].tolist())
                yield Block(data, packets)
    except InputError as error:
        if not counts.any():
            report.error = str(error)
        elif not report.partial:  # else the decompressor has told the cause
            report.partial = True
            report.notice(f"read only in part: {error}")
    _account(report, counts, links)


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

    unread = {reason: count for reason, count in report.skipped.items() if reason != SKIP_REASONS[NOT_IP]}
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in unread.items())
    if report.records_used:
        if links or counts[-ENCRYPTED]:
            report.notice(f"some packets could not be examined ({reasons})")
    elif unread:
        report.error = f"no packet could be examined ({reasons})"
    elif not report.error:
        report.notice(f"holds no {'IP ' if report.records_read else ''}packets, so nothing was examined")
