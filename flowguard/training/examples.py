"""Examples: the flows that a network is trained or scored on, each with its window and its label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from flowguard.addresses import Network
from flowguard.evaluation.splits import spread
from flowguard.features.behaviour import describe
from flowguard.features.table import Features
from flowguard.features.windows import PADDING, compact
from flowguard.inference.scorer import Scorer
from flowguard.model.folder import Model
from flowguard.pipeline.home import infer_home


@dataclass(frozen=True)
class Examples:
    features: Features  # of every flow in a window, and perhaps of others
    windows: np.ndarray  # [examples, length] positions in features, the judged flow last
    labels: np.ndarray  # classes [examples], or logits to copy [examples, classes]
    weights: np.ndarray  # how often the general recipe draws each

    @classmethod
    def of_flows(
        cls, flows: pa.Table, labels: np.ndarray, home: Sequence[Network], window: int
    ) -> "Examples":
        """One for each flow that has a label. The others are context. An empty `home` is inferred."""
        judged = np.flatnonzero(labels >= 0)
        features, windows = describe(flows, home or infer_home(flows), judged, window)
        return cls(features, windows, labels[judged].astype(np.int64), np.ones(len(judged)))

    @classmethod
    def concat(cls, parts: Sequence["Examples"], shares: Sequence[float] = ()) -> "Examples":
        """With `shares`, each part's weights are scaled to that total."""
        features, windows = parts[0].features, [part.windows for part in parts]
        if any(part.features is not features for part in parts):  # the parts of a split share theirs
            features = replace(features, values=np.concatenate([part.features.values for part in parts]))
            starts = np.cumsum([0, *(len(part.features) for part in parts)], dtype=np.int32)
            windows = [np.where(own < 0, PADDING, own + starts[at]) for at, own in enumerate(windows)]
        weights = [part.weights for part in parts]
        if shares:
            weights = [own * (share / own.sum()) for own, share in zip(weights, shares, strict=True)]
        labels = np.concatenate([part.labels for part in parts])
        return cls(features, np.concatenate(windows), labels, np.concatenate(weights))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def rows(self) -> np.ndarray:
        """The judged flows' positions in `features`."""
        return self.windows[:, -1]

    def take(self, chosen: np.ndarray | slice) -> "Examples":
        """Those examples, with no features but the ones that they need."""
        rows, windows = compact(self.windows[chosen])
        return Examples(self.features.take(rows), windows, self.labels[chosen], self.weights[chosen])

    def with_attack_share(self, share: float) -> "Examples":
        """Weighted so that attacks are that share of the draws, if there are both kinds."""
        is_attack = (self.labels > 0).astype(np.intp)
        totals = np.bincount(is_attack, self.weights, 2)
        return replace(
            self, weights=self.weights * np.array([1 - share, share])[is_attack] / totals[is_attack]
        )

    def thinned(self, limit: int) -> "Examples":
        """At most `limit` of them, over the same features."""
        windows, labels, weights = (spread(own, limit) for own in (self.windows, self.labels, self.weights))
        return Examples(self.features, windows, labels, weights)

    def logits(self, model: Model, device: torch.device) -> np.ndarray:
        """As a scan computes them."""
        rows, windows = compact(self.windows)
        return Scorer(model, device).logits(self.features.take(rows), windows, torch.get_num_threads())
