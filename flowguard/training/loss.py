"""The Dynamic Weighted Logit-adjusted Focal loss (DWLF) of section 3.6."""

import numpy as np
import torch
from torch import Tensor, nn

from flowguard.training.recipe import LossConfig

FREQUENCY_FLOOR = 1e-6  # keeps the logarithm and the inverse of an absent class finite


class DWLF(nn.Module):
    """Eq. 31. `prior` is each class's count or share in the batches that training will draw.

    Eq. 29 multiplies the two weights, but section 4.1 mixes them half and half, as here. Eq. 30 tracks a
    class's frequency, so its weight is a tempered inverse of that.
    """

    prior: Tensor
    frequency: Tensor

    def __init__(self, prior: np.ndarray | Tensor, config: LossConfig) -> None:
        super().__init__()
        self.config = config
        counts = torch.as_tensor(prior, dtype=torch.float32)
        self.register_buffer("prior", (counts / counts.sum()).clamp(min=FREQUENCY_FLOOR))
        self.register_buffer("frequency", self.prior.clone())

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = nn.functional.one_hot(labels, len(self.prior)).float()  # [b, C]
        if self.training:
            self.frequency.lerp_(targets.mean(dim=0), 1 - self.config.decay)  # Eq. 30

        log_p = (logits.float() + self.config.tau * self.prior.log()).log_softmax(dim=1)  # Eq. 26 and 27
        # Eq. 28. At exactly 0, a power below 1 has no gradient.
        focus = (1 - log_p.exp()).clamp(min=1e-12) ** self.config.gamma
        return -(self.class_weights() * targets * focus * log_p).sum(dim=1).mean()

    def class_weights(self) -> Tensor:
        """Eq. 29."""
        return self._inverse(self.prior).lerp(self._inverse(self.frequency), self.config.beta)

    def _inverse(self, frequency: Tensor) -> Tensor:
        """Normalised so that, at these frequencies, the average flow weighs 1."""
        frequency = frequency.clamp(min=FREQUENCY_FLOOR)
        weights = frequency**-self.config.power
        return weights * frequency.sum() / (weights @ frequency)
