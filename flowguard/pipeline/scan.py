"""A whole scan. The inputs are read on one thread while PyTorch and the model load on another."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

import pyarrow as pa

from flowguard.pipeline.input_set import InputSet
from flowguard.pipeline.onlooker import Onlooker
from flowguard.pipeline.overwriting import refuse_to_replace, refuse_to_replace_evidence
from flowguard.pipeline.settings import AUTO, Settings
from flowguard.pipeline.watcher import Watcher
from flowguard.readers import reading
from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.sources import open_sources
from flowguard.runtime.files import writing
from flowguard.runtime.parallel import Checkpoint, in_background

if TYPE_CHECKING:
    from flowguard.pipeline.state.run import Run
    from flowguard.reports.result import Result

BATCHES_AHEAD = 8
# Seconds at most, for the first batch. Until then the reader is loading, and two imports only take turns.
HEAD_START = 0.6


def scan(
    paths: Sequence[str],
    settings: Settings,
    watcher: Watcher | None = None,
    onlooker: Onlooker | None = None,
    run: "Run | None" = None,
) -> "Result":
    """Raises InputError if no input gives a flow. Otherwise each input's report tells of its own trouble.

    With a `run` from `remembering`, only what is new is read and reported.
    """
    watch = watcher or Watcher()
    model = None
    if settings.model != AUTO:  # it decides which columns are read, so it cannot load meanwhile
        from flowguard.model.catalog import open_model

        model = open_model(settings.model)
        settings = replace(settings, reading=replace(settings.reading, keep_fields=model.inputs == "fields"))
    if settings.evidence:  # now, so that a long scan does not end on a folder that cannot be made
        with writing(settings.evidence):
            settings.evidence.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        notices: list[str] = []
        output = settings.output
        # With nothing flagged, an earlier run left it empty, and so with nothing to be recognised by.
        empty_output = output if output and output.is_file() and not output.stat().st_size else None
        sources = stack.enter_context(
            open_sources(paths, empty_output, notices.append, run.is_done if run else None)
        )
        refuse_to_replace(output, sources, settings.allow, settings.reading.mapping, *settings.indicators)
        if settings.evidence:
            refuse_to_replace_evidence(settings.evidence, sources)
        if run and not (sources := run.begin(sources)):
            return run.with_nothing_new(notices)
        together = reading.separate_timelines(sources) if settings.each else [sources]
        input_sets = [InputSet(own, stack.enter_context(Namer(own))) for own in together]
        watch.stage("Scanning" if len(input_sets) > 1 else "Reading", sum(source.size for source in sources))
        begun = Event()
        batches = stack.enter_context(
            in_background(partial(_read, input_sets, settings, watch, run, begun), BATCHES_AHEAD)
        )
        begun.wait(HEAD_START)
        from flowguard.pipeline.analysis import analyse  # loads PyTorch

        result = analyse(input_sets, batches, model, settings, watch, onlooker, run)
        result = replace(result, notices=[*notices, *result.notices])
        return run.end(result) if run else result


def remembering(settings: Settings, watcher: Watcher) -> AbstractContextManager["Run | None"]:
    """Holds the settings' state, if they have one. Commit the run once its result has been delivered."""
    if settings.state is None:
        return nullcontext()
    from flowguard.pipeline.state.run import open_run

    return open_run(settings, watcher)


def _read(
    input_sets: list[InputSet],
    settings: Settings,
    watcher: Watcher,
    run: "Run | None",
    begun: Event,
    checkpoint: Checkpoint,
) -> Generator[tuple[InputSet, pa.Table], None, None]:
    def progress(size: int) -> None:
        checkpoint()
        watcher.advance(size)

    try:
        for input_set in input_sets:
            for flows in reading.read_flows(
                input_set.sources, settings.reading, progress, input_set.namer, run.carry if run else None
            ):
                begun.set()
                yield input_set, flows
    finally:
        begun.set()
