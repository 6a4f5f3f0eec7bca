"""The general model's training stages.

The autoencoder comes first. The encoder and head then learn from single flows, which is fifteen times
cheaper than from windows. Last the branches join in, starting from no effect, and the whole network trains.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from flowguard.features.behaviour import from_codes
from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.model.autoencoder import Decoder, reconstruction_errors
from flowguard.model.calibration import Calibration
from flowguard.model.folder import Model
from flowguard.model.network import FusionNet, NetworkConfig
from flowguard.pipeline.notices import novelty
from flowguard.simulation.rows import CLASSES
from flowguard.training.batches import Batch, gather
from flowguard.training.loop import Schedule, fit, optimise, pretrain
from flowguard.training.loss import DWLF, LossConfig
from flowguard.training.traffic.examples import Examples

# Little focusing: it stops pushing easy flows apart, and recall at rare false alarms depends on their order.
LOSS = LossConfig(tau=0.3, gamma=0.25)
RECORDED_SHARE = 0.25  # of the examples, once the recordings join in
NOISE = 0.3  # standard deviations, added to every number
DROPOUT = 0.05
WEIGHT_DECAY = 0.2
FLOW_BATCH, WINDOW_BATCH = 512, 256
FITTING_ROWS = 40_000  # for the preprocessing, and for the autoencoder's limit
FAMILIAR = 0.99  # the share of training flows under that limit
FULL_EPOCHS = 10


@dataclass(frozen=True)
class Budget:
    simulated_scenes: int = 12000
    recorded_scenes: int = 1200  # for each fold
    autoencoder_steps: int = 300
    simulated_steps: int = 5000
    recorded_steps: int = 1000
    window_steps: int = 300
    tree_rows: int = 100_000

    @classmethod
    def of(cls, epochs: int | None) -> "Budget":
        """Scenes are made as needed, so an epoch is a tenth of the full budget of scenes and of steps."""
        return cls(*(size * (epochs or FULL_EPOCHS) // FULL_EPOCHS for size in astuple(cls())))


@dataclass(frozen=True)
class Inputs:
    """The network's inputs for rows of behaviour codes, made when they are asked for."""

    codes: np.ndarray
    preprocessing: Preprocessing

    def __getitem__(self, indexes: np.ndarray, /) -> np.ndarray:
        return self.preprocessing.transform(from_codes(self.codes[indexes]))


class SingleFlow(nn.Module):
    """A network's encoder and head, without its branches."""

    def __init__(self, network: FusionNet) -> None:
        super().__init__()
        self.encoder, self.head = network.encoder, network.head

    def forward(self, rows: Tensor, windows: Tensor) -> Tensor:
        return self.head(self.encoder(rows)[windows[:, -1]])


def from_simulation(examples: Examples, budget: Budget, seed: int, device: torch.device) -> Model:
    """The stages that need no recording, so that every fold can start from them."""
    preprocessing = Preprocessing.fit(_spread(examples))
    torch.manual_seed(seed)
    network = FusionNet(NetworkConfig(preprocessing.width, len(CLASSES), dropout=DROPOUT))
    flows = batches(examples, preprocessing, FLOW_BATCH, 1, NOISE, seed)
    pretrain(network, lambda step: flows(step).rows, schedule(budget.autoencoder_steps, 3e-3, seed), device)
    fit(SingleFlow(network), loss_for(examples), flows, schedule(budget.simulated_steps, 3e-3, seed), device)
    return Model("general", network, preprocessing, CLASSES, "behaviour", "client", Calibration())


def with_recordings(
    model: Model, examples: Examples, budget: Budget, seed: int, device: torch.device
) -> Model:
    """Trains the model's network in place."""
    network, preprocessing = model.network, model.preprocessing
    flows = batches(examples, preprocessing, FLOW_BATCH, 1, NOISE, seed + 1)
    fit(SingleFlow(network), loss_for(examples), flows, schedule(budget.recorded_steps, 1e-3, seed), device)
    silence_branches(network)
    windows = batches(examples, preprocessing, WINDOW_BATCH, network.config.window, NOISE, seed + 2)
    fit(
        network,
        loss_for(examples),
        windows,
        replace(schedule(budget.window_steps, 4e-4, seed), averaging=0.99),
        device,
    )
    return model


def with_decoder(model: Model, examples: Examples, steps: int, seed: int) -> Model:
    """Add a decoder for the trained encoder, so that a scan can tell when its input is unfamiliar."""
    torch.manual_seed(seed)
    encoder, decoder = model.network.encoder.cpu(), Decoder(replace(model.network.config, dropout=0))
    flows = batches(examples, model.preprocessing, FLOW_BATCH, 1, 0, seed)

    def loss_at(step: int) -> Tensor:
        rows = flows(step).rows
        with torch.no_grad():
            latent = encoder(rows)
        return reconstruction_errors(rows, decoder(latent)).mean()

    optimise(decoder, loss_at, schedule(steps, 3e-3, seed))
    model = replace(model, decoder=decoder)
    return replace(model, novelty_limit=float(np.quantile(novelty(model, _spread(examples)), FAMILIAR)))


def schedule(steps: int, learning_rate: float, seed: int) -> Schedule:
    return Schedule(steps, learning_rate=learning_rate, cosine=True, weight_decay=WEIGHT_DECAY, seed=seed)


def _spread(examples: Examples) -> Features:
    return from_codes(examples.codes[examples.windows[:: 1 + len(examples.windows) // FITTING_ROWS, -1]])


def silence_branches(network: FusionNet) -> None:
    """Make the whole network compute what SingleFlow does, as the place to train on from."""
    for layer in (f"transformer.layers.{network.config.layers - 1}.output_norm", "cnn.second"):
        for weights in network.get_submodule(layer).parameters():
            weights.data *= 0.02


def batches(
    examples: Examples, preprocessing: Preprocessing, size: int, length: int, noise: float, seed: int
) -> Callable[[int], Batch]:
    """Step to batch, of windows cut to their last `length` flows. Noise hides a lab's exact values."""
    inputs = Inputs(examples.codes, preprocessing)
    cumulative = np.cumsum(examples.weights, dtype=np.float64)
    numbers = len(preprocessing.numbers)
    jitter = noise * torch.randn(1 << 14, numbers, generator=torch.Generator().manual_seed(seed))

    def batch_at(step: int) -> Batch:
        rng = np.random.default_rng([seed, step])
        chosen = np.searchsorted(cumulative, np.sort(rng.random(size)) * cumulative[-1])
        batch = gather(inputs, examples.windows[chosen, -length:], examples.labels[chosen])
        offset = rng.integers(len(jitter) - len(batch.rows))
        batch.rows[:, :numbers] += jitter[offset : offset + len(batch.rows)]
        return batch

    return batch_at


def loss_for(examples: Examples) -> DWLF:
    return DWLF(np.bincount(examples.labels, examples.weights, len(CLASSES)), LOSS)
