"""Reading begins before PyTorch loads, in a child process or on a thread, and stays a little ahead."""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Event

import pyarrow as pa

from flowguard.pipeline.input_set import InputSet
from flowguard.pipeline.onlooker import Batches
from flowguard.readers import reading
from flowguard.readers.batches import conform, without_empty_columns
from flowguard.readers.carry import Carry
from flowguard.readers.inputs import InputReport, Progress, ReadOptions
from flowguard.readers.nfstream.naming import Named
from flowguard.readers.sources import BlockPlace
from flowguard.runtime.forked import in_child, may_fork
from flowguard.runtime.memory import nulls_without_memory
from flowguard.runtime.parallel import Checkpoint, in_background

BATCHES_AHEAD = 8
# Seconds at most, for a thread's first batch. Until then it is loading, and two imports only take turns.
HEAD_START = 0.6


@dataclass(frozen=True)
class _Flows:
    stated: pa.Table  # without the empty columns
    schema: pa.Schema


@dataclass(frozen=True)
class _Account:
    """All that reading an input set changes. A child sends it last."""

    reports: list[InputReport]
    blocks: list[list[BlockPlace]]
    named: Named


@contextmanager
def reading_ahead(
    input_sets: list[InputSet], options: ReadOptions, progress: Progress, carry: Carry | None
) -> Iterator[Batches]:
    """A set's reports are complete once its last batch has been taken."""
    if may_fork() and "torch" not in sys.modules and len(input_sets) == 1 and carry is None:
        with in_child(partial(_read_in_child, input_sets[0], options), progress, BATCHES_AHEAD) as sent:
            if sent is not None:
                yield _from_child(input_sets[0], sent)
                return
    begun = Event()
    with in_background(
        partial(_read_on_thread, input_sets, options, carry, begun, progress), BATCHES_AHEAD
    ) as batches:
        begun.wait(HEAD_START)
        yield batches


def _read(
    input_set: InputSet, options: ReadOptions, carry: Carry | None, progress: Progress, checkpoint: Checkpoint
) -> Iterator[pa.Table]:
    def advance(size: int) -> None:
        checkpoint()
        progress(size)

    return reading.read_flows(input_set.sources, options, advance, input_set.namer, carry)


def _read_on_thread(
    input_sets: list[InputSet],
    options: ReadOptions,
    carry: Carry | None,
    begun: Event,
    progress: Progress,
    checkpoint: Checkpoint,
) -> Generator[tuple[InputSet, pa.Table], None, None]:
    try:
        for input_set in input_sets:
            for flows in _read(input_set, options, carry, progress, checkpoint):
                begun.set()
                yield input_set, flows
    finally:
        begun.set()


def _read_in_child(
    input_set: InputSet, options: ReadOptions, progress: Progress, checkpoint: Checkpoint
) -> Generator[_Flows | _Account, None, None]:
    with input_set.namer as namer:
        for flows in _read(input_set, options, None, progress, checkpoint):
            yield _Flows(without_empty_columns(flows), flows.schema)
        named = namer.named()
    yield _Account(
        [one.report for one in input_set.sources], [one.blocks for one in input_set.sources], named
    )


def _from_child(input_set: InputSet, sent: Iterator[_Flows | _Account]) -> Batches:
    for item in sent:
        if isinstance(item, _Flows):
            yield input_set, conform(item.stated, item.schema, nulls_without_memory)
            continue
        input_set.namer.adopt(item.named)
        for source, report, blocks in zip(input_set.sources, item.reports, item.blocks, strict=True):
            own = source.report  # in which a model has been chosen meanwhile, or has refused the input
            vars(own).update(vars(report), model=own.model, error=report.error or own.error)
            source.blocks[:] = blocks
