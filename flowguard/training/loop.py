"""The training loop, for the autoencoder and for the classifier.

The caller supplies a function from the step number to its batch. If that function depends on nothing
else, a run that is killed and resumed on a CPU ends with the same weights as an unbroken one.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from flowguard.errors import ModelError
from flowguard.model.autoencoder import Decoder, reconstruction_errors
from flowguard.model.network import FusionNet
from flowguard.training.batches import Batch, Rows, distinct_rows
from flowguard.training.checkpoint import Checkpoint
from flowguard.training.loss import DWLF

CPU = torch.device("cpu")
WARM_UP = 0.05  # of a cosine schedule's steps
PREDICTION_BLOCK = 512  # windows; a CPU's cache holds their activations


@dataclass(frozen=True)
class Schedule:
    steps: int  # in one epoch
    epochs: int = 1
    learning_rate: float = 1e-3
    cosine: bool = False  # warm up, then anneal to 0; otherwise constant
    weight_decay: float = 0.0  # decoupled, on matrices only
    averaging: float = 0.0  # decay per step of a moving average of the weights, which is what is kept
    patience: int = 0  # stop after this many epochs without a better validation score; 0 never stops
    precision: Literal["auto", "mixed", "float32"] = "auto"
    seed: int = 0

    def rate(self, step: int) -> float:
        if not self.cosine:
            return self.learning_rate
        done = (step + 1) / (self.steps * self.epochs + 1)
        return self.learning_rate * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # each epoch's mean
    scores: list[float] = field(default_factory=list)  # each epoch's validation score, if any

    @property
    def epochs_since_best(self) -> int:
        return len(self.scores) - 1 - int(np.argmax(self.scores)) if self.scores else 0


@dataclass(frozen=True)
class Hooks:
    validate: Callable[[nn.Module], float] | None = None  # higher is better; the best epoch is kept
    progress: Callable[[int, History], None] | None = None  # after each step, with the steps done
    checkpoint: Checkpoint | None = None  # written after each epoch, and resumed from if it exists
    after_epoch: Callable[[History], None] | None = None


NO_HOOKS = Hooks()


def pretrain(
    network: FusionNet,
    rows_at: Callable[[int], Tensor],
    schedule: Schedule,
    device: torch.device = CPU,
    hooks: Hooks = NO_HOOKS,
) -> tuple[Decoder, History]:
    """Fit the network's encoder, and a new decoder, to Eq. 3."""
    torch.manual_seed(schedule.seed)
    decoder = Decoder(network.config)
    autoencoder = nn.Sequential(network.encoder, decoder)

    def loss_at(step: int) -> Tensor:
        rows = rows_at(step).to(device)
        return reconstruction_errors(rows, autoencoder(rows)).mean()

    return decoder, optimise(autoencoder, loss_at, schedule, device, hooks)


def fit(
    network: nn.Module,
    loss: DWLF,
    batch_at: Callable[[int], Batch],
    schedule: Schedule,
    device: torch.device = CPU,
    hooks: Hooks = NO_HOOKS,
) -> History:
    """Fit a classifier with FusionNet's signature."""

    def loss_at(step: int) -> Tensor:
        batch = batch_at(step).to(device)
        logits = network(batch.rows, batch.windows)
        with torch.autocast(device.type, enabled=False):
            return loss(logits, batch.labels, batch.weights)

    return optimise(network, loss_at, schedule, device, hooks, state=loss)


def optimise(
    module: nn.Module,
    loss_at: Callable[[int], Tensor],
    schedule: Schedule,
    device: torch.device = CPU,
    hooks: Hooks = NO_HOOKS,
    state: nn.Module | None = None,
) -> History:
    """Minimise any loss with Adam. Leaves the kept weights in `module`, on `device`, in evaluation mode.

    `state` is whatever else changes as the run goes, and so belongs in a checkpoint.
    """
    averaged = copy.deepcopy(module) if schedule.averaging else None
    best = copy.deepcopy(module)
    everything = nn.ModuleList(part for part in (module, best, averaged, state) if part is not None).to(
        device
    )
    optimizer = _adam(module, schedule)
    history = History(**(hooks.checkpoint.restore(everything, optimizer) if hooks.checkpoint else {}))
    average = _averager(averaged, module, schedule.averaging) if averaged is not None else None
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=is_mixed(schedule.precision, device))

    for epoch in range(len(history.losses), schedule.epochs):
        if 0 < schedule.patience <= history.epochs_since_best:
            break
        torch.manual_seed(int(np.random.default_rng([schedule.seed, epoch]).integers(1 << 62)))
        module.train()
        total = torch.zeros((), device=device)
        for step in range(epoch * schedule.steps, (epoch + 1) * schedule.steps):
            for group in optimizer.param_groups:
                group["lr"] = schedule.rate(step)
            with autocast:
                loss = loss_at(step)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach()
            if average:
                average(step)
            if hooks.progress:
                hooks.progress(step + 1, history)

        if not total.isfinite():
            raise ModelError(f"training diverged in epoch {epoch + 1}; lower the learning rate")
        history.losses.append(float(total) / schedule.steps)
        candidate = (module if averaged is None else averaged).eval()
        if hooks.validate:
            history.scores.append(hooks.validate(candidate))
        if history.epochs_since_best == 0:
            best.load_state_dict(candidate.state_dict())
        if hooks.checkpoint:
            hooks.checkpoint.save(everything, optimizer, asdict(history))
        if hooks.after_epoch:
            hooks.after_epoch(history)

    module.load_state_dict(best.state_dict())
    module.eval()
    return history


@torch.no_grad()
def predict(network: nn.Module, rows: Rows, windows: np.ndarray, precision: str = "float32") -> np.ndarray:
    """Logits [n, classes] for `windows` [n, T], from a network in evaluation mode."""
    device = next(network.parameters()).device
    block = PREDICTION_BLOCK * (1 if device.type == "cpu" else 16)
    logits = []
    with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed(precision, device)):
        for start in range(0, len(windows), block):
            used, local = distinct_rows(windows[start : start + block])
            inputs = torch.as_tensor(rows[used], dtype=torch.float32, device=device)
            logits.append(network(inputs, torch.as_tensor(local, device=device)).float().cpu())
    return torch.cat(logits).numpy()


def is_mixed(precision: str, device: torch.device) -> bool:
    """`auto` takes bfloat16 only where the hardware has it; emulated, it is slower than float32."""
    if precision != "auto":
        return precision == "mixed"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _adam(module: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    matrices = [weights for weights in module.parameters() if weights.dim() > 1]
    vectors = [weights for weights in module.parameters() if weights.dim() <= 1]
    groups: list[dict[str, Any]] = [
        {"params": matrices, "weight_decay": schedule.weight_decay},
        {"params": vectors},
    ]
    return torch.optim.AdamW(groups, weight_decay=0, fused=True)


def _averager(averaged: nn.Module, module: nn.Module, decay: float) -> Callable[[int], None]:
    """Batch normalisation's running statistics are averaged with the weights."""
    mean, current = (
        [values for values in part.state_dict().values() if values.is_floating_point()]
        for part in (averaged, module)
    )

    def update(step: int) -> None:
        # A shorter memory at first, so that the untrained weights are soon forgotten.
        torch._foreach_lerp_(mean, current, 1 - min(decay, step / (step + 9)))

    return update
