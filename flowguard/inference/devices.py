"""Which device the network runs on."""

from collections.abc import Callable

import torch

from flowguard.errors import ModelError, UsageError


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA if there is one, else the CPU."""
    available: dict[str, Callable[[], bool]] = {
        "cpu": lambda: True,
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name not in available:
        raise UsageError(f"unknown device {name!r}: use auto, cpu, cuda or mps")
    if not available[name]():
        raise ModelError(f"PyTorch {torch.__version__} finds no {name.upper()} device here; use --device cpu")
    return torch.device(name)
