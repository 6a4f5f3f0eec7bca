"""Fit the general model once per fold and seed, and score each fold with the network that never saw it.

Every step leaves its result in a folder, so steps run in parallel and a stopped study goes on.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed
from safetensors.numpy import load_file, save

from flowguard.errors import InputError
from flowguard.features.behaviour import from_codes
from flowguard.inference.scorer import Scorer
from flowguard.model.folder import Model, load_model, save_model
from flowguard.pipeline.watcher import Watcher
from flowguard.runtime.files import atomic_output, writing
from flowguard.simulation.rows import BENIGN
from flowguard.simulation.scenes import Recorded
from flowguard.training.traffic import figures, fitting, protocol
from flowguard.training.traffic.baselines import BASELINES, tree_odds
from flowguard.training.traffic.corpus import Labelled, recorded
from flowguard.training.traffic.examples import Examples, sample_scenes
from flowguard.training.traffic.fitting import Budget
from flowguard.training.traffic.trials import PLAIN, Trials

SIMULATED_POOLS = 4  # parts, so that they are made in parallel
PACKAGE = Path(__file__).parents[2]
# The code that cached features, and cached networks, depend on.
FEATURE_SOURCES = (
    "features/*.py",
    "readers/orientation.py",
    "training/simulation/*.py",
    *(f"training/traffic/{name}.py" for name in ("corpus", "examples", "trials")),
)
NETWORK_SOURCES = (
    "model/*.py",
    *(f"training/{name}.py" for name in ("batches", "loop", "loss", "traffic/baselines", "traffic/fitting")),
)


@dataclass(frozen=True)
class Workshop:
    """The steps. It holds only paths and settings, so that sending it to another process is cheap."""

    features: Path  # scenes and trials: they outlive a change to the training code
    networks: Path
    folds: tuple[int, ...]
    budget: Budget
    device: torch.device

    def make_pool(self, seed: int, source: str, drawn: Recorded, count: int) -> None:
        path = self.features / f"{seed}-{source}.safetensors"
        _once(path, lambda: vars(sample_scenes(drawn, [seed, *source.encode()], range(count))))

    def fit_simulated(self, seed: int) -> None:
        self._model(
            f"{seed}", lambda: fitting.from_simulation(self._simulated(seed), self.budget, seed, self.device)
        )

    def fit(self, seed: int, held_out: int | None) -> Model:
        def adapt() -> Model:
            model = load_model(self.networks / f"{seed}")
            return fitting.with_recordings(
                model, self.training(seed, held_out), self.budget, seed, self.device
            )

        return self._model(f"{seed}-without-{held_out}", adapt)

    def score(self, seed: int, fold: int) -> np.ndarray:
        def logits() -> dict[str, np.ndarray]:
            scorer, trials = Scorer(self.fit(seed, fold), self.device), self.examples(f"trials-{fold}")
            return {"logits": scorer.logits(from_codes(trials.codes), trials.windows)}

        return _once(self.networks / f"{seed}-logits-{fold}.safetensors", logits)["logits"]

    def baseline(self, name: str, seed: int, fold: int) -> np.ndarray:
        def odds() -> dict[str, np.ndarray]:
            columns, on_scenes = BASELINES[name]
            others = [self.examples(f"plain-{other}") for other in self.folds if other != fold]
            training, own = (
                self.training(seed, fold) if on_scenes else Examples.joined(others),
                self.examples(f"plain-{fold}"),
            )
            return {
                "odds": tree_odds(
                    training, own.codes[own.windows[:, -1]], columns, self.budget.tree_rows, seed
                )
            }

        return _once(self.networks / f"{seed}-{name}-{fold}.safetensors", odds)["odds"]

    def training(self, seed: int, held_out: int | None) -> Examples:
        real = Examples.joined(
            [self.examples(f"{seed}-fold{fold}") for fold in self.folds if fold != held_out]
        )
        return Examples.joined(
            [self._simulated(seed), real], [1 - fitting.RECORDED_SHARE, fitting.RECORDED_SHARE]
        )

    def _simulated(self, seed: int) -> Examples:
        return Examples.joined([self.examples(f"{seed}-simulated{part}") for part in range(SIMULATED_POOLS)])

    def examples(self, name: str) -> Examples:
        return Examples(**load_file(self.features / f"{name}.safetensors"))

    def _model(self, name: str, fit: Callable[[], Model]) -> Model:
        folder = self.networks / name
        if not (folder / "config.json").exists():
            save_model(fit(), folder)
        return load_model(folder)


class Study:
    def __init__(
        self,
        corpus: Sequence[Labelled],
        folder: Path,
        seeds: Sequence[int],
        budget: Budget,
        device: torch.device,
        watcher: Watcher,
    ) -> None:
        self.corpus, self.seeds, self.watcher = corpus, seeds, watcher
        folds = _folds(corpus)
        features = folder / _fingerprint(
            FEATURE_SOURCES, corpus, budget.simulated_scenes, budget.recorded_scenes
        )
        networks = features / _fingerprint(NETWORK_SOURCES, [], budget)
        with writing(folder):
            networks.mkdir(parents=True, exist_ok=True)
        self.workshop = Workshop(features, networks, folds, budget, device)
        watcher.stage("Describing the recordings")
        trials = Trials.of(corpus)
        # Sorted by fold, so that the folds' results need only be joined.
        self.flows = trials.flows.sort_values("fold", kind="stable")
        for fold in folds:
            own = self.flows[self.flows["fold"] == fold]
            for name, flows in (("trials", own), ("plain", own[own["trial"] == PLAIN])):
                examples = replace(
                    trials.examples.take(flows.index.to_numpy()), weights=flows["weight"].to_numpy()
                )
                _once(features / f"{name}-{fold}.safetensors", vars(examples).copy)

    def logits(self) -> list[np.ndarray]:
        """For each seed, the out-of-fold logits of `flows`."""
        shop, budget = self.workshop, self.workshop.budget
        sources = {
            f"simulated{part}": (Recorded(), budget.simulated_scenes // SIMULATED_POOLS)
            for part in range(SIMULATED_POOLS)
        }
        for fold in shop.folds:
            own = [labelled for labelled in self.corpus if labelled.fold == fold]
            sources[f"fold{fold}"] = recorded(own), budget.recorded_scenes
        self._run(
            "Making scenes",
            shop.make_pool,
            [(seed, name, *source) for seed in self.seeds for name, source in sources.items()],
        )
        self._run("Training on simulated scenes", shop.fit_simulated, [(seed,) for seed in self.seeds])
        return self._by_fold("Training and scoring each fold", shop.score, [(seed,) for seed in self.seeds])

    def report(self, logits: Sequence[np.ndarray]) -> dict[str, Any]:
        trees = self._by_fold(
            "Training boosted trees", self.workshop.baseline, [(name, self.seeds[0]) for name in BASELINES]
        )
        self.watcher.stage("Measuring")
        plain = self.flows[self.flows["trial"] == PLAIN]
        judged = [figures.out_of_fold(self.flows, values) for values in logits]
        runs = [figures.figures(flows, self.corpus) for flows in judged]
        return figures.averaged(runs) | {
            "protocol": "out of fold",
            "seeds": {
                str(seed): round(run["recall"]["mean"], 5) for seed, run in zip(self.seeds, runs, strict=True)
            },
            "baselines": {
                name: figures.averaged([protocol.headline(plain.assign(odds=odds))])
                for name, odds in zip(BASELINES, trees, strict=True)
            },
            "worst": figures.worst(judged[0], self.corpus),
        }

    def _by_fold(
        self, stage: str, step: Callable[..., np.ndarray], jobs: Sequence[tuple[Any, ...]]
    ) -> list[np.ndarray]:
        folds = self.workshop.folds
        results = self._run(stage, step, [(*job, fold) for job in jobs for fold in folds])
        return [np.concatenate(results[at : at + len(folds)]) for at in range(0, len(results), len(folds))]

    def _run(self, stage: str, step: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        self.watcher.stage(stage, len(jobs))
        workers = min(torch.get_num_threads(), len(jobs), 4)  # each holds the scenes in memory
        results = []
        for result in Parallel(workers, return_as="generator", max_nbytes=None)(
            delayed(step)(*job) for job in jobs
        ):
            results.append(result)
            self.watcher.advance()
        return results


def _folds(corpus: Sequence[Labelled]) -> tuple[int, ...]:
    scored = [labelled for labelled in corpus if labelled.recording.scored]
    folds = {labelled.fold for labelled in corpus}
    for kind, holds in (("ordinary traffic", np.equal), ("attacks", np.greater)):
        if len({labelled.fold for labelled in scored if holds(labelled.rows["label"], BENIGN).any()}) < 2:
            raise InputError(
                f"thresholds are set on unseen publishers, so at least two folds need scored {kind}"
            )
    if unscored := folds - {labelled.fold for labelled in scored if (labelled.rows["label"] >= BENIGN).any()}:
        raise InputError(f"fold {min(unscored)} has no labelled flow to score")
    return tuple(sorted(folds))


def _fingerprint(patterns: Iterable[str], corpus: Sequence[Labelled], *settings: Any) -> str:
    """Of the code, data and settings that a result depends on."""
    digest = hashlib.sha256(repr(settings).encode())
    for source in sorted(path for pattern in patterns for path in PACKAGE.glob(pattern)):
        digest.update(source.read_bytes())
    for labelled in corpus:
        recording = labelled.recording
        digest.update(
            repr((recording.publisher, recording.fold, recording.scored)).encode() + labelled.rows.tobytes()
        )
    return digest.hexdigest()[:16]


def _once(path: Path, make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if not path.exists():
        arrays = {name: np.ascontiguousarray(values) for name, values in make().items()}
        with atomic_output(path) as file:
            file.write(save(arrays))
    return load_file(path)
