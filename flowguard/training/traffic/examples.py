"""Training examples: judged flows sampled from scenes, with their windows."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.features.behaviour import describe
from flowguard.features.windows import PADDING, compact
from flowguard.flows import ADDRESS
from flowguard.readers.orientation import orient
from flowguard.simulation.rows import BENIGN, DOS, TUNNEL, UNKNOWN, to_table
from flowguard.simulation.scenes import Recorded, scene
from flowguard.simulation.site import Site

PER_ACTIVITY = 20  # judged flows, so that a flood counts no more than a beacon
PER_RECORDED_BACKGROUND = 80
EVERYWHERE = (ipaddress.ip_network("::/0"),)


@dataclass(frozen=True)
class Examples:
    codes: np.ndarray  # behaviour features of every flow in a window
    windows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # how often to draw each

    @classmethod
    def joined(cls, parts: Sequence["Examples"], shares: Sequence[float] | None = None) -> "Examples":
        """With `shares`, each part's weights are scaled to that total."""
        offsets = np.cumsum([0, *(len(part.codes) for part in parts)], dtype=np.int32)
        scales = (
            [share / part.weights.sum() for part, share in zip(parts, shares, strict=True)]
            if shares
            else [1] * len(parts)
        )
        return cls(
            np.concatenate([part.codes for part in parts]),
            np.concatenate(
                [
                    np.where(part.windows < 0, PADDING, part.windows + offset)
                    for part, offset in zip(parts, offsets, strict=False)
                ]
            ),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.weights * scale for part, scale in zip(parts, scales, strict=True)]),
        )

    def take(self, chosen: np.ndarray) -> "Examples":
        rows, windows = compact(self.windows[chosen])
        return Examples(self.codes[rows], windows, self.labels[chosen], self.weights[chosen])


def sample_scenes(recorded: Recorded, seed: Sequence[int], numbers: range) -> Examples:
    """The examples of those scenes. Each scene depends on the seed and its number alone."""
    sites = (Site(np.random.default_rng([*seed, number])) for number in numbers)
    return Examples.joined([examples for site in sites if (examples := _sample(site, recorded))])


def _sample(site: Site, recorded: Recorded) -> Examples | None:
    rows = scene(site, recorded)
    judged, weights = [], []
    activity = rows["part"] * 64 + rows["label"]
    for number in np.unique(activity[rows["label"] != UNKNOWN]):
        members = np.flatnonzero(activity == number)
        quota = PER_RECORDED_BACKGROUND if recorded.ordinary and number == 0 else PER_ACTIVITY
        if len(members) > quota:
            members = _spread_sample(site, rows["dst_port"][members], members, quota)
        judged.append(members)
        # An activity of few flows is drawn nearly as often as one of many, if one flow can show its class.
        power = 0.9 if rows["label"][members[0]] in (BENIGN, DOS, TUNNEL) else 0.5
        weights.append(np.full(len(members), max(PER_ACTIVITY / len(members), 1) ** power, np.float32))
    if not judged:
        return None
    chosen = np.concatenate(judged)
    flows, home = _as_read(site, rows)
    features, windows = describe(flows, home, chosen)
    return Examples(features.values, windows, rows["label"][chosen].astype(np.int64), np.concatenate(weights))


def _spread_sample(site: Site, ports: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """A sample that leans toward the rarer ports, where false alarms hide."""
    _, which, sizes = np.unique(np.minimum(ports, 10000), return_inverse=True, return_counts=True)
    keys = site.rng.exponential(size=len(members)) * sizes[which] ** 0.4
    return members[np.argpartition(keys, count)[:count]]


def _as_read(site: Site, rows: np.ndarray) -> tuple[pa.Table, Sequence[Network]]:
    flows = orient(to_table(rows))
    if np.isnan(rows["start"][0]) and site.chance(0.4):
        for name in ("src_ip", "dst_ip"):
            flows = flows.set_column(flows.column_names.index(name), name, pa.nulls(len(flows), ADDRESS))
    # Many networks use public addresses, and their users will not say so.
    return flows, site.pick((PRIVATE_NETWORKS,) * 17 + ((), (), EVERYWHERE))
