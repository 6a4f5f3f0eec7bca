"""Every run of the reproduction: what it is called, and how it is carried out."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import flowguard
from benchmarks.paper import baselines, networks
from flowguard.evaluation.metrics import measure
from flowguard.evaluation.splits import Split
from flowguard.model.config import NetworkConfig
from flowguard.model.network import FusionNet
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.inputs import ReadOptions
from flowguard.training import run, stages
from flowguard.training.datasets import load_dataset
from flowguard.training.labelled import LabelledFlows, ReadRequest
from flowguard.training.preparation import Prepared, prepare
from flowguard.training.recipe import RECIPES, Recipe, override
from flowguard.training.trainer import Trainer

Result = dict[str, Any]

SETS = ("unsw", "nf-unsw", "nf-cse")
GRAPH_SET, GRAPH_FILE = "unsw-49", "UNSW-NB15_1.first20000.parquet"
SEEDS = (0, 1, 2)
DEFAULT, PAPER = "ATC-FusionNet, default recipe", "ATC-FusionNet, paper recipe"

CROSS_ENTROPY: dict[str, float] = {"tau": 0, "gamma": 0, "power": 0}
LOSSES: dict[str, dict[str, float]] = {
    "Cross-entropy": CROSS_ENTROPY,
    "+ logit adjustment": {"gamma": 0, "power": 0},
    "+ focal term": {"power": 0},
    "+ static weights": {"beta": 0},
}
BRANCHES = {"CNN only": "cnn", "Transformer only": "transformer"}
NO_PRETRAINING = "Without pre-training"
SIZES = {
    **{f"Window {size}": {"window": size} for size in (1, 4, 16)},
    "1 layer": {"layers": 1},
    "4 layers": {"layers": 4},
}
NEURAL_BASELINES = {
    "CNN-LSTM": networks.CnnLstm,
    "CNN-BiLSTM-Attention": networks.CnnBiLstmAttention,
    "FlowTransformer": networks.FlowTransformer,
}
TREES = {"XGBoost": 0.0, "XGBoost, class weights": 0.5}
AI_SCAN, SVM, NEGAT = "AI-SCAN (CNN with SMOTE)", "SVM", "NEGAT (graph attention)"


@dataclass(frozen=True)
class Bench:
    data: Path
    steps: int  # in each of a budgeted run's four epochs, and of its four of pre-training

    def runs(self) -> Iterator[tuple[str, str, int, Callable[[str], Result]]]:
        """Each run's data set, method, seed and function; the most important first."""
        every = (*SETS, GRAPH_SET)
        methods: list[tuple[tuple[str, ...], str, int, Callable[[str], Result]]] = [
            *((every, name, 0, partial(self.trees, balance)) for name, balance in TREES.items()),
            *((SETS, DEFAULT, seed, partial(self.scanned, seed)) for seed in SEEDS),
            *((SETS, PAPER, seed, self.fusion(training={"seed": seed})) for seed in SEEDS),
            *(
                (SETS, name, 0, partial(self.neural, self.budgeted(loss=CROSS_ENTROPY), build))
                for name, build in NEURAL_BASELINES.items()
            ),
            (SETS, AI_SCAN, 0, self.ai_scan),
            (SETS, SVM, 0, self.svm),
            ((GRAPH_SET,), NEGAT, 0, self.graph),
            ((GRAPH_SET,), DEFAULT, 0, partial(self.scanned, 0)),
            ((GRAPH_SET,), PAPER, 0, self.fusion()),
            *((SETS, name, 0, self.fusion(network={"branches": kept})) for name, kept in BRANCHES.items()),
            *((SETS, name, 0, self.fusion(loss=loss)) for name, loss in LOSSES.items()),
            (SETS, NO_PRETRAINING, 0, self.fusion(training={"pretraining_epochs": 0})),
            *((("unsw",), name, 0, self.fusion(network=size)) for name, size in SIZES.items()),
        ]
        for sets, method, seed, function in methods:
            for name in sets:
                yield name, method, seed, function

    def budgeted(self, **changes: dict[str, Any]) -> Recipe:
        budget = {"epochs": 4, "pretraining_epochs": 4, "min_steps": self.steps, "max_steps": self.steps}
        return override(override(RECIPES["paper"], {"training": budget | {"run_length": 4}}), changes)

    def fusion(self, **changes: dict[str, Any]) -> Callable[[str], Result]:
        return partial(self.neural, self.budgeted(**changes), FusionNet)

    def scanned(self, seed: int, name: str) -> Result:
        """The default recipe as a user has it: train, then scan the test rows shuffled and unlabelled."""
        labelled, split = _load(self.data, name)
        rows = np.random.default_rng(seed).permutation(split.test)
        table = pd.concat(_read(path) for path in labelled.paths)
        if len(table) != len(labelled.labels):
            raise SystemExit(f"{labelled.paths[0]} has rows that flowguard skips; remove them for this check")
        unlabelled = table.iloc[rows].drop(
            columns=["Attack", "attack_cat", "Label", "label"], errors="ignore"
        )
        with tempfile.TemporaryDirectory() as temporary:
            folder, recipe = Path(temporary), override(RECIPES["default"], {"training": {"seed": seed}})
            metrics = run.train_on_split(run.Run(name, recipe, folder, Watcher()), labelled, split, "", [])
            unlabelled.to_parquet(folder / "test.parquet", index=False)
            flows = flowguard.scan(folder / "test.parquet", model=folder, all=True, jobs=1).flows
        predicted = np.array(
            [labelled.classes.index(verdict) for verdict in flows.sort_values("row")["verdict"]]
        )
        return measure(labelled.labels[rows], predicted, labelled.classes) | {"leaks": metrics["leaks"]}

    def neural(self, recipe: Recipe, build: Callable[[NetworkConfig], nn.Module], name: str) -> Result:
        labelled, split = _load(self.data, name)
        return _train(labelled, prepare(labelled, split, recipe), build)

    def ai_scan(self, name: str) -> Result:
        labelled, data = self._alone(name)
        recipe = self.budgeted(loss={"tau": 0, "gamma": 0, "beta": 0}, training={"run_length": 1})
        data = replace(data, recipe=replace(recipe, network=data.recipe.network))
        return _train(labelled, baselines.with_smote(data), networks.FeatureCnn)

    def trees(self, balance: float, name: str) -> Result:
        labelled, data = self._alone(name)
        return measure(data.test.labels, baselines.boosted_trees(labelled, data, balance), labelled.classes)

    def svm(self, name: str) -> Result:
        labelled, data = self._alone(name)
        return measure(data.test.labels, baselines.support_vectors(data), labelled.classes)

    def graph(self, name: str) -> Result:
        labelled, data = self._alone(name)
        return measure(data.test.labels, baselines.graph_attention(labelled, data), labelled.classes)

    def _alone(self, name: str) -> tuple[LabelledFlows, Prepared]:
        labelled, split = _load(self.data, name)
        return labelled, prepare(labelled, split, self.budgeted(data={"windows": "alone"}))


@cache
def _load(data: Path, name: str) -> tuple[LabelledFlows, Split]:
    request = ReadRequest(RECIPES["paper"].data, ReadOptions(), ())
    dataset, path = ("unsw", data / GRAPH_FILE) if name == GRAPH_SET else (name, data)
    return load_dataset(dataset, path, request, Watcher())


def _read(path: str) -> pd.DataFrame:
    return pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path)


def _train(labelled: LabelledFlows, data: Prepared, build: Callable[[NetworkConfig], nn.Module]) -> Result:
    recipe, trainer = data.recipe, Trainer(data.recipe, data.preprocessing, inputs=data.inputs)
    torch.manual_seed(recipe.training.seed)
    network = build(recipe.network)
    if isinstance(network, FusionNet):
        stages.pretrain_on_split(trainer, network, data.train, data.validation)
    started = time.process_time()
    bias = np.array(stages.fit_on_split(trainer, network, data.train, data.validation).bias)
    steps = len(trainer.histories["training"].losses) * recipe.training.max_steps
    epoch = (time.process_time() - started) / steps * len(data.train.labels) / recipe.training.batch_size

    def scores(labels: np.ndarray, logits: np.ndarray) -> Result:
        return measure(labels, logits.argmax(axis=1), labelled.classes)

    logits = trainer.predict(network, data.test)
    rows = np.random.default_rng(0).permutation(data.test.rows)
    shuffled = labelled.examples(rows, data.window_order, recipe.network.window)
    return scores(data.test.labels, logits + bias) | {
        "raw": scores(data.test.labels, logits),
        "shuffled": scores(shuffled.labels, trainer.predict(network, shuffled) + bias),
        "history": {stage: vars(history) for stage, history in trainer.histories.items()},
        "cost": _cost(network, recipe.network) | {"epoch_seconds": epoch},
    }


@torch.no_grad()
def _cost(network: nn.Module, shape: NetworkConfig) -> dict[str, float]:
    """Of one window whose flows are all new, through the plain float32 module."""
    rows, windows = torch.zeros(shape.window, shape.width), torch.arange(shape.window)[None]
    with FlopCounterMode(display=False) as counter:
        network(rows, windows)
    started = time.process_time()
    for _ in range(100):
        network(rows, windows)
    return {
        "latency_seconds": (time.process_time() - started) / 100,
        "parameters": sum(weights.numel() for weights in network.parameters()),
        "flops": counter.get_total_flops(),
    }
