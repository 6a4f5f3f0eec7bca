"""Fit the general recipe once per fold and seed, and score each fold with the network that never saw it.

Every job leaves its result in a folder, so jobs run in parallel and a stopped run goes on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed

from flowguard.addresses import Network
from flowguard.classes import LABELS
from flowguard.evaluation import figures, recall
from flowguard.evaluation.baselines import BASELINES, tree_odds
from flowguard.evaluation.folds import RecordedFlows, scored_folds
from flowguard.evaluation.trials import PLAIN, trial_flows, trials_of
from flowguard.model.folder import Model
from flowguard.pipeline.watcher import Watcher
from flowguard.runtime.files import writing
from flowguard.simulation.rows import BENIGN, to_table
from flowguard.simulation.scenes import CLASSED, SceneSources
from flowguard.training import stages
from flowguard.training.calibration import FALSE_ALARMS, fit_thresholds, judge_out_of_fold
from flowguard.training.examples import Examples
from flowguard.training.recipe import Recipe
from flowguard.training.resuming import cached_array, cached_model, fingerprint, load_examples, save_examples
from flowguard.training.scenes import sample_scenes, sources_of

SIMULATED_POOLS = 4  # parts, so that they are made in parallel
PACKAGE = Path(__file__).parents[1]
# The code that cached features, and cached networks, depend on.
FEATURE_CODE = (
    *("features/*.py", "protocols/*.py", "simulation/*.py", "scales.py", "readers/orientation.py"),
    *("addresses.py", "pipeline/home.py", "classes.py", "runtime/hashing.py"),
    *("evaluation/trials.py", "evaluation/recall.py", "training/examples.py", "training/scenes.py"),
)
NETWORK_CODE = (
    *("model/*.py", "inference/*.py", "evaluation/baselines.py"),
    *(f"training/{name}.py" for name in ("batches", "cross_validation", "loop", "loss", "stages", "trainer")),
)


@dataclass(frozen=True)
class FoldJobs:
    """The jobs of one seed. It holds only paths and settings, so it is cheap to send to another process."""

    features: Path  # scenes and trials: they outlive a change to the training code or settings
    networks: Path
    folds: tuple[int, ...]
    classes: tuple[str, ...]
    recipe: Recipe
    device: torch.device

    def make_scenes(self, pool: str, sources: SceneSources, count: int) -> None:
        seed = [self.recipe.training.seed, *pool.encode()]
        if not self._pool(pool).exists():
            save_examples(self._pool(pool), sample_scenes(sources, seed, count, self.recipe.network.window))

    def fit_simulated(self) -> Model:
        return cached_model(
            self.networks / "simulated",
            lambda: stages.fit_on_simulation(self.recipe, self._simulated(), self.classes, self.device),
        )

    def fit(self, held_out: int | None) -> Model:
        return cached_model(
            self.networks / f"without-{held_out}",
            lambda: stages.fit_on_recordings(
                self.recipe, self.fit_simulated(), self.scenes(held_out), self.device
            ),
        )

    def score(self, fold: int) -> np.ndarray:
        return cached_array(
            self.networks / f"logits-{fold}",
            lambda: self.recorded("trials", fold).logits(self.fit(fold), self.device),
        )

    def baseline(self, fold: int, name: str) -> np.ndarray:
        def odds() -> np.ndarray:
            columns, on_scenes = BASELINES[name]
            others = [self.recorded("plain", other) for other in self.folds if other != fold]
            seen = self.scenes(fold) if on_scenes else Examples.concat(others)
            own = self.recorded("plain", fold)
            seed, shares = self.recipe.training.seed, seen.weights / seen.weights.sum(dtype=float)
            drawn = np.random.default_rng(seed).choice(len(seen), self.recipe.spent.tree_rows, p=shares)
            codes, judged = seen.features.values[seen.rows[drawn]], own.features.values[own.rows]
            return tree_odds(codes[:, :columns], seen.labels[drawn] != BENIGN, judged[:, :columns], seed)

        return cached_array(self.networks / f"{name}-{fold}", odds)

    def scenes(self, held_out: int | None) -> Examples:
        """The simulated ones, and those made from the other folds' recordings."""
        real = [load_examples(self._pool(f"fold{fold}")) for fold in self.folds if fold != held_out]
        share = self.recipe.general.recorded_share
        return Examples.concat([self._simulated(), Examples.concat(real)], [1 - share, share])

    def recorded(self, which: str, fold: int) -> Examples:
        """A fold's scored flows: in all the `trials`, or only `plain`."""
        return load_examples(self.features / f"{which}-{fold}.safetensors")

    def _simulated(self) -> Examples:
        return Examples.concat([load_examples(self._pool(f"simulated{at}")) for at in range(SIMULATED_POOLS)])

    def _pool(self, name: str) -> Path:
        return self.features / f"{self.recipe.training.seed}-{name}.safetensors"


class CrossValidation:
    def __init__(
        self,
        corpus: Sequence[RecordedFlows],
        home: Sequence[Network],
        recipe: Recipe,
        cache: Path,
        device: torch.device,
        watcher: Watcher,
    ) -> None:
        self.corpus, self.home, self.recipe, self.watcher = corpus, home, recipe, watcher
        self.folds, budget = scored_folds(corpus), recipe.spent
        about = [(one.recording.publisher, one.fold, one.recording.scored) for one in corpus]
        sizes = budget.simulated_scenes, budget.recorded_scenes, recipe.network.window
        features = cache / fingerprint(
            *_code(FEATURE_CODE), home, sizes, about, *(one.rows for one in corpus)
        )
        # A new class goes at the end of LABELS, so a label has the same position in every general model.
        last_simulated = max(label for label, _ in CLASSED.values())
        classes = LABELS[: 1 + max(one.rows["label"].max(initial=last_simulated) for one in corpus)]
        self.jobs = []  # one for each seed
        for seed in range(recipe.training.seed, recipe.training.seed + recipe.general.seeds):
            training, general = replace(recipe.training, seed=seed), replace(recipe.general, seeds=1)
            own = replace(recipe, training=training, general=general)
            networks = features / fingerprint(*_code(NETWORK_CODE), own)
            with writing(cache):
                networks.mkdir(parents=True, exist_ok=True)
            self.jobs.append(FoldJobs(features, networks, self.folds, classes, own, device))
        watcher.stage("Describing the recordings")
        self.flows = pd.concat([self._describe(fold, features) for fold in self.folds], ignore_index=True)
        self.flows = self.flows.astype(dict.fromkeys(("trial", "publisher", "format"), "category"))
        self.plain = (self.flows["trial"] == PLAIN).to_numpy()

    @cached_property
    def logits(self) -> list[np.ndarray]:
        """For each seed, the out-of-fold logits of `flows`."""
        budget = self.recipe.spent
        count = budget.simulated_scenes // SIMULATED_POOLS
        pools = [(f"simulated{at}", SceneSources(), count) for at in range(SIMULATED_POOLS)]
        for fold in self.folds:
            own = [recorded for recorded in self.corpus if recorded.fold == fold]
            pools.append((f"fold{fold}", sources_of(own, self.home), budget.recorded_scenes))
        self._run("Making scenes", [partial(jobs.make_scenes, *pool) for jobs in self.jobs for pool in pools])
        self._run("Training on simulated scenes", [jobs.fit_simulated for jobs in self.jobs])
        return self._by_fold("Training and scoring each fold", [jobs.score for jobs in self.jobs])

    def measure(self) -> dict[str, Any]:
        judged = [judge_out_of_fold(self.flows, logits) for logits in self.logits]
        baselines = [partial(self.jobs[0].baseline, name=name) for name in BASELINES]
        trees = self._by_fold("Training boosted trees", baselines)
        self.watcher.stage("Measuring")
        runs = [figures.figures(flows, self.corpus) for flows in judged]
        return figures.averaged(runs) | {
            "protocol": "out of fold",
            "seeds": {
                str(jobs.recipe.training.seed): round(run["recall"]["mean"], 5)
                for jobs, run in zip(self.jobs, runs, strict=True)
            },
            "baselines": {
                name: figures.averaged([recall.headline(self.flows[self.plain].assign(odds=odds))])
                for name, odds in zip(BASELINES, trees, strict=True)
            },
            "worst": figures.worst(judged[0], self.corpus),
            "benign_flagged_by_sensitivity": {name: self._benign_flagged(name) for name in FALSE_ALARMS},
        }

    def fit_on_every_fold(self) -> Model:
        """The first seed's model, with thresholds set on all the seeds' out-of-fold scores."""
        calibration = fit_thresholds(
            pd.concat([self.flows[self.plain]] * len(self.logits)),
            np.concatenate([logits[self.plain] for logits in self.logits]),
        )
        self.watcher.stage("Training on every fold")
        jobs, steps = self.jobs[0], 2 * self.recipe.spent.autoencoder_steps
        model = stages.with_decoder(self.recipe, jobs.fit(None), jobs.scenes(None), steps)
        return replace(model, calibration=calibration)

    def _describe(self, fold: int, folder: Path) -> pd.DataFrame:
        """The table of a fold's scored flows. Their features go to the cache, if they are not there."""
        flows, path = trial_flows(self.corpus, fold, self.home), folder / f"trials-{fold}.safetensors"
        if not path.exists():
            parts = [
                Examples.of_flows(to_table(rows), rows["label"], self.home, self.recipe.network.window)
                for _, _, rows in trials_of(self.corpus, fold, self.home)
            ]
            examples = replace(Examples.concat(parts), weights=flows["weight"].to_numpy())
            save_examples(
                folder / f"plain-{fold}.safetensors", examples.take((flows["trial"] == PLAIN).to_numpy())
            )
            save_examples(path, examples)
        return flows

    def _benign_flagged(self, sensitivity: str) -> float:
        judged = (
            judge_out_of_fold(self.flows[self.plain], own[self.plain], sensitivity) for own in self.logits
        )
        return figures.averaged([figures.flagged_shares(flows)["benign"] for flows in judged])

    def _by_fold(self, stage: str, jobs: Sequence[Callable[[int], np.ndarray]]) -> list[np.ndarray]:
        """Each job's results for all the folds, in the order of `flows`."""
        count = len(self.folds)
        results = self._run(stage, [partial(job, fold) for job in jobs for fold in self.folds])
        return [np.concatenate(results[at : at + count]) for at in range(0, len(results), count)]

    def _run(self, stage: str, jobs: Sequence[Callable[[], Any]]) -> list[Any]:
        self.watcher.stage(stage, len(jobs))
        workers = min(torch.get_num_threads(), len(jobs), 4)  # each holds the scenes in memory
        parallel = Parallel(workers, return_as="generator", max_nbytes=None)
        results = []
        for result in parallel(delayed(job)() for job in jobs):
            results.append(result)
            self.watcher.advance()
        return results


def _code(patterns: Sequence[str]) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(PACKAGE.glob(pattern))]
