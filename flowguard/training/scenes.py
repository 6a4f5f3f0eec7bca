"""The general recipe's examples: flows sampled from scenes of real and simulated traffic."""

import ipaddress
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.evaluation.folds import RecordedFlows
from flowguard.evaluation.recall import GROUP_WEIGHT
from flowguard.features.behaviour import describe
from flowguard.readers.orientation import orient
from flowguard.simulation.rows import BENIGN, DOS, TUNNEL, UNKNOWN, concat_rows, to_table
from flowguard.simulation.scenes import SceneSources, scene
from flowguard.simulation.site import Site
from flowguard.training.examples import Examples

PER_ACTIVITY = 20  # judged flows, so that a flood counts no more than a beacon
PER_RECORDED_BACKGROUND = 80
# Describing a table has a fixed cost, so small scenes share one, too far apart in time to be context.
DESCRIBED_AT_ONCE, SCENES_AT_ONCE, SCENES_APART = 5000, 50, 10 * 86_400
EVERYWHERE = (ipaddress.ip_network("::/0"),)


def sources_of(corpus: Sequence[RecordedFlows], home: Sequence[Network]) -> SceneSources:
    """The corpus for scenes to draw on, with publishers weighing about alike whatever their size."""
    ordinary, attacks = (_with_weights(corpus, attack) for attack in (False, True))
    return SceneSources(ordinary, attacks, home=(*PRIVATE_NETWORKS, *home))


def _with_weights(corpus: Sequence[RecordedFlows], attack: bool) -> list[tuple[np.ndarray, float]]:
    entries = []
    totals: Counter[tuple[str, np.intp]] = Counter()
    for recorded in corpus:
        labels = recorded.rows["label"]
        wanted = labels[labels > BENIGN if attack else labels == BENIGN]
        if len(wanted):
            group = recorded.recording.publisher, np.bincount(wanted).argmax()
            size = min(len(wanted), 5 * GROUP_WEIGHT) ** 0.5
            entries.append((recorded.rows, group, size))
            totals[group] += size
    return [(rows, size / totals[group] ** 0.5) for rows, group, size in entries]


def sample_scenes(sources: SceneSources, seed: Sequence[int], count: int, window: int) -> Examples:
    """The examples of that many scenes. Each scene depends on the seed and its number alone."""
    parts: list[Examples] = []
    waiting: list[tuple[np.ndarray, np.ndarray]] = []
    size = 0
    for number in range(count):
        site = Site(np.random.default_rng([*seed, number]))
        rows = scene(site, sources)
        rows["start"] += len(waiting) * SCENES_APART
        waiting.append((rows, _draw_weights(site, rows, sources)))
        size += len(rows)
        if size >= DESCRIBED_AT_ONCE or len(waiting) == SCENES_AT_ONCE or number == count - 1:
            scenes, weights = zip(*waiting, strict=True)
            parts.append(_described(site, scenes, weights, sources.home, window))
            waiting, size = [], 0
    return Examples.concat(parts)


def _draw_weights(site: Site, rows: np.ndarray, sources: SceneSources) -> np.ndarray:
    """How often to draw each flow. Most are only context, and get 0."""
    weights = np.zeros(len(rows), np.float32)
    activity = rows["part"] * 64 + rows["label"]
    for number in np.unique(activity[rows["label"] != UNKNOWN]):
        members = np.flatnonzero(activity == number)
        quota = PER_RECORDED_BACKGROUND if sources.ordinary and number == 0 else PER_ACTIVITY
        if len(members) > quota:
            members = _spread_sample(site, rows["dst_port"][members], members, quota)
        # An activity of few flows is drawn nearly as often as one of many, if one flow can show its class.
        first = rows[members[0]]
        power = 0.9 if first["by_content"] or first["label"] in (BENIGN, DOS, TUNNEL) else 0.5
        weights[members] = max(PER_ACTIVITY / len(members), 1) ** power
    return weights


def _described(
    site: Site,
    scenes: Sequence[np.ndarray],
    drawn: Sequence[np.ndarray],
    home: Sequence[Network],
    window: int,
) -> Examples:
    rows, weights = concat_rows(list(scenes)), np.concatenate(drawn)
    judged = np.flatnonzero(weights)
    # The home network is at times inferred or given wrongly.
    features, windows = describe(
        _as_read(site, rows), site.pick((home,) * 27 + ((), (), EVERYWHERE)), judged, window
    )
    return Examples(features, windows, rows["label"][judged].astype(np.int64), weights[judged])


def _spread_sample(site: Site, ports: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """A sample that leans toward the rarer ports, where false alarms hide."""
    _, which, sizes = np.unique(np.minimum(ports, 10000), return_inverse=True, return_counts=True)
    keys = site.rng.exponential(size=len(members)) * sizes[which] ** 0.4
    return members[np.argpartition(keys, count)[:count]]


def _as_read(site: Site, rows: np.ndarray) -> pa.Table:
    flows = orient(to_table(rows))
    if site.chance(0.4):  # a table without times often has no addresses either
        for name in ("src_ip", "dst_ip"):
            known = pc.if_else(flows["start"].is_valid(), flows[name], None)
            flows = flows.set_column(flows.column_names.index(name), name, known)
    return flows
