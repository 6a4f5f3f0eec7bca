"""The CNN branch of section 3.3."""

import torch
from torch import Tensor, nn

from flowguard.model.config import NetworkConfig

KERNEL = 3


class Convolution(nn.Conv1d):
    """Eq. 5 with same padding, on [b, T, channels].

    One matrix product over the shifted copies is faster than a general convolution on so short a sequence.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, KERNEL, padding="same")

    def forward(self, sequence: Tensor) -> Tensor:
        steps = sequence.shape[1]
        if steps == 1:  # the outer taps would meet only padding
            return nn.functional.linear(sequence, self.weight[:, :, 1].contiguous(), self.bias).relu()
        padded = nn.functional.pad(sequence, (0, 0, 1, 1))
        taps = torch.cat([padded[:, tap : tap + steps] for tap in range(KERNEL)], dim=-1)
        return nn.functional.linear(taps, self.weight.transpose(1, 2).flatten(1), self.bias).relu_()


class CnnBranch(nn.Module):
    """[b, T, latent] to [b, latent]."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.first = Convolution(config.latent, config.filters)
        self.second = Convolution(config.filters, config.latent)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.second(max_pool(self.first(sequence))).mean(dim=1)  # Eq. 9 to 11


def max_pool(sequence: Tensor) -> Tensor:
    """Eq. 7. In a window of odd length the judged flow, which is last, has no partner and is kept."""
    if sequence.shape[1] == 1:
        return sequence
    if sequence.shape[1] % 2:
        sequence = torch.cat([sequence, sequence[:, -1:]], dim=1)
    return sequence.unflatten(1, (-1, 2)).amax(dim=2)
