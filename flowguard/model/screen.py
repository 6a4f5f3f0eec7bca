"""The screen: a tiny network that has learnt a model's own logits, from the judged flow alone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from flowguard.model.config import MAX_UNITS, NetworkConfig


@dataclass(frozen=True)
class ScreenConfig:
    hidden: tuple[int, int] = (63, 64)  # with the strangeness, the first layer is 64 sums
    caution: float = 0.0  # log-odds of attack that are added to every flow's doubt
    strangeness_limit: float = 0.0  # past it, a flow is unlike those it learnt from, and its doubt grows

    def __post_init__(self) -> None:
        if not all(1 <= size <= MAX_UNITS for size in self.hidden):
            raise ValueError(f"a layer's size must be from 1 to {MAX_UNITS}")
        if not (0 <= self.caution < math.inf and 0 <= self.strangeness_limit < math.inf):
            raise ValueError("its screen's caution and strangeness limit must be finite, and not negative")


class Screen(nn.Module):
    """Gives a flow's estimated logits, and its doubt: how far above their log-odds the network's may lie."""

    centre: Tensor  # of each input, among plainly benign flows
    spread: Tensor
    usual: Tensor  # its commonest value there

    def __init__(self, config: ScreenConfig, network: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        first, second = config.hidden
        self.first = nn.Linear(network.width, first)
        self.second = nn.Linear(first, second)
        self.output = nn.Linear(second, network.classes + 1)
        self.register_buffer("centre", torch.zeros(network.width))
        self.register_buffer("spread", torch.ones(network.width))
        self.register_buffer("usual", torch.zeros(network.width))

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """[m, width] to logits [m, classes] and doubts [m]."""
        return self.after_first(self.first(rows))

    def after_first(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.output(self.second(sums.relu()).relu_())
        return outputs[:, :-1], outputs[:, -1].abs()

    def strangeness(self, rows: Tensor) -> Tensor:
        """[m, width]: each input's share of a flow's distance from plainly benign ones."""
        return ((rows - self.centre) / self.spread).square()
