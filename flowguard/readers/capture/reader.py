"""Captures as flow tables."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from flowguard.protocols.announcements import Announcements
from flowguard.readers.capture.meter import Finished, Meter
from flowguard.readers.capture.resuming import ResumingMeter
from flowguard.readers.capture.signatures import container_format
from flowguard.readers.capture.timeline import read_blocks
from flowguard.readers.carry import Carry
from flowguard.readers.inputs import Progress, ReadOptions
from flowguard.readers.sources import Source

if TYPE_CHECKING:
    from flowguard.readers.nfstream.naming import Namer


def is_capture(head: bytes) -> bool:
    return container_format(head) is not None


def read_captures(
    sources: Sequence[Source],
    options: ReadOptions,
    announcements: Announcements,
    progress: Progress | None = None,
    namer: "Namer | None" = None,
    carry: Carry | None = None,
) -> Iterator[Finished]:
    """The flows of one timeline, each from its SYN or else its first packet. `namer` sees every packet."""
    if not sources:
        return
    if options.meter == "nfstream":
        from flowguard.readers.nfstream.meter import meter_with_nfstream

        yield from map(_as_finished, meter_with_nfstream(sources, announcements, progress))
    else:
        meter = ResumingMeter(announcements, carry) if carry else Meter(announcements)
        yield from _metered(sources, meter, progress, namer)


def _as_finished(flows: pa.Table) -> Finished:
    return lambda: flows


def _metered(
    sources: Sequence[Source], meter: Meter, progress: Progress | None, namer: "Namer | None"
) -> Iterator[Finished]:
    for block in read_blocks(sources, progress):
        for flows in meter.add(block):
            if namer:
                namer.start()  # another thread may ask for names as soon as it has flows
            yield flows
        if namer:
            namer.observe(block)
    if namer:
        namer.start()
    yield from meter.finish()
