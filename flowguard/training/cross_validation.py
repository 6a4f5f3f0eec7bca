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
from scipy.special import expit

from flowguard.addresses import Network
from flowguard.classes import LABELS
from flowguard.evaluation import figures, recall
from flowguard.evaluation.baselines import tree_odds
from flowguard.evaluation.folds import RecordedFlows, scored_folds
from flowguard.evaluation.trials import PLAIN, trial_flows, trials_of
from flowguard.model.calibration import Calibration
from flowguard.model.folder import Model
from flowguard.pipeline.watcher import Watcher
from flowguard.runtime.files import writing
from flowguard.simulation.rows import BENIGN, to_table
from flowguard.simulation.scenes import CLASSED, SceneSources
from flowguard.training import stages
from flowguard.training.as_recorded import examples_as_recorded
from flowguard.training.calibration import EMPHASIS, FALSE_ALARMS, UNFITTED, fit_thresholds, judge_out_of_fold
from flowguard.training.examples import Examples
from flowguard.training.recipe import Recipe
from flowguard.training.resuming import cached_array, cached_model, fingerprint, load_examples, save_examples
from flowguard.training.scenes import sample_scenes, sources_of

SIMULATED_POOLS = 4  # parts, so that they are made in parallel
BRIEF_ATTACK_SHARE = 0.45  # there, ordinary flows are all look-alikes
NEAR_MISS = 2.0  # log-odds below even, from where a flow begins to count as a mistake
PACKAGE = Path(__file__).parents[1]
# The code that cached features, and cached networks, depend on.
FEATURE_CODE = (
    *("features/*.py", "protocols/*.py", "simulation/*.py", "scales.py", "readers/orientation.py"),
    *("addresses.py", "pipeline/home.py", "classes.py", "runtime/hashing.py"),
    *(
        "evaluation/trials.py",
        "evaluation/recall.py",
        "training/examples.py",
        "training/as_recorded.py",
        "training/scenes.py",
    ),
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

    def encoder_alone(self, fold: int) -> np.ndarray:
        def odds() -> np.ndarray:
            scenes = self.scenes(fold)
            model = stages.fit_on_recordings(
                self.recipe, self.fit_simulated(), scenes, self.device, branches=False
            )
            return stages.single_flow_odds(model, self.recorded("plain", fold), UNFITTED)

        return cached_array(self.networks / f"encoder-{fold}", odds)

    def trees(self, fold: int) -> np.ndarray:
        def odds() -> np.ndarray:
            seen, own = self.scenes(fold), self.recorded("plain", fold)
            weights = seen.weights * np.exp([EMPHASIS.get(name, 0) for name in self.classes])[seen.labels]
            seed, shares = self.recipe.training.seed, weights / weights.sum()
            drawn = np.random.default_rng(seed).choice(len(seen), self.recipe.spent.tree_rows, p=shares)
            codes, judged = seen.features.values[seen.rows[drawn]], own.features.values[own.rows]
            return tree_odds(codes, seen.labels[drawn] != BENIGN, judged, seed)

        return cached_array(self.networks / f"trees-{fold}", odds)

    def scenes(self, held_out: int | None) -> Examples:
        """The simulated ones, those made from the other folds' recordings, and those as they are."""
        folds, general = [fold for fold in self.folds if fold != held_out], self.recipe.general
        varied = Examples.concat([load_examples(self._pool(f"fold{fold}")) for fold in folds])
        plain = Examples.concat([self._with_mistakes_stressed(fold) for fold in folds])
        shares = general.recorded_share, general.plain_share
        real = (part.with_attack_share(general.attack_share) for part in (varied, plain))
        return Examples.concat([self._simulated(), *real], [1 - sum(shares), *shares])

    def recorded(self, which: str, fold: int) -> Examples:
        """A fold's scored flows, in all the `trials` or only `plain`; or all that it has for `training`."""
        return load_examples(self.features / f"{which}-{fold}.safetensors")

    def _with_mistakes_stressed(self, fold: int) -> Examples:
        """One false alarm spoils a recording, so ordinary flows that look like attacks matter most."""
        examples = self.recorded("training", fold)
        odds = cached_array(
            self.networks / f"mistakes-{fold}",
            lambda: stages.single_flow_odds(self.fit_simulated(), examples, Calibration()),
        )
        stress = self.recipe.general.mistake_weight * expit(odds + NEAR_MISS) * (examples.labels == BENIGN)
        return replace(examples, weights=examples.weights * (1 + stress))

    def _simulated(self) -> Examples:
        general = self.recipe.general
        whole, brief = (
            Examples.concat([load_examples(self._pool(f"{kind}{at}")) for at in range(SIMULATED_POOLS)])
            for kind in ("simulated", "brief")
        )
        parts = whole.with_attack_share(general.attack_share), brief.with_attack_share(BRIEF_ATTACK_SHARE)
        return Examples.concat(parts, [1 - general.brief_share, general.brief_share])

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
        sizes = budget.simulated_scenes, budget.brief_scenes, budget.recorded_scenes, recipe.network.window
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
        pools = [
            (f"{kind}{at}", SceneSources(brief=kind == "brief"), max(count // SIMULATED_POOLS, 1))
            for kind, count in (("simulated", budget.simulated_scenes), ("brief", budget.brief_scenes))
            for at in range(SIMULATED_POOLS)
        ]
        for fold in self.folds:
            own = [recorded for recorded in self.corpus if recorded.fold == fold]
            pools.append((f"fold{fold}", sources_of(own, self.home), budget.recorded_scenes))
        self._run("Making scenes", [partial(jobs.make_scenes, *pool) for jobs in self.jobs for pool in pools])
        self._run("Training on simulated scenes", [jobs.fit_simulated for jobs in self.jobs])
        return self._by_fold("Training and scoring each fold", [jobs.score for jobs in self.jobs])

    def measure(self) -> dict[str, Any]:
        judged = [judge_out_of_fold(self.flows, logits) for logits in self.logits]
        names = ("ATC-FusionNet", "its encoder alone", "boosted trees")
        simpler = self._by_fold("Training simpler models", [self.jobs[0].encoder_alone, self.jobs[0].trees])
        plain = judged[0][self.plain].drop(columns="flagged")
        rivals = [plain.assign(odds=odds) for odds in (plain["odds"], *simpler)]
        self.watcher.stage("Measuring")
        runs = [figures.figures(flows, self.corpus) for flows in judged]
        pooled = {
            name: recall.headline(recall.by_recording(flows), FALSE_ALARMS["normal"])
            for name, flows in zip(names, rivals, strict=True)
        }
        return figures.averaged(runs) | {
            "protocol": "out of fold",
            "seeds": {
                str(jobs.recipe.training.seed): figures.averaged([run["recordings"]])
                for jobs, run in zip(self.jobs, runs, strict=True)
            },
            "baselines": figures.averaged([pooled]),
            "beside_suricata": figures.averaged(
                [figures.beside_suricata(flows, self.corpus) for flows in judged]
            ),
            "recordings_by_sensitivity": {name: self._at_sensitivity(name) for name in FALSE_ALARMS},
            "wrong": figures.wrong_recordings(judged[0], self.corpus),
        }

    def fit_on_every_fold(self) -> Model:
        """The first seed's model, with thresholds set on all the seeds' out-of-fold scores."""
        plain = self.flows[self.plain]

        def as_other_recordings(number: int) -> pd.DataFrame:
            publishers = plain["publisher"].cat.codes.astype(int) + number * len(self.corpus)
            return plain.assign(
                recording=plain["recording"] + number * len(self.corpus), publisher=publishers
            )

        calibration = fit_thresholds(
            pd.concat(map(as_other_recordings, range(len(self.logits)))),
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
            own = [recorded for recorded in self.corpus if recorded.fold == fold]
            training = examples_as_recorded(own, self.home, self.recipe.network.window)
            save_examples(folder / f"training-{fold}.safetensors", training)
            save_examples(path, examples)
        return flows

    def _at_sensitivity(self, sensitivity: str) -> dict[str, float]:
        judged = (
            judge_out_of_fold(self.flows[self.plain], own[self.plain], sensitivity) for own in self.logits
        )
        return figures.averaged([recall.flagged_shares(recall.by_recording(flows)) for flows in judged])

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
