"""The training loop.

The caller supplies a function from the step number to its loss. If its batch depends on nothing
else, a run that is killed and resumed on a CPU ends with the same weights as an unbroken one.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from flowguard.errors import ModelError
from flowguard.training.batches import NetworkInputs, window_tensors
from flowguard.training.recipe import TrainingConfig
from flowguard.training.resuming import Checkpoint

CPU = torch.device("cpu")
WARM_UP = 0.05  # of a cosine schedule's steps
PREDICTION_BLOCK = 512  # windows; a CPU's cache holds their activations

Validate = Callable[[nn.Module], float]  # higher is better


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # each epoch's mean
    scores: list[float] = field(default_factory=list)  # each epoch's validation score, if any

    @property
    def epochs_since_best(self) -> int:
        return len(self.scores) - 1 - int(np.argmax(self.scores)) if self.scores else 0


def optimise(
    module: nn.Module,
    loss_at: Callable[[int], Tensor],
    training: TrainingConfig,
    steps: int,
    device: torch.device = CPU,
    validate: Validate | None = None,
    checkpoint: Checkpoint | None = None,
    state: nn.Module | None = None,
    after_epoch: Callable[[History], None] = lambda _: None,
) -> History:
    """Minimise any loss with Adam, in epochs of `steps`. Leaves the best epoch's weights in `module`.

    The checkpoint is written after each epoch, and resumed from if it exists. `state` is whatever else
    changes as the run goes, and so belongs in it.
    """
    averaged = _moving_average(module, training.averaging) if training.averaging else None
    best = copy.deepcopy(module)
    everything = nn.ModuleList(part for part in (module, best, averaged, state) if part is not None)
    everything.to(device)
    optimizer = _adam(module, training.weight_decay)
    history = History(**(checkpoint.restore(everything, optimizer) if checkpoint else {}))
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=is_mixed(training.precision, device))

    for epoch in range(len(history.losses), training.epochs):
        if 0 < training.patience <= history.epochs_since_best:
            break
        torch.manual_seed(int(np.random.default_rng([training.seed, epoch]).integers(1 << 62)))
        module.train()
        total = torch.zeros((), device=device)
        for step in range(epoch * steps, (epoch + 1) * steps):
            for group in optimizer.param_groups:
                group["lr"] = _learning_rate(training, (step + 1) / (steps * training.epochs + 1))
            with autocast:
                loss = loss_at(step)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach()
            if averaged:
                averaged.update_parameters(module)

        if not total.isfinite():
            raise ModelError(f"training diverged in epoch {epoch + 1}; lower the learning rate")
        history.losses.append(float(total) / steps)
        candidate = (averaged.module if averaged else module).eval()
        if validate:
            history.scores.append(validate(candidate))
        if history.epochs_since_best == 0:
            best.load_state_dict(candidate.state_dict())
        if checkpoint:
            checkpoint.save(everything, optimizer, asdict(history))
        after_epoch(history)

    module.load_state_dict(best.state_dict())
    module.eval()
    return history


@torch.no_grad()
def predict(network: nn.Module, inputs: NetworkInputs, windows: np.ndarray, precision: str) -> np.ndarray:
    """Logits [n, classes] for `windows` [n, T], from any network in evaluation mode."""
    device = next(network.parameters()).device
    block = PREDICTION_BLOCK * (1 if device.type == "cpu" else 16)
    with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed(precision, device)):
        logits = [
            network(*window_tensors(inputs, windows[start : start + block], device)).float().cpu()
            for start in range(0, len(windows), block)
        ]
    return torch.cat(logits).numpy()


def is_mixed(precision: str, device: torch.device) -> bool:
    """`auto` takes bfloat16 only where the hardware has it; emulated, it is slower than float32."""
    if precision != "auto":
        return precision == "mixed"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _learning_rate(training: TrainingConfig, done: float) -> float:
    scale = min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2) if training.cosine else 1
    return training.learning_rate * scale


def _adam(module: nn.Module, weight_decay: float) -> torch.optim.Optimizer:
    matrices = [weights for weights in module.parameters() if weights.dim() > 1]
    vectors = [weights for weights in module.parameters() if weights.dim() <= 1]
    groups: list[dict[str, Any]] = [{"params": matrices, "weight_decay": weight_decay}, {"params": vectors}]
    return torch.optim.AdamW(groups, weight_decay=0, fused=True)


def _moving_average(module: nn.Module, decay: float) -> AveragedModel:
    def update(means: Any, current: Any, steps: Any) -> None:
        # A shorter memory at first, so that the untrained weights are soon forgotten.
        get_ema_multi_avg_fn(min(decay, int(steps) / (int(steps) + 9)))(means, current, steps)

    return AveragedModel(module, multi_avg_fn=update, use_buffers=True)
