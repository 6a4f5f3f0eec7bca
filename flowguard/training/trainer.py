"""The stages of a recipe: pre-training, training with early stopping, calibration, and the final epochs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from flowguard.model.autoencoder import reconstruction_errors
from flowguard.model.calibration import Calibration
from flowguard.model.dropout import Dropout
from flowguard.model.network import FusionNet
from flowguard.pipeline.watcher import Unwatched, Watcher
from flowguard.training import loop
from flowguard.training.batches import Batch, gather
from flowguard.training.calibrate import best_strength, calibrate
from flowguard.training.checkpoint import Checkpoint
from flowguard.training.config import Recipe
from flowguard.training.loop import History, Hooks, Schedule
from flowguard.training.loss import DWLF
from flowguard.training.preparation import Part, Prepared
from flowguard.training.sampling import Sampler

VALIDATION_ROWS = 200_000
RECONSTRUCTION_ROWS = 4096
PRETRAINING, TRAINING, FINAL = "pre-training", "training", "final"


@dataclass
class Trainer:
    data: Prepared
    recipe: Recipe
    device: torch.device = loop.CPU
    watcher: Watcher = field(default_factory=Unwatched)
    checkpoints: tuple[Path, str] | None = None  # their folder, and the run's fingerprint
    histories: dict[str, History] = field(default_factory=dict)

    def new_network(self) -> FusionNet:
        torch.manual_seed(self.recipe.training.seed)
        return FusionNet(self.data.shape)

    def pretrain(self, network: FusionNet) -> None:
        """The validation score is minus the reconstruction error."""
        training, part = self.recipe.training, self.data.train
        if not training.pretraining_epochs:
            return
        sampler = Sampler(part.labels, self.data.shape.classes, replace(training, run_length=1))
        held_out = self._tensor(self.data.validation.thinned(RECONSTRUCTION_ROWS).rows).to(self.device)

        @torch.no_grad()
        def validate(autoencoder: nn.Module) -> float:
            return -float(reconstruction_errors(held_out, autoencoder(held_out)).mean())

        schedule = self._schedule(sampler, training.pretraining_epochs)
        hooks = self._hooks(PRETRAINING, schedule, validate)
        _, self.histories[PRETRAINING] = loop.pretrain(
            network, lambda step: self._tensor(part.rows[sampler.draw(step)]), schedule, self.device, hooks
        )

    def fit(self, network: nn.Module) -> Calibration:
        training, train = self.recipe.training, self.data.train
        validation = self.data.validation.thinned(VALIDATION_ROWS)
        counts = self._counts(train)

        def validate(candidate: nn.Module) -> float:
            logits = self.predict(candidate, validation)
            return best_strength(logits, validation.labels, counts, self.recipe.calibration)[1]

        self.fit_stage(TRAINING, network, train, training.epochs, validate)
        logits = self.predict(network, validation)
        if training.final_epochs:
            # A rare class's only examples may be among the validation rows.
            train = train.joined(self.data.validation)
            self.fit_stage(FINAL, network, train, training.final_epochs)
        return calibrate(logits, validation.labels, counts, self._counts(train), self.recipe.calibration)

    def predict(self, network: nn.Module, part: Part) -> np.ndarray:
        return loop.predict(network, self.data.rows, part.windows, self.recipe.training.precision)

    def fit_stage(
        self,
        stage: str,
        network: nn.Module,
        part: Part,
        epochs: int,
        validate: Callable[[nn.Module], float] | None = None,
    ) -> None:
        sampler = Sampler(part.labels, self.data.shape.classes, self.recipe.training)
        dropout = Dropout(self.recipe.training.input_dropout)

        def batch_at(step: int) -> Batch:
            drawn = sampler.draw(step)
            batch = gather(self.data.rows, part.windows[drawn], part.labels[drawn]).to(self.device)
            return replace(batch, rows=dropout(batch.rows))

        schedule = self._schedule(sampler, epochs)
        loss, hooks = DWLF(sampler.shares, self.recipe.loss), self._hooks(stage, schedule, validate)
        self.histories[stage] = loop.fit(network, loss, batch_at, schedule, self.device, hooks)

    def _schedule(self, sampler: Sampler, epochs: int) -> Schedule:
        training = self.recipe.training
        return Schedule(
            steps=sampler.steps,
            epochs=epochs,
            learning_rate=training.learning_rate,
            cosine=training.cosine,
            weight_decay=training.weight_decay,
            averaging=training.averaging,
            patience=training.patience,
            precision=training.precision,
            seed=training.seed,
        )

    def _hooks(self, stage: str, schedule: Schedule, validate: Callable[[nn.Module], float] | None) -> Hooks:
        hooks = Hooks(validate)
        if self.checkpoints:
            folder, fingerprint = self.checkpoints
            hooks = replace(hooks, checkpoint=Checkpoint(folder / f"{stage}.safetensors", fingerprint))

        def after_step(steps: int, _: History) -> None:
            epoch, step = divmod(steps - 1, schedule.steps)
            if step == 0:
                self.watcher.stage(
                    f"{stage.capitalize()} epoch {epoch + 1}/{schedule.epochs}", schedule.steps
                )
            self.watcher.advance()

        def after_epoch(history: History) -> None:
            line = f"{stage} epoch {len(history.losses)}/{schedule.epochs}: loss {history.losses[-1]:.4f}"
            if history.scores:
                measure = "macro-F1" if stage == TRAINING else "loss"
                line += f", validation {measure} {abs(history.scores[-1]):.4f}"
            self.watcher.notice(line)

        return replace(hooks, progress=after_step, after_epoch=after_epoch)

    def _counts(self, part: Part) -> np.ndarray:
        return np.bincount(part.labels, minlength=self.data.shape.classes)

    def _tensor(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.data.rows[rows])
