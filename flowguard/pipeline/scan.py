"""A whole scan. The inputs are read on one thread while PyTorch and the model load on another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from flowguard.pipeline.recording import Recording
from flowguard.pipeline.settings import AUTO, Settings
from flowguard.pipeline.watcher import Unwatched, Watcher
from flowguard.readers import reading
from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.sources import open_sources
from flowguard.runtime.compiling import COMPILING, on_first_compile
from flowguard.runtime.files import writing
from flowguard.runtime.parallel import Checkpoint, ahead

if TYPE_CHECKING:
    from flowguard.reports.result import Result

BATCHES_AHEAD = 8


def scan(paths: Sequence[str], settings: Settings, watcher: Watcher | None = None) -> "Result":
    """Raises InputError if no input gives a flow. Otherwise each input's report tells of its own trouble."""
    watch = watcher or Unwatched()
    model = None
    if settings.model != AUTO:  # it decides which columns are read, so it cannot load meanwhile
        from flowguard.model.catalog import open_model

        model = open_model(settings.model)
        settings = replace(settings, reading=replace(settings.reading, keep_fields=model.inputs == "fields"))
    if settings.evidence:  # now, so that a long scan does not end on a folder that cannot be made
        with writing(settings.evidence):
            settings.evidence.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(on_first_compile(lambda: watch.notice(COMPILING)))
        sources = stack.enter_context(open_sources(paths))
        shares = reading.separate_timelines(sources) if settings.each else [sources]
        recordings = [Recording(share, stack.enter_context(Namer(share))) for share in shares]
        watch.stage("Scanning" if len(recordings) > 1 else "Reading", sum(source.size for source in sources))
        batches = stack.enter_context(
            ahead(lambda checkpoint: _read(recordings, settings, watch, checkpoint), BATCHES_AHEAD)
        )
        from flowguard.pipeline.analysis import analyse

        return analyse(recordings, batches, model, settings, watch)


def _read(
    recordings: list[Recording], settings: Settings, watcher: Watcher, checkpoint: Checkpoint
) -> Iterator[tuple[Recording, pa.Table]]:
    def progress(size: int) -> None:
        checkpoint()
        watcher.advance(size)

    for recording in recordings:
        for flows in reading.read_flows(recording.sources, settings.reading, progress, namer=recording.namer):
            yield recording, flows
