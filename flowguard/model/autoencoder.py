"""The autoencoder of section 3.2. It sees one flow at a time, which is what TimeDistributed means."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from flowguard.model.config import NetworkConfig
from flowguard.model.dropout import Dropout


class DenseBlock(nn.Module):
    """Eq. 1 with f = ReLU, followed by batch normalisation and dropout."""

    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.norm = nn.BatchNorm1d(outputs)
        self.dropout = Dropout(dropout)

    def forward(self, rows: Tensor) -> Tensor:
        return self.dropout(self.norm(self.linear(rows).relu_()))


class Encoder(nn.Module):
    """[m, width] to [m, latent]."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.blocks = _blocks((config.width, *config.encoder), config.dropout)

    def forward(self, rows: Tensor) -> Tensor:
        return self.blocks(rows)


class Decoder(nn.Module):
    """Eq. 2: the encoder's mirror image, ending in a linear layer. [m, latent] to [m, width]."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.blocks = _blocks(config.encoder[::-1], config.dropout)
        self.output = nn.Linear(config.encoder[0], config.width)

    def forward(self, latent: Tensor) -> Tensor:
        return self.output(self.blocks(latent))


def reconstruction_errors(rows: Tensor, rebuilt: Tensor) -> Tensor:
    """Each row's squared distance from its reconstruction. Their mean is Eq. 3."""
    return (rebuilt.float() - rows).square().sum(dim=-1)


def _blocks(sizes: Sequence[int], dropout: float) -> nn.Sequential:
    return nn.Sequential(*(DenseBlock(inputs, outputs, dropout) for inputs, outputs in pairwise(sizes)))
