"""Which device the network runs on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from flowguard.errors import ModelError, UsageError

# So many surely repay the time that CUDA needs to start: see docs/gpu.md.
FLOWS_WORTH_CUDA = 300_000
SCREENED_SHARE = 0.1  # of ordinary flows, about so many get past a screen


@dataclass
class DeviceUse:
    """Where the network really ran, and why if that is not where it was meant to."""

    devices: set[str] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)

    def add(self, other: "DeviceUse") -> None:
        self.devices |= other.devices
        self.notices += [notice for notice in other.notices if notice not in self.notices]

    @property
    def name(self) -> str:
        """`cpu+cuda` if both judged some flows. The screen alone runs on the CPU."""
        return "+".join(sorted(self.devices)) or "cpu"


def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulating it is slower than float32.

    oneDNN's own setting ONEDNN_MAX_CPU_ISA=AVX2 switches it off.
    """
    has_instructions = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()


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


def device_for_scan(name: str, flows: int, screened: bool) -> str:
    """`auto` becomes `cpu` for a small scan. Even asking whether there is a GPU would start its driver."""
    is_small = flows * (SCREENED_SHARE if screened else 1) < FLOWS_WORTH_CUDA
    return "cpu" if name == "auto" and is_small else name
