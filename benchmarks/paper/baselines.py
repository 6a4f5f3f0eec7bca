"""The baselines that are not trained by flowguard's loop, and SMOTE. Each gives the test rows' classes."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC
from torch import Tensor, nn
from xgboost import XGBClassifier

from flowguard.features.windows import Timeline
from flowguard.training.examples import Examples
from flowguard.training.labelled import LabelledFlows
from flowguard.training.loop import optimise
from flowguard.training.preparation import Prepared
from flowguard.training.recipe import TrainingConfig

SVM_ROWS_PER_CLASS = 3000
SMOTE_SHARE = 0.05  # of the largest class
GRAPH_STEPS = 100


def boosted_trees(labelled: LabelledFlows, data: Prepared, balance: float) -> np.ndarray:
    """XGBoost's defaults, on the same columns and on the training and validation rows together."""
    seen, values = data.seen, labelled.features.values.copy()
    for name, levels in labelled.features.levels.items():  # ports and flags go back to being numbers
        if all(level.replace(".", "", 1).isdigit() for level in levels):
            column = values[:, labelled.features.names.index(name)]
            column[:] = np.array([*levels, "nan"], float)[np.nan_to_num(column, nan=-1).astype(int)]
    present, labels = np.unique(seen.labels, return_inverse=True)
    weights = np.bincount(labels)[labels] ** -balance
    trees = XGBClassifier(n_jobs=torch.get_num_threads())
    trees.fit(values[seen.rows], labels, sample_weight=weights / weights.mean())
    return present[trees.predict(values[data.test.rows])]


def support_vectors(data: Prepared) -> np.ndarray:
    """An RBF kernel's cost is quadratic in the rows, so large classes are sampled and weighted back up."""
    seen, random = data.seen, np.random.default_rng(0)
    counts = np.bincount(seen.labels)
    kept = random.random(len(seen.labels)) < SVM_ROWS_PER_CLASS / counts[seen.labels]
    weights = (counts / SVM_ROWS_PER_CLASS).clip(1)[seen.labels[kept]]
    machine = SVC(C=10).fit(data.inputs[seen.rows[kept]], seen.labels[kept], sample_weight=weights)
    return machine.predict(data.inputs[data.test.rows])


def with_smote(data: Prepared) -> Prepared:
    """Adds training rows to each small class, each between a row of it and one of its five neighbours."""
    assert isinstance(data.inputs, np.ndarray)
    random, counts = np.random.default_rng(0), np.bincount(data.train.labels)
    target = int(SMOTE_SHARE * counts.max())
    rows, labels = [], []
    for label in np.flatnonzero((counts > 1) & (counts < target)):
        own = data.inputs[data.train.rows[data.train.labels == label]]
        neighbours = NearestNeighbors(n_neighbors=min(5, len(own) - 1)).fit(own).kneighbors()[1]
        first = random.integers(len(own), size=target - len(own))
        second = neighbours[first, random.integers(neighbours.shape[1], size=len(first))]
        rows.append(own[first] + random.random((len(first), 1), np.float32) * (own[second] - own[first]))
        labels.append(np.full(len(first), label))
    added = np.concatenate(labels)
    windows = len(data.inputs) + np.arange(len(added))[:, None]
    synthetic = Examples(data.train.features, windows, added, np.ones(len(added)))
    train = Examples.concat([data.train, synthetic])
    return replace(data, inputs=np.concatenate([data.inputs, *rows]), train=train)


class EdgeAttention(nn.Module):
    """Hosts are nodes and flows are edges. A host attends to its flows; a flow adds its two hosts."""

    def __init__(self, width: int, size: int = 64) -> None:
        super().__init__()
        self.message = nn.Linear(width, size)
        self.attention = nn.Linear(size, 1)
        self.discriminator = nn.Linear(3 * size, 3 * size, bias=False)

    def forward(self, flows: Tensor, ends: Tensor) -> Tensor:
        messages = nn.functional.elu(self.message(flows))
        weights = self.attention(messages).tanh().exp()
        both = torch.cat([weights * messages, weights], dim=1).repeat(2, 1)
        sums = torch.zeros(int(ends.max()) + 1, both.shape[1]).index_add(0, ends.flatten(), both)
        hosts = sums[:, :-1] / sums[:, -1:].clamp(min=1e-9)
        return torch.cat([messages, *nn.functional.embedding(ends, hosts)], dim=1)


def graph_attention(labelled: LabelledFlows, data: Prepared) -> np.ndarray:
    """NEGAT's idea: learn edge embeddings by contrast with a shuffled graph, then classify them."""
    timeline, seen = Timeline.of(labelled.timeline), data.seen
    (flows, ends), test_graph = (
        (
            torch.from_numpy(data.inputs[rows]),
            torch.from_numpy(np.stack([timeline.clients, timeline.servers])[:, rows]),
        )
        for rows in (seen.rows, data.test.rows)
    )
    torch.manual_seed(0)
    network = EdgeAttention(data.recipe.network.width)

    def contrast(_: int) -> Tensor:
        real, shuffled = network(flows, ends), network(flows[torch.randperm(len(flows))], ends)
        summary = network.discriminator(real.mean(dim=0).sigmoid())
        return (nn.functional.softplus(-real @ summary) + nn.functional.softplus(shuffled @ summary)).mean()

    training = TrainingConfig(epochs=1, learning_rate=1e-3, cosine=False, weight_decay=0, precision="float32")
    optimise(network, contrast, training, GRAPH_STEPS)
    with torch.no_grad():
        classifier = LogisticRegression(C=10, max_iter=500).fit(network(flows, ends).numpy(), seen.labels)
        return classifier.predict(network(*test_graph).numpy())
