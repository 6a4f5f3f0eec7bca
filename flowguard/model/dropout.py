"""Dropout that is cheap on a CPU, where drawing a fresh mask costs more than the layer it follows."""

from functools import lru_cache

import torch
from torch import Tensor, nn

OFFSETS = 1 << 18  # distinct masks of each size


class Dropout(nn.Module):
    """On a CPU, a mask is a stretch of one long random mask, from a random offset."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        if values.device.type != "cpu":
            return nn.functional.dropout(values, self.rate)
        size = values.numel()
        mask = _long_mask(self.rate, values.dtype, (1 << size.bit_length()) + OFFSETS)
        offset = int(torch.randint(OFFSETS, ()))
        return values * mask[offset : offset + size].view(values.shape)


@lru_cache(maxsize=16)
def _long_mask(rate: float, dtype: torch.dtype, size: int) -> Tensor:
    # A generator of its own, so that filling the cache does not disturb a seeded run.
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(dtype)
