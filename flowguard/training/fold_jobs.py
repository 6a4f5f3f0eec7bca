"""The jobs of one seed's cross-validation. Each leaves its result in a folder, so a stopped run goes on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit

from flowguard.evaluation.baselines import tree_odds
from flowguard.model.calibration import Calibration
from flowguard.model.folder import Model
from flowguard.model.verdicts import attack_odds
from flowguard.simulation.rows import BENIGN
from flowguard.simulation.scenes import SceneSources
from flowguard.training import stages
from flowguard.training.calibration import EMPHASIS, UNFITTED
from flowguard.training.crowding import crowded
from flowguard.training.examples import Examples
from flowguard.training.recipe import Recipe
from flowguard.training.resuming import cached_array, cached_model, fingerprint, load_examples, save_examples
from flowguard.training.scenes import sample_scenes
from flowguard.training.screening import cleared, with_screen

SIMULATED_POOLS = 4  # parts, so that they are made in parallel
BRIEF_ATTACK_SHARE = 0.45  # there, ordinary flows are all look-alikes
TEACHERS_APART = 1 << 16  # between the seeds of one run's teachers, so that no two runs share a teacher
NEAR_MISS = 2.0  # log-odds below even, from where a flow begins to count as a mistake


@dataclass(frozen=True)
class FoldJobs:
    """It holds only paths and settings, so it is cheap to send to another process."""

    features: Path  # scenes and trials: they outlive a change to the training code or settings
    networks: Path
    folds: tuple[int, ...]
    classes: tuple[str, ...]
    scene_seed: int  # all the seeds of a run share their scenes, which cost more than the training
    recipe: Recipe
    device: torch.device

    def make_scenes(self, pool: str, sources: SceneSources, count: int) -> None:
        seed = [self.scene_seed, *pool.encode()]
        if not self._pool(pool).exists():
            save_examples(self._pool(pool), sample_scenes(sources, seed, count, self.recipe.network.window))

    @property
    def teachers(self) -> list["FoldJobs"]:
        """The jobs of each network that this seed's is distilled from. The first has this seed."""
        training = self.recipe.training
        seeds = range(
            training.seed, training.seed + TEACHERS_APART * self.recipe.general.teachers, TEACHERS_APART
        )
        return [
            replace(self, recipe=replace(self.recipe, training=replace(training, seed=seed)))
            for seed in seeds
        ]

    def fit_simulated(self) -> Model:
        def fit() -> Model:
            examples = self._simulated()
            preprocessing = stages.fit_preprocessing(examples)  # before any seed has its say
            return stages.fit_on_simulation(
                self.recipe, preprocessing, self._crowded(examples), self.classes, self.device
            )

        return cached_model(self._seeded("simulated"), fit)

    def fit_teacher(self, held_out: int | None) -> Model:
        return cached_model(
            self._seeded(f"teacher-without-{held_out}"),
            lambda: stages.fit_on_recordings(
                self.recipe, self.fit_simulated(), self.scenes(held_out), self.device
            ),
        )

    def fit(self, held_out: int | None) -> Model:
        def distilled() -> Model:
            teachers = [teacher.fit_teacher(held_out) for teacher in self.teachers]
            return stages.distil(self.recipe, teachers, self.scenes(held_out), self.device)

        return cached_model(self.networks / f"without-{held_out}", distilled)

    def score(self, fold: int) -> np.ndarray:
        return cached_array(
            self.networks / f"logits-{fold}",
            lambda: self.recorded("trials", fold).logits(self.fit(fold), self.device),
        )

    def score_every_flow(self, fold: int) -> np.ndarray:
        return cached_array(
            self.networks / f"whole-{fold}",
            lambda: self.recorded("whole", fold).logits(self.fit(fold), self.device),
        )

    def screen_every_flow(self, calibrations: Mapping[int, Calibration], fold: int) -> np.ndarray:
        def clears() -> np.ndarray:
            model = replace(self.fit(fold), calibration=calibrations[fold])
            model = with_screen(model, self.scenes(fold), self.recipe.training.seed, self.device)
            return cleared(model, self.recorded("whole", fold))

        return cached_array(self.networks / f"cleared-{fold}-{fingerprint(calibrations[fold])}", clears)

    def one_teacher(self, fold: int) -> np.ndarray:
        def odds() -> np.ndarray:
            logits = self.recorded("plain", fold).logits(self.fit_teacher(fold), self.device)
            return attack_odds(logits, self.classes, UNFITTED)

        return cached_array(self.networks / f"teacher-{fold}-{fingerprint(EMPHASIS)}", odds)

    def encoder_alone(self, fold: int) -> np.ndarray:
        def odds() -> np.ndarray:
            scenes = self.scenes(fold)
            model = stages.fit_on_recordings(
                self.recipe, self.fit_simulated(), scenes, self.device, branches=False
            )
            return stages.single_flow_odds(model, self.recorded("plain", fold), UNFITTED)

        return cached_array(self.networks / f"encoder-{fold}-{fingerprint(EMPHASIS)}", odds)

    def trees(self, fold: int) -> np.ndarray:
        def odds() -> np.ndarray:
            seen, own = self.scenes(fold), self.recorded("plain", fold)
            weights = seen.weights * np.exp([EMPHASIS.get(name, 0) for name in self.classes])[seen.labels]
            seed, shares = self.recipe.training.seed, weights / weights.sum()
            drawn = np.random.default_rng(seed).choice(len(seen), self.recipe.spent.tree_rows, p=shares)
            codes, judged = seen.features.values[seen.rows[drawn]], own.features.values[own.rows]
            return tree_odds(codes, seen.labels[drawn] != BENIGN, judged, seed)

        return cached_array(self.networks / f"trees-{fold}-{fingerprint(EMPHASIS)}", odds)

    def scenes(self, held_out: int | None) -> Examples:
        """The simulated ones, those made from the other folds' recordings, and those as they are."""
        folds, general = [fold for fold in self.folds if fold != held_out], self.recipe.general
        varied = Examples.concat([load_examples(self._pool(f"fold{fold}")) for fold in folds])
        plain = Examples.concat([self._with_mistakes_stressed(fold) for fold in folds])
        shares = general.recorded_share, general.plain_share
        real = (part.with_attack_share(general.attack_share) for part in (varied, plain))
        return self._crowded(Examples.concat([self._simulated(), *real], [1 - sum(shares), *shares]))

    def recorded(self, which: str, fold: int) -> Examples:
        """A fold's scored flows, in all `trials` or only `plain`; those for `training`; or the `whole`."""
        return load_examples(self.features / f"{which}-{fold}.safetensors")

    def _with_mistakes_stressed(self, fold: int) -> Examples:
        """One false alarm spoils a recording, so ordinary flows that look like attacks matter most."""
        examples = self.recorded("training", fold)
        odds = cached_array(
            self._seeded(f"mistakes-{fold}"),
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

    def _crowded(self, examples: Examples) -> Examples:
        return crowded(examples, self.recipe.general.crowded_share, self.recipe.training.seed)

    def _seeded(self, name: str) -> Path:
        return self.networks / f"{self.recipe.training.seed}-{name}"

    def _pool(self, name: str) -> Path:
        return self.features / f"{self.scene_seed}-{name}.safetensors"
