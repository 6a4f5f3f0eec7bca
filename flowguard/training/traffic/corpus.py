"""Labelled recordings in memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from flowguard.errors import InputError
from flowguard.pipeline.watcher import Watcher
from flowguard.simulation.rows import BENIGN, from_table, take
from flowguard.simulation.scenes import Recorded
from flowguard.training.traffic.labels import LABELS_FILE, Recording, read_labels

FOLDS = 4
GROUP_WEIGHT = 200  # the most that one publisher's flows of one class weigh


@dataclass(frozen=True)
class Labelled:
    recording: Recording
    rows: np.ndarray  # in time order

    @property
    def fold(self) -> int:
        return self.recording.fold or 0

    @property
    def name(self) -> str:
        return "/".join(self.recording.path.parts[-2:])

    @classmethod
    def read(cls, recording: Recording) -> "Labelled":
        rows = from_table(*recording.read())
        return cls(recording, take(rows, np.argsort(rows["start"], kind="stable")))


def read_corpus(folder: Path, watcher: Watcher) -> list[Labelled]:
    """If labels.csv gives no folds, the publishers are dealt into them in turn."""
    recordings = read_labels(folder)
    publishers = list(dict.fromkeys(recording.publisher for recording in recordings))
    if any(recording.fold is None for recording in recordings):
        recordings = [replace(one, fold=publishers.index(one.publisher) % FOLDS) for one in recordings]
    folds: dict[str, int | None] = {}
    for one in recordings:
        if folds.setdefault(one.publisher, one.fold) != one.fold:
            raise InputError(
                f"{folder / LABELS_FILE} has {one.publisher} in two folds, which would leak its network"
            )
    watcher.stage("Reading the recordings", len(recordings))
    corpus = []
    for recording in recordings:
        corpus.append(Labelled.read(recording))
        watcher.advance()
    return corpus


def recorded(corpus: Sequence[Labelled]) -> Recorded:
    """The corpus for scenes to draw on, with publishers weighing about alike whatever their size."""
    return Recorded(_drawn(corpus, attack=False), _drawn(corpus, attack=True))


def _drawn(corpus: Sequence[Labelled], attack: bool) -> list[tuple[np.ndarray, float]]:
    entries = []
    for labelled in corpus:
        labels = labelled.rows["label"]
        wanted = labels[labels > BENIGN if attack else labels == BENIGN]
        if len(wanted):
            group = labelled.recording.publisher, np.bincount(wanted).argmax()
            entries.append((labelled.rows, group, min(len(wanted), 5 * GROUP_WEIGHT) ** 0.5))
    totals: Counter[tuple[str, np.intp]] = Counter()
    for _, group, size in entries:
        totals[group] += size
    return [(rows, size / totals[group] ** 0.5) for rows, group, size in entries]
