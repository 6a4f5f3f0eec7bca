"""A run's whole state after an epoch, in one safetensors file, so that a killed run can go on."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from flowguard.errors import ModelError, UsageError
from flowguard.runtime.files import atomic_output


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: str  # of the data and the settings: only the same run may be resumed

    def save(self, modules: nn.Module, optimizer: torch.optim.Optimizer, notes: dict[str, Any]) -> None:
        tensors = {f"module/{name}": value for name, value in modules.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        with atomic_output(self.path) as file:
            file.write(save(tensors, {"fingerprint": self.fingerprint, "notes": json.dumps(notes)}))

    def restore(self, modules: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        """Load the state in place and return the notes, which are empty if nothing was saved."""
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
        return dict(json.loads(metadata["notes"]))
