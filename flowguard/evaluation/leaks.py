"""Three ways in which a good score can come from the data set and not from the model."""

from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from flowguard.evaluation.splits import spread
from flowguard.features.table import Features
from flowguard.runtime.hashing import combine

SORTED_ABOVE = 0.5  # agreement between neighbours' labels: 0 by chance, 1 if fully sorted
DUPLICATES_ABOVE = 0.05
TELLING_ABOVE = 0.98  # balanced accuracy of attack against benign
SAMPLE = 20_000


@dataclass(frozen=True)
class Leaks:
    label_order: float
    duplicate_share: float  # of the held-out rows
    best_fields: dict[str, float]
    warnings: list[str]


def check_leaks(
    features: Features, labels: np.ndarray, train: np.ndarray, held_out: np.ndarray, window_order: str
) -> Leaks:
    """`train` and `held_out` are labelled rows."""
    order = _label_order(labels[labels >= 0])
    hashes = combine(*features.values.view(f"u{features.values.itemsize}").T)
    duplicates = float(np.isin(hashes[spread(held_out, 10 * SAMPLE)], hashes[train]).mean())
    fields = _best_fields(features, labels, spread(train, SAMPLE), spread(held_out, SAMPLE))

    warnings = []
    if order > SORTED_ABOVE:
        effect = (
            "windows in input order leak them, so the score is too high"
            if window_order == "input"
            else "this recipe's windows do not follow row order, so it gains nothing from that"
        )
        warnings.append(
            f"the labels are sorted in blocks (neighbours agree {order:.0%} beyond chance): {effect}"
        )
    if duplicates > DUPLICATES_ABOVE:
        warnings.append(f"{duplicates:.0%} of the held-out rows duplicate a training row")
    if telling := [f"{name} ({score:.1%})" for name, score in fields.items() if score > TELLING_ABOVE]:
        warnings.append(
            f"a single field gives the label away, telling attack from benign alone: {', '.join(telling)}"
        )
    return Leaks(order, duplicates, fields, warnings)


def _label_order(labels: np.ndarray) -> float:
    """Cohen's kappa between each label and the next."""
    chance = np.square(np.bincount(labels) / len(labels)).sum()
    return float(((labels[1:] == labels[:-1]).mean() - chance) / (1 - chance))


def _best_fields(
    features: Features, labels: np.ndarray, train: np.ndarray, held_out: np.ndarray
) -> dict[str, float]:
    """The five features from which a small tree best tells attack from benign, with its balanced accuracy."""
    attack = labels[held_out] > 0
    if attack.all() or not attack.any():
        return {}
    seen, unseen = (features.take(rows).decoded().clip(-1e30, 1e30) for rows in (train, held_out))
    scores = {}
    for at, name in enumerate(features.names):
        tree = DecisionTreeClassifier(max_leaf_nodes=16, class_weight="balanced", random_state=0)
        flagged = tree.fit(seen[:, [at]], labels[train] > 0).predict(unseen[:, [at]])
        scores[name] = float(flagged[attack].mean() + 1 - flagged[~attack].mean()) / 2
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:5])
