"""The attention fusion and the classifier of section 3.5."""

import torch
from torch import Tensor, nn

from flowguard.model.config import NetworkConfig
from flowguard.model.dropout import Dropout


class Fusion(nn.Module):
    """Eq. 20 to 22: one learned weight per window mixes the two branches."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * config.latent, config.gate)
        self.gate = nn.Linear(config.gate, 1)

    def forward(self, transformer: Tensor, cnn: Tensor) -> Tensor:
        alpha = self.gate(self.hidden(torch.cat([transformer, cnn], dim=-1)).relu()).sigmoid()
        return alpha * transformer + (1 - alpha) * cnn


class Head(nn.Module):
    """Eq. 23 and 24."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.projection = nn.Linear(config.latent, config.projection)
        self.dropout = Dropout(config.dropout)
        self.output = nn.Linear(config.projection, config.classes)

    def forward(self, fused: Tensor) -> Tensor:
        return self.output(self.dropout(self.projection(fused).relu()))
