"""From slices to verdicts: the stages that run on this machine's cores, or on a cluster's workers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from flowguard.addresses import Network
from flowguard.detection.notices import notices
from flowguard.detection.verdicts import judge
from flowguard.features.behaviour import describe
from flowguard.features.fields import field_features, field_windows
from flowguard.features.table import Features
from flowguard.model.folder import Model
from flowguard.model.inference import Scorer
from flowguard.pipeline.routing import Group
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.slices import Slice
from flowguard.pipeline.store import release_memory


@dataclass(frozen=True)
class Judgement:
    """The verdicts on a slice, and what the model saw, from which the reasons are drawn."""

    verdicts: pa.DictionaryArray
    scores: np.ndarray
    features: Features
    windows: np.ndarray
    notices: list[str]


EVERY_CORE = -1  # as joblib spells it
LARGE_BYTES = 32 << 20  # a slice after which it pays to give memory back
CROWDED_BYTES = 360 << 20  # a slice that leaves no room, under 2 GB, for the one before to go on meanwhile

Work = Iterable[tuple[Group, Slice]]
Judged = tuple[Group, pa.Table, Judgement]
Advance = Callable[[float], None]


def model_inputs(model: Model, piece: Slice, home: Sequence[Network]) -> tuple[Features, np.ndarray]:
    length, rows = model.network.config.window, np.arange(piece.first, piece.first + piece.count)
    if model.inputs == "behaviour":
        return describe(piece.flows, home, None if piece.count == len(piece.flows) else rows, length)
    windows = field_windows(piece.flows, model.window_order, length)
    return field_features(piece.flows, model.preprocessing), windows[rows]


def start_judging(
    scorer: Scorer, piece: Slice, settings: Settings, jobs: int = 1, advance: Advance = lambda _: None
) -> Callable[[], Judgement]:
    """Describe a slice's flows and set the network going. The function returned waits for it."""
    model = scorer.model
    large = piece.size > LARGE_BYTES
    if large:
        release_memory()
    features, windows = model_inputs(model, piece, settings.home)
    if large:
        release_memory()
    logits = scorer.start(features, windows, jobs, advance)
    doubts = notices(model, features, piece.judged)

    def finish() -> Judgement:
        verdicts, scores = judge(logits(), model.classes, model.calibration, settings.sensitivity)
        return Judgement(verdicts, scores, features, windows, doubts)

    return finish


def judge_here(work: Work, settings: Settings, device: torch.device, advance: Advance) -> Iterator[Judged]:
    """While the network scores one slice, the next is described and the one before is reported."""
    scorers: dict[str, Scorer] = {}
    running: deque[tuple[Group, pa.Table, Callable[[], Judgement]]] = deque()

    def oldest() -> Judged:
        group, flows, finish = running.popleft()
        return group, flows, finish()

    for group, piece in work:
        if running and piece.size > CROWDED_BYTES:
            yield oldest()
        if group.model.name not in scorers:
            scorers[group.model.name] = Scorer(group.model, device)
        scorer, jobs = scorers[group.model.name], settings.jobs or EVERY_CORE
        running.append((group, piece.judged, start_judging(scorer, piece, settings, jobs, advance)))
        del piece  # its margins
        if len(running) > 1:
            yield oldest()
    if running:
        yield oldest()
