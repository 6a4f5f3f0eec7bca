"""A whole scan. The inputs are read while PyTorch and the model load."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from flowguard.pipeline.input_set import InputSet
from flowguard.pipeline.onlooker import Onlooker
from flowguard.pipeline.overwriting import refuse_to_replace, refuse_to_replace_evidence
from flowguard.pipeline.reading_ahead import reading_ahead
from flowguard.pipeline.settings import AUTO, Settings
from flowguard.pipeline.watcher import Watcher
from flowguard.readers import reading
from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.sources import open_sources
from flowguard.runtime.files import writing

if TYPE_CHECKING:
    from flowguard.pipeline.state.run import Run
    from flowguard.reports.result import Result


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
        carry = run.carry if run else None
        batches = stack.enter_context(reading_ahead(input_sets, settings.reading, watch.advance, carry))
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
