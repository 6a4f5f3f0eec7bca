"""Labelled recordings in memory, in folds that keep each publisher's recordings together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flowguard.errors import InputError
from flowguard.evaluation.recordings import Recording, read_labels
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.inputs import ReadOptions
from flowguard.simulation.rows import BENIGN, from_table

FOLDS = 4


@dataclass(frozen=True)
class RecordedFlows:
    recording: Recording
    fold: int
    rows: np.ndarray  # in time order

    @property
    def is_ordinary(self) -> bool:
        return self.recording.may_be_ordinary and not (self.rows["label"] > BENIGN).any()


def read_corpus(path: Path, options: ReadOptions, watcher: Watcher) -> list[RecordedFlows]:
    """If labels.csv gives no folds, the publishers are dealt into them in turn."""
    recordings = read_labels(path)
    dealt = any(recording.fold is None for recording in recordings)
    folds: dict[str, int] = {}
    for one in recordings:
        fold = folds.setdefault(one.publisher, len(folds) % FOLDS if dealt else one.fold or 0)
        if not dealt and fold != one.fold:
            raise InputError(
                f"{path}: the labels put {one.publisher} in two folds, which would leak its network"
            )
    watcher.stage("Reading the recordings", len(recordings))
    corpus = []
    for one in recordings:
        corpus.append(RecordedFlows(one, folds[one.publisher], from_table(*one.read(options))))
        watcher.advance()
    return corpus


def scored_folds(corpus: Sequence[RecordedFlows]) -> tuple[int, ...]:
    """All the folds, once it is clear that each can be scored."""
    scored = [one for one in corpus if one.recording.scored]
    folds = {one.fold for one in corpus}
    for kind, holds in (("ordinary traffic", np.equal), ("attacks", np.greater)):
        if len({one.fold for one in scored if holds(one.rows["label"], BENIGN).any()}) < 2:
            raise InputError(
                f"thresholds are set on unseen publishers, so at least two folds need scored {kind}"
            )
    if unscored := folds - {one.fold for one in scored if (one.rows["label"] >= BENIGN).any()}:
        raise InputError(f"fold {min(unscored)} has no labelled flow to score")
    return tuple(sorted(folds))
