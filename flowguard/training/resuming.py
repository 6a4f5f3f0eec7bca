"""What a run saves as it goes, so that a stopped one can go on: checkpoints, and finished results."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from flowguard.errors import ModelError, UsageError
from flowguard.features.behaviour import from_codes
from flowguard.model.folder import CONFIG, Model, load_model, save_model
from flowguard.runtime.files import atomic_output
from flowguard.training.examples import Examples


@dataclass(frozen=True)
class Checkpoint:
    """A stage's whole state after an epoch."""

    path: Path
    fingerprint: str  # of the data and the settings: only the same run may be resumed

    def save(self, modules: nn.Module, optimizer: torch.optim.Optimizer, history: dict[str, Any]) -> None:
        tensors = {f"module/{name}": value for name, value in modules.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        with atomic_output(self.path) as file:
            file.write(save(tensors, {"fingerprint": self.fingerprint, "history": json.dumps(history)}))

    def restore(self, modules: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        """Load the state in place and return the history, which is empty if nothing was saved."""
        if not self.path.exists():
            return {}
        groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata() or {}
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    group, _, name = key.partition("/")
                    groups[group][name] = file.get_tensor(key).clone()
        except (SafetensorError, OSError) as error:
            raise ModelError(f"{self.path} is damaged; train without --resume to start again") from error
        if metadata.get("fingerprint") != self.fingerprint:
            raise UsageError(
                f"{self.path} is from a run with other data or settings; "
                "repeat those, or train without --resume to start again"
            )
        modules.load_state_dict(groups.pop("module"))
        state = {int(index): values for index, values in groups.items()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return dict(json.loads(metadata["history"]))


def fingerprint(*parts: Any) -> str:
    """Of the code, data and settings that a result depends on."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()[:16]


def cached_model(folder: Path, fit: Callable[[], Model]) -> Model:
    if not (folder / CONFIG).exists():
        save_model(fit(), folder)
    return load_model(folder)


def cached_array(path: Path, make: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        _save_arrays(path, {"values": make()})
    return safetensors.numpy.load_file(path)["values"]


def save_examples(path: Path, examples: Examples) -> None:
    """Only for behaviour features."""
    _save_arrays(path, vars(examples) | {"features": examples.features.values})


def load_examples(path: Path) -> Examples:
    arrays = safetensors.numpy.load_file(path)
    return Examples(from_codes(arrays.pop("features")), **arrays)


def _save_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with atomic_output(path) as file:
        file.write(safetensors.numpy.save({name: np.ascontiguousarray(arrays[name]) for name in arrays}))
