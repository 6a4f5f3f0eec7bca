"""The general recipe's examples: flows sampled from scenes of real and simulated traffic."""

import ipaddress
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.evaluation.folds import RecordedFlows
from flowguard.evaluation.recall import GROUP_WEIGHT
from flowguard.features.behaviour import describe
from flowguard.flows import ADDRESS
from flowguard.readers.orientation import orient
from flowguard.simulation.rows import BENIGN, DOS, TUNNEL, UNKNOWN, to_table
from flowguard.simulation.scenes import SceneSources, scene
from flowguard.simulation.site import Site
from flowguard.training.examples import Examples

PER_ACTIVITY = 20  # judged flows, so that a flood counts no more than a beacon
PER_RECORDED_BACKGROUND = 80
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
    sites = (Site(np.random.default_rng([*seed, number])) for number in range(count))
    return Examples.concat([examples for site in sites if (examples := _sample(site, sources, window))])


def _sample(site: Site, sources: SceneSources, window: int) -> Examples | None:
    rows = scene(site, sources)
    judged, weights = [], []
    activity = rows["part"] * 64 + rows["label"]
    for number in np.unique(activity[rows["label"] != UNKNOWN]):
        members = np.flatnonzero(activity == number)
        quota = PER_RECORDED_BACKGROUND if sources.ordinary and number == 0 else PER_ACTIVITY
        if len(members) > quota:
            members = _spread_sample(site, rows["dst_port"][members], members, quota)
        judged.append(members)
        # An activity of few flows is drawn nearly as often as one of many, if one flow can show its class.
        power = 0.9 if rows["label"][members[0]] in (BENIGN, DOS, TUNNEL) else 0.5
        weights.append(np.full(len(members), max(PER_ACTIVITY / len(members), 1) ** power, np.float32))
    if not judged:
        return None
    chosen = np.concatenate(judged)
    flows = _as_read(site, rows)
    # Many networks use public addresses, and their users will not give --home-net.
    home = site.pick((sources.home,) * 17 + ((), (), EVERYWHERE))
    features, windows = describe(flows, home, chosen, window)
    return Examples(features, windows, rows["label"][chosen].astype(np.int64), np.concatenate(weights))


def _spread_sample(site: Site, ports: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """A sample that leans toward the rarer ports, where false alarms hide."""
    _, which, sizes = np.unique(np.minimum(ports, 10000), return_inverse=True, return_counts=True)
    keys = site.rng.exponential(size=len(members)) * sizes[which] ** 0.4
    return members[np.argpartition(keys, count)[:count]]


def _as_read(site: Site, rows: np.ndarray) -> pa.Table:
    flows = orient(to_table(rows))
    if np.isnan(rows["start"][0]) and site.chance(0.4):
        for name in ("src_ip", "dst_ip"):
            flows = flows.set_column(flows.column_names.index(name), name, pa.nulls(len(flows), ADDRESS))
    return flows
