"""The stages that each recipe goes through.

On a split: pre-training, training with early stopping, then the final epochs.
On scenes: the autoencoder comes first. The encoder and head then learn from single flows, which is fifteen
times cheaper than from windows. Last the branches join in, starting from no effect, and everything trains.
Several networks are trained in this way, and one of them then learns what they say together.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.model.autoencoder import Decoder, reconstruction_errors
from flowguard.model.calibration import Calibration
from flowguard.model.dropout import Dropout
from flowguard.model.folder import Model
from flowguard.model.network import FusionNet
from flowguard.model.verdicts import attack_odds
from flowguard.pipeline.notices import novelty
from flowguard.training.batches import Batch, LazyInputs
from flowguard.training.calibration import best_strength, fit_prior
from flowguard.training.examples import Examples
from flowguard.training.loop import predict
from flowguard.training.recipe import Recipe
from flowguard.training.trainer import Stage, Trainer

PRETRAINING, TRAINING, FINAL = "pre-training", "training", "final"
SOFTENING = 3  # divides the logits when distilling, so that the order of sure verdicts is learnt too
VALIDATION_ROWS, RECONSTRUCTION_ROWS = 200_000, 4096
FITTING_ROWS = 40_000  # of scenes: for the preprocessing, and for the limit of the reconstruction error
FAMILIAR = 0.99  # the share of training flows under that limit


def pretrain_on_split(trainer: Trainer, network: FusionNet, train: Examples, validation: Examples) -> None:
    rows = trainer.inputs_of(validation)[validation.thinned(RECONSTRUCTION_ROWS).rows]
    held_out = torch.as_tensor(rows, device=trainer.device)

    @torch.no_grad()
    def validate(autoencoder: nn.Module) -> float:
        return -float(reconstruction_errors(held_out, autoencoder(held_out)).mean())

    if epochs := trainer.recipe.training.pretraining_epochs:
        training = replace(trainer.recipe.training, epochs=epochs, run_length=1)
        trainer.pretrain(Stage(PRETRAINING, train, training, validate=validate, measure="loss"), network)


def fit_on_split(trainer: Trainer, network: nn.Module, train: Examples, validation: Examples) -> Calibration:
    recipe, sample = trainer.recipe, validation.thinned(VALIDATION_ROWS)
    counts = final_counts = np.bincount(train.labels, minlength=recipe.network.classes)

    def validate(candidate: nn.Module) -> float:
        return best_strength(trainer.predict(candidate, sample), sample.labels, counts, recipe.calibration)[1]

    trainer.classify(Stage(TRAINING, train, recipe.training, validate=validate, measure="macro-F1"), network)
    logits = trainer.predict(network, sample)
    if epochs := recipe.training.final_epochs:
        both = Examples.concat([train, validation])  # a rare class may occur only in the validation rows
        trainer.classify(Stage(FINAL, both, replace(recipe.training, epochs=epochs)), network)
        final_counts = np.bincount(both.labels, minlength=len(counts))
    return fit_prior(logits, sample.labels, counts, final_counts, recipe.calibration)


class SingleFlow(nn.Module):
    """A network's encoder and head, without its branches."""

    def __init__(self, network: FusionNet) -> None:
        super().__init__()
        self.encoder, self.head = network.encoder, network.head

    def forward(self, rows: Tensor, windows: Tensor) -> Tensor:
        return self.head(self.encoder(rows)[windows[:, -1]])


def fit_preprocessing(examples: Examples) -> Preprocessing:
    return Preprocessing.fit(_fitting_sample(examples))


def fit_on_simulation(
    recipe: Recipe,
    preprocessing: Preprocessing,
    examples: Examples,
    classes: tuple[str, ...],
    device: torch.device,
) -> Model:
    """The stages that need no recording, so that every fold can start from them."""
    rate = recipe.general.simulated_rate
    shape = replace(recipe.network, width=preprocessing.width, classes=len(classes))
    trainer = Trainer(replace(recipe, network=shape), preprocessing, device)
    network = trainer.new_network()
    trainer.pretrain(_on_flows(recipe, examples, recipe.spent.autoencoder_steps, rate), network)
    trainer.classify(_on_flows(recipe, examples, recipe.spent.simulated_steps, rate), SingleFlow(network))
    return Model("general", network, preprocessing, classes, "behaviour", "client", Calibration())


def fit_on_recordings(
    recipe: Recipe, model: Model, examples: Examples, device: torch.device, branches: bool = True
) -> Model:
    """Trains the model's network in place: its encoder and head, and then with `branches` all of it."""
    network = model.network
    trainer = Trainer(replace(recipe, network=network.config), model.preprocessing, device)
    flows = _on_flows(recipe, examples, recipe.spent.recorded_steps, recipe.general.recorded_rate)
    trainer.classify(replace(flows, seed_offset=1), SingleFlow(network))
    if branches:
        _silence_branches(network)
    windows = stage_of_steps("windows", recipe, examples, recipe.spent.window_steps)
    trainer.classify(replace(windows, seed_offset=2), network if branches else SingleFlow(network))
    return model


def distil(recipe: Recipe, teachers: Sequence[Model], examples: Examples, device: torch.device) -> Model:
    """A copy of the first, trained to give their mean logits. They must share their preprocessing.

    On traffic unlike the scenes each network errs in its own way, and their mean errs less than any.
    """
    if len(teachers) == 1:
        return teachers[0]
    student = replace(teachers[0], network=copy.deepcopy(teachers[0].network))
    networks = [teacher.network.to(device).eval() for teacher in teachers]
    dropout = Dropout(recipe.training.input_dropout)

    def softened(logits: Tensor) -> Tensor:
        return (logits.float() / SOFTENING).log_softmax(dim=1)

    def loss_of(batch: Batch) -> Tensor:
        rows = dropout(batch.rows)
        with torch.no_grad():
            taught = torch.stack([network(rows, batch.windows).float() for network in networks]).mean(dim=0)
        own = softened(student.network(rows, batch.windows))
        return SOFTENING**2 * nn.functional.kl_div(
            own, softened(taught), reduction="batchmean", log_target=True
        )

    steps, rate = recipe.spent.distilling_steps, recipe.general.distilling_rate
    stage = replace(stage_of_steps("distilling", recipe, examples, steps, learning_rate=rate), seed_offset=3)
    Trainer(replace(recipe, network=student.network.config), student.preprocessing, device).run(
        stage, student.network, loss_of
    )
    return student


def single_flow_odds(model: Model, examples: Examples, calibration: Calibration) -> np.ndarray:
    """The log-odds of attack, from a network's encoder and head alone."""
    inputs = LazyInputs(examples.features, model.preprocessing)
    logits = predict(SingleFlow(model.network).eval(), inputs, examples.windows[:, -1:], "auto")
    return attack_odds(logits, model.classes, calibration)


def with_decoder(recipe: Recipe, model: Model, examples: Examples, steps: int) -> Model:
    """Add a decoder for the trained encoder, so that a scan can tell when its input is unfamiliar."""
    torch.manual_seed(recipe.training.seed)
    encoder, decoder = model.network.encoder.cpu(), Decoder(replace(model.network.config, dropout=0))

    def loss_of(batch: Batch) -> Tensor:
        with torch.no_grad():
            latent = encoder(batch.rows)
        return reconstruction_errors(batch.rows, decoder(latent)).mean()

    stage = _on_flows(recipe, examples, steps, recipe.general.simulated_rate, input_noise=0)
    Trainer(recipe, model.preprocessing).run(stage, decoder, loss_of)
    model = replace(model, decoder=decoder)
    limit = np.quantile(novelty(model, _fitting_sample(examples)), FAMILIAR)
    return replace(model, novelty_limit=float(limit))


def stage_of_steps(name: str, recipe: Recipe, examples: Examples, steps: int, **changes: Any) -> Stage:
    """One epoch of that many steps, with `changes` to the recipe's [training] settings."""
    return Stage(
        name, examples, replace(recipe.training, epochs=1, min_steps=steps, max_steps=steps, **changes)
    )


def _on_flows(recipe: Recipe, examples: Examples, steps: int, rate: float, **changes: Any) -> Stage:
    changes |= {"learning_rate": rate, "batch_size": recipe.general.flow_batch_size, "averaging": 0}
    return replace(stage_of_steps("single flows", recipe, examples, steps, **changes), single_flows=True)


def _fitting_sample(examples: Examples) -> Features:
    return examples.features.take(examples.rows[:: 1 + len(examples) // FITTING_ROWS])


def _silence_branches(network: FusionNet) -> None:
    """Shrink each branch's last layer, so that the whole network starts by computing what SingleFlow does."""
    last_layers = (f"transformer.layers.{network.config.layers - 1}.output_norm.", "cnn.second.")
    for name, weights in network.named_parameters():
        if name.startswith(last_layers):
            weights.data *= 0.02
