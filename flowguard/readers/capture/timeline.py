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
from flowguard.readers.capture.packets import ENCRYPTED, NOT_IP, SKIP_REASONS, UNSUPPORTED_LINK, USED, Block
from flowguard.readers.capture.signatures import container_format
from flowguard.readers.inputs import InputReport, Progress
from flowguard.readers.sources import Source


def read_blocks(sources: Sequence[Source], progress: Progress | None = None) -> Iterator[Block]:
    """The captures' packets, with each source's report filled in as it ends."""
    decoder = Decoder()
    for source in _in_time_order(sources):
        report = source.report
        report.format = container_format(source.head)
        counts, links = np.zeros(16, np.int64), Counter[int]()
        try:
            with source.open(progress) as stream:
                for data, packets in read_frames(stream, source.head):
                    found = decoder.decode(data, packets)
                    counts += found
                    if found[-UNSUPPORTED_LINK]:
                        numbers, sizes = np.unique(
                            packets["link"][packets["status"] == UNSUPPORTED_LINK], return_counts=True
                        )
                        links.update(dict(zip(numbers.tolist(), sizes.tolist(), strict=True)))
                    yield Block(source, data, packets)
        except InputError as error:
            if counts.any():
                report.partial = True
                report.notice(f"read only in part: {error}")
            else:
                report.error = str(error)
        _account(report, counts, links)


def reread_blocks(sources: Sequence[Source], progress: Progress | None = None) -> Iterator[Block]:
    """A further pass over the captures among the sources, which leaves their reports alone."""
    captures = [
        Source(source.index, InputReport(source.report.path), source.head, source.size, source.file)
        for source in sources
        if container_format(source.head)
    ]
    return read_blocks(captures, progress)


def _in_time_order(sources: Sequence[Source]) -> list[Source]:
    """Rotated files do not sort by name: tcpdump's `trace10` follows `trace9`, and a ring wraps round."""
    return sorted(sources, key=_first_time) if len(sources) > 1 else list(sources)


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
