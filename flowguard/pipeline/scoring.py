"""From slices to verdicts: the stages that run on this machine's cores, or on a cluster's workers."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from threading import Event
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.addresses import Network
from flowguard.features.behaviour import describe
from flowguard.features.fields import field_features, field_windows
from flowguard.features.table import Features
from flowguard.inference.devices import DeviceUse, choose_device, device_for_scan
from flowguard.inference.scorer import Scorer
from flowguard.model.folder import Model
from flowguard.model.verdicts import judge
from flowguard.pipeline.notices import Notice, notices
from flowguard.pipeline.probes import with_probe_sizes
from flowguard.pipeline.routing import RoutedFlows
from flowguard.pipeline.settings import AUTO, Settings
from flowguard.pipeline.slices import Slice
from flowguard.runtime.parallel import in_threads, look_ahead, thread_pool

LARGE_SLICE_BYTES = 320 << 20  # two such slices at once would take a scan past 2 GB
JUDGED_AT_ONCE = 1 << 14  # flows, whose logits stay in the cache


@dataclass(frozen=True)
class SliceFeatures:
    """What the model sees of a slice. The reasons for its verdicts are drawn from this."""

    features: Features
    windows: np.ndarray
    notices: list[Notice]


SliceVerdicts = tuple[SliceFeatures, pa.DictionaryArray, np.ndarray]  # and each flow's verdict and score
RoutedSlice = tuple[RoutedFlows, Slice]
StartedSlice = tuple[RoutedFlows, pa.Table, Callable[[], SliceVerdicts]]  # the call waits for the verdicts


def model_inputs(model: Model, piece: Slice, home: Sequence[Network]) -> tuple[Features, np.ndarray]:
    length, rows = model.network.config.window, np.arange(piece.first, piece.first + piece.count)
    if model.inputs == "behaviour":
        judged = None if piece.count == len(piece.flows) else rows
        return describe(with_probe_sizes(piece.flows), home, judged, length)
    windows = field_windows(piece.flows, model.window_order, length)
    return field_features(piece.flows, model.preprocessing), windows[rows]


def slice_features(model: Model, piece: Slice, home: Sequence[Network]) -> SliceFeatures:
    features, windows = model_inputs(model, piece, home)
    return SliceFeatures(features, windows, notices(model, features, piece.without_margins))


def slice_verdicts(scorer: Scorer, seen: SliceFeatures, settings: Settings, **scoring: Any) -> SliceVerdicts:
    model, logits = scorer.model, scorer.logits(seen.features, seen.windows, **scoring)

    def judged(at: int) -> tuple[pa.DictionaryArray, np.ndarray]:
        return judge(logits[at : at + JUDGED_AT_ONCE], model.classes, model.calibration, settings.sensitivity)

    verdicts, scores = zip(*in_threads(judged, range(0, len(logits), JUDGED_AT_ONCE)), strict=True)
    return seen, pa.concat_arrays(verdicts), np.concatenate(scores)


def settings_for(routed: RoutedFlows, settings: Settings) -> Settings:
    """With the device that suits all of these flows, so that no slice's size decides it."""
    screened = settings.screen and routed.model.screen is not None
    return replace(settings, device=device_for_scan(settings.device, routed.store.counts.total(), screened))


def new_scorer(model: Model, settings: Settings) -> Scorer:
    return Scorer(model, choose_device(settings.device), screen=settings.screen)


def score_locally(
    slices: Iterable[RoutedSlice], settings: Settings, progress: Callable[[float], None], use: DeviceUse
) -> Generator[StartedSlice, None, None]:
    """While the network scores one slice, this thread reports the one before and describes the next."""
    if settings.device != AUTO:
        choose_device(settings.device)  # so that a missing device is told before the inputs are read
    stop = Event()
    scorers: dict[tuple[str, str], Scorer] = {}

    def score(scorer: Scorer, seen: SliceFeatures) -> SliceVerdicts:
        verdicts = slice_verdicts(scorer, seen, settings, jobs=settings.jobs, progress=progress, stop=stop)
        use.add(scorer.use)
        return verdicts

    def start(routed_slice: RoutedSlice) -> StartedSlice:
        routed, piece = routed_slice
        model, own = routed.model, settings_for(routed, settings)
        if (key := (model.name, own.device)) not in scorers:
            scorers[key] = new_scorer(model, own)
        future = pool.submit(score, scorers[key], slice_features(model, piece, routed.home))
        return routed, piece.without_margins, future.result

    def needs_room(routed_slice: RoutedSlice) -> bool:
        return settings.jobs == 1 or routed_slice[1].size > LARGE_SLICE_BYTES

    with thread_pool(1, stop) as pool:
        yield from look_ahead(start, slices, lambda: 1, needs_room)
