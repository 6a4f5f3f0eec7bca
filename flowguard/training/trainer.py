"""The trainer, which runs one stage at a time. `stages.py` says which stages a recipe has."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from flowguard.features.preprocessing import Preprocessing
from flowguard.model.autoencoder import Decoder, reconstruction_errors
from flowguard.model.dropout import Dropout
from flowguard.model.network import FusionNet
from flowguard.pipeline.watcher import Watcher
from flowguard.training.batches import Batch, ExampleSampler, LazyInputs, NetworkInputs, batches
from flowguard.training.examples import Examples
from flowguard.training.loop import CPU, History, Validate, optimise, predict
from flowguard.training.loss import DWLF
from flowguard.training.recipe import Recipe, TrainingConfig
from flowguard.training.resuming import Checkpoint


@dataclass(frozen=True)
class Stage:
    name: str
    examples: Examples
    training: TrainingConfig
    single_flows: bool = False  # windows are cut to the judged flow
    seed_offset: int = 0  # so that stages on the same examples draw different batches
    validate: Validate | None = None
    measure: str = ""  # what `validate` gives

    @property
    def steps(self) -> int:
        """In one epoch."""
        steps = max(-(-len(self.examples) // self.training.batch_size), self.training.min_steps)
        return min(steps, self.training.max_steps or steps)


@dataclass
class Trainer:
    recipe: Recipe  # with its network's width and classes filled in
    preprocessing: Preprocessing
    device: torch.device = CPU
    watcher: Watcher = field(default_factory=Watcher)
    inputs: NetworkInputs | None = None  # ready-made, if all the stages' examples share their features
    checkpoint: Callable[[str], Checkpoint | None] = lambda _: None  # by stage
    histories: dict[str, History] = field(default_factory=dict)

    def new_network(self) -> FusionNet:
        torch.manual_seed(self.recipe.training.seed)
        return FusionNet(self.recipe.network)

    def pretrain(self, stage: Stage, network: FusionNet) -> None:
        """Fit the network's encoder, and a new decoder, to Eq. 3."""
        torch.manual_seed(stage.training.seed)
        autoencoder = nn.Sequential(network.encoder, Decoder(network.config))

        def loss_of(batch: Batch) -> Tensor:
            # A balanced draw repeats a rare class's rows, and each repeat must count. Scenes seldom repeat.
            rows = batch.rows if self.recipe.on_scenes else batch.rows[batch.windows[:, -1]]
            return reconstruction_errors(rows, autoencoder(rows)).mean()

        self.run(replace(stage, single_flows=True), autoencoder, loss_of)

    def classify(self, stage: Stage, network: nn.Module) -> None:
        """Fit any classifier with FusionNet's signature."""
        loss = DWLF(self._sampler(stage).class_shares(self.recipe.network.classes), self.recipe.loss)
        dropout = Dropout(stage.training.input_dropout)

        def loss_of(batch: Batch) -> Tensor:
            logits = network(dropout(batch.rows), batch.windows)
            with torch.autocast(self.device.type, enabled=False):
                return loss(logits, batch.labels)

        self.run(stage, network, loss_of, state=loss)

    def run(
        self,
        stage: Stage,
        module: nn.Module,
        loss_of: Callable[[Batch], Tensor],
        state: nn.Module | None = None,
    ) -> None:
        """Fit `module` to any loss. `state` is what else the stage changes."""
        training, steps = stage.training, stage.steps
        batch_at = batches(
            self._sampler(stage),
            self.inputs_of(stage.examples),
            len(self.preprocessing.numbers),
            1 if stage.single_flows else self.recipe.network.window,
            training.seed + stage.seed_offset,
            self.device,
        )

        def title(epoch: int) -> str:
            return stage.name if self.recipe.on_scenes else f"{stage.name} epoch {epoch}/{training.epochs}"

        def loss_at(step: int) -> Tensor:
            if step % steps == 0:
                self.watcher.stage(title(step // steps + 1).capitalize(), steps)
            self.watcher.advance()
            return loss_of(batch_at(step))

        def report(history: History) -> None:
            score = f", validation {stage.measure} {abs(history.scores[-1]):.4f}" if history.scores else ""
            if not self.recipe.on_scenes:  # whose stages have one epoch each
                self.watcher.notice(f"{title(len(history.losses))}: loss {history.losses[-1]:.4f}{score}")

        checkpoint = self.checkpoint(stage.name)
        self.histories[stage.name] = optimise(
            module, loss_at, training, steps, self.device, stage.validate, checkpoint, state, report
        )

    def predict(self, network: nn.Module, examples: Examples) -> np.ndarray:
        return predict(network, self.inputs_of(examples), examples.windows, self.recipe.training.precision)

    def inputs_of(self, examples: Examples) -> NetworkInputs:
        return LazyInputs(examples.features, self.preprocessing) if self.inputs is None else self.inputs

    def _sampler(self, stage: Stage) -> ExampleSampler:
        return ExampleSampler(stage.examples, stage.training, weighted=self.recipe.on_scenes)
