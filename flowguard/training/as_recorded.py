"""The recordings as they are, as examples. The weights suit a metric that counts each recording once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flowguard.addresses import Network
from flowguard.evaluation.folds import RecordedFlows
from flowguard.evaluation.recall import RECORDINGS_WEIGHT
from flowguard.features.openings import PLACES
from flowguard.incidents.keys import group, totals
from flowguard.protocols.dns_answers import DNS_PORT
from flowguard.protocols.internet import NameKind
from flowguard.simulation.openings import payload
from flowguard.simulation.rows import BENIGN, BOTNET, LATERAL, UNKNOWN, to_table
from flowguard.simulation.variation import unlabel_preludes
from flowguard.training.examples import Examples

MOST_FLOWS = 3000  # of one recording's attack, or of its ordinary traffic
LARGE_RECORDING = 400  # conversations; past this, an ordinary recording weighs no more


def examples_as_recorded(corpus: Sequence[RecordedFlows], home: Sequence[Network], window: int) -> Examples:
    groups = Counter((one.recording.publisher, one.recording.kind) for one in corpus)
    parts = []
    for one in corpus:
        # The excerpts of one publisher come from many networks.
        count = 1 if one.recording.is_excerpt else groups[one.recording.publisher, one.recording.kind]
        rows = one.rows.copy()
        unlabel_preludes(rows)
        weights = _weights(rows) * min(RECORDINGS_WEIGHT / count, 1) ** 0.5
        if weights.any():
            labels = np.where(weights > 0, rows["label"], UNKNOWN)
            examples = Examples.of_flows(to_table(rows), labels, home, window)
            parts.append(replace(examples, weights=weights[weights > 0]))
    return Examples.concat(parts)


def _weights(rows: np.ndarray) -> np.ndarray:
    """A conversation weighs little more for being repeated, and less if there is little to learn from it."""
    labels = rows["label"]
    weights = totals(group(*rows["src_ip"].T, *rows["dst_ip"].T, rows["dst_port"])) ** -0.8 * (
        labels != UNKNOWN
    )
    is_empty = payload(rows, "src") + payload(rows, "dst") == 0
    weights[np.isin(labels, (BOTNET, LATERAL)) & is_empty] *= 0.2
    is_routine = (rows["opening"][:, PLACES["name_kind"]] == NameKind.POPULAR) | (
        rows["dst_port"] == DNS_PORT
    )
    weights[(labels == BENIGN) & is_routine] *= 0.3
    for is_attack in (False, True):
        own = np.flatnonzero(labels > BENIGN if is_attack else labels == BENIGN)
        total = weights[own].sum()
        if len(own) > MOST_FLOWS:  # a sample in proportion to the weights, which then stand for the rest too
            chances = np.minimum(weights[own] * MOST_FLOWS / total, 1)
            weights[own] *= (np.random.default_rng(0).random(len(own)) < chances) / chances
        weights[own] *= (1 if is_attack else min(total, LARGE_RECORDING) ** 0.5) / (total or 1)
    return weights
