"""From slices to verdicts: the stages that run on this machine's cores, or on a cluster's workers."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from flowguard.addresses import Network
from flowguard.features.behaviour import describe
from flowguard.features.fields import field_features, field_windows
from flowguard.features.table import Features
from flowguard.inference.scorer import Scorer
from flowguard.model.folder import Model
from flowguard.model.verdicts import judge
from flowguard.pipeline.notices import notices
from flowguard.pipeline.routing import Group
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.slices import Slice


@dataclass(frozen=True)
class Examined:
    """What the model sees of a slice. The reasons for its verdicts are drawn from this."""

    features: Features
    windows: np.ndarray
    notices: list[str]


@dataclass(frozen=True)
class Judgement:
    seen: Examined
    verdicts: pa.DictionaryArray
    scores: np.ndarray


EVERY_CORE = -1  # as joblib spells it
CROWDED_BYTES = 320 << 20  # a slice that leaves no room, under 2 GB, for the one before to go on meanwhile

Work = Iterable[tuple[Group, Slice]]
Judged = tuple[Group, pa.Table, Judgement]
Advance = Callable[[float], None]


def model_inputs(model: Model, piece: Slice, home: Sequence[Network]) -> tuple[Features, np.ndarray]:
    length, rows = model.network.config.window, np.arange(piece.first, piece.first + piece.count)
    if model.inputs == "behaviour":
        return describe(piece.flows, home, None if piece.count == len(piece.flows) else rows, length)
    windows = field_windows(piece.flows, model.window_order, length)
    return field_features(piece.flows, model.preprocessing), windows[rows]


def examine(model: Model, piece: Slice, settings: Settings) -> Examined:
    features, windows = model_inputs(model, piece, settings.home)
    return Examined(features, windows, notices(model, features, piece.judged))


def judge_slice(scorer: Scorer, seen: Examined, settings: Settings, **scoring: Any) -> Judgement:
    model, logits = scorer.model, scorer.logits(seen.features, seen.windows, **scoring)
    return Judgement(seen, *judge(logits, model.classes, model.calibration, settings.sensitivity))


def judge_here(
    work: Work, settings: Settings, device: torch.device, advance: Advance
) -> Generator[Judged, None, None]:
    """While the network scores one slice, the next is examined and the one before is reported."""
    scorers: dict[str, Scorer] = {}
    running: deque[tuple[Group, pa.Table, Future[Judgement]]] = deque()
    stop = Event()
    scoring: dict[str, Any] = {"jobs": settings.jobs or EVERY_CORE, "progress": advance, "stop": stop}

    def oldest() -> Judged:
        group, flows, future = running.popleft()
        return group, flows, future.result()

    with ThreadPoolExecutor(1) as background:
        try:
            for group, piece in work:
                if running and (settings.jobs == 1 or piece.size > CROWDED_BYTES):
                    yield oldest()
                if group.model.name not in scorers:
                    scorers[group.model.name] = Scorer(group.model, device)
                task = (scorers[group.model.name], examine(group.model, piece, settings), settings)
                running.append((group, piece.judged, background.submit(judge_slice, *task, **scoring)))
                del piece, task  # so that only `running` holds this slice's memory
                if len(running) > 1:
                    yield oldest()
            if running:
                yield oldest()
        finally:
            stop.set()  # a thread that is still inside PyTorch would abort the process as it exits
