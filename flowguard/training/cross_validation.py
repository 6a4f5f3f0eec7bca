"""Fit the general recipe once per fold and seed, and score each fold with the network that never saw it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed

from flowguard.addresses import Network
from flowguard.classes import LABELS
from flowguard.evaluation import figures, recall
from flowguard.evaluation.folds import RecordedFlows, scored_folds
from flowguard.evaluation.trials import PLAIN, trial_flows, trials_of
from flowguard.evaluation.whole_scans import WholeScan, whole_scan_figures
from flowguard.model.folder import Model
from flowguard.pipeline.watcher import Watcher
from flowguard.runtime.files import writing
from flowguard.simulation.rows import to_table
from flowguard.simulation.scenes import CLASSED, SceneSources
from flowguard.training import stages
from flowguard.training.as_recorded import examples_as_recorded
from flowguard.training.calibration import (
    FALSE_ALARMS,
    fit_thresholds,
    judge_out_of_fold,
    without_fold,
)
from flowguard.training.examples import Examples
from flowguard.training.fold_jobs import SIMULATED_POOLS, FoldJobs
from flowguard.training.recipe import Recipe
from flowguard.training.resuming import fingerprint, save_examples
from flowguard.training.scenes import sources_of
from flowguard.training.screening import with_screen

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
    *(f"training/{name}.py" for name in ("batches", "fold_jobs", "loop", "loss", "stages", "trainer")),
    *("training/crowding.py", "training/screening.py"),
)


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
        first = recipe.training.seed
        for seed in range(first, first + recipe.general.seeds):
            training, general = replace(recipe.training, seed=seed), replace(recipe.general, seeds=1)
            own = replace(recipe, training=training, general=general)
            networks = features / fingerprint(*_code(NETWORK_CODE), first, own)
            with writing(cache):
                networks.mkdir(parents=True, exist_ok=True)
            self.jobs.append(FoldJobs(features, networks, self.folds, classes, first, own, device))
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
        self._run("Making scenes", [partial(self.jobs[0].make_scenes, *pool) for pool in pools])
        teachers = [teacher for jobs in self.jobs for teacher in jobs.teachers]
        self._run("Training on simulated scenes", [teacher.fit_simulated for teacher in teachers])
        return self._by_fold("Training and scoring each fold", [jobs.score for jobs in self.jobs])

    def measure(self) -> dict[str, Any]:
        judged = [judge_out_of_fold(self.flows, logits) for logits in self.logits]
        names, jobs = ("ATC-FusionNet", "one teacher", "its encoder alone", "boosted trees"), self.jobs[0]
        simpler = self._by_fold("Training simpler models", [jobs.one_teacher, jobs.encoder_alone, jobs.trees])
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
            **figures.averaged([whole_scan_figures(self._whole_scans())]),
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
        model, seed = replace(model, calibration=calibration), self.recipe.training.seed
        return with_screen(model, jobs.scenes(None), seed, jobs.device, self.watcher)

    def _whole_scans(self) -> Iterator[WholeScan]:
        """By the first seed's networks, each with a screen of its own."""
        jobs = self.jobs[0]
        calibrations = {fold: without_fold(self.flows, self.logits[0], fold) for fold in self.folds}
        logits, clears = self._by_fold(
            "Screening each fold", [jobs.score_every_flow, partial(jobs.screen_every_flow, calibrations)]
        )
        end = 0
        for one in sorted(self.corpus, key=attrgetter("fold")):
            own, end = slice(end, end + len(one.rows)), end + len(one.rows)
            if len(one.rows):
                yield WholeScan(one, logits[own], clears[own], calibrations[one.fold])

    def _describe(self, fold: int, folder: Path) -> pd.DataFrame:
        """The table of a fold's scored flows. Their features go to the cache, if they are not there."""
        flows, path = trial_flows(self.corpus, fold, self.home), folder / f"trials-{fold}.safetensors"
        if not path.exists():
            window = self.recipe.network.window
            parts = [
                Examples.of_flows(to_table(rows), rows["label"], self.home, window)
                for _, _, rows in trials_of(self.corpus, fold, self.home)
            ]
            examples = replace(Examples.concat(parts), weights=flows["weight"].to_numpy())
            save_examples(
                folder / f"plain-{fold}.safetensors", examples.take((flows["trial"] == PLAIN).to_numpy())
            )
            own = [recorded for recorded in self.corpus if recorded.fold == fold]
            training = examples_as_recorded(own, self.home, window)
            save_examples(folder / f"training-{fold}.safetensors", training)
            whole = [
                Examples.of_flows(to_table(one.rows), np.zeros(len(one.rows)), self.home, window)
                for one in own
                if len(one.rows)
            ]
            save_examples(folder / f"whole-{fold}.safetensors", Examples.concat(whole))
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
