"""The Transformer branch of section 3.4."""

import torch
from torch import Tensor, nn

from flowguard.model.config import NetworkConfig


def sinusoidal_positions(steps: int, size: int) -> Tensor:
    """Eq. 12 and 13: [steps, size]."""
    angles = torch.arange(steps)[:, None] / 10000 ** (torch.arange(0, size, 2) / size)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class Attention(nn.Module):
    """Eq. 14 to 16: `queries` [b, Q, size] attend to `sequence` [b, T, size]."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(size, size)
        self.value = nn.Linear(size, size)
        self.output = nn.Linear(size, size)

    def forward(self, queries: Tensor, sequence: Tensor) -> Tensor:
        if sequence.shape[1] == 1:  # the softmax of one score is 1
            return self.output(self.value(sequence))
        query = self._split(self.query(queries))
        query = query * query.shape[-1] ** -0.5  # first, since the unscaled product can overflow float16
        if queries.shape[1] == 1:
            return self.output(self._attend_once(query[:, :, 0], sequence))[:, None]
        scores = query @ self._split(self.key(sequence)).transpose(2, 3)  # [b, heads, Q, T]
        attended = scores.softmax(dim=-1) @ self._split(self.value(sequence))
        return self.output(attended.transpose(1, 2).flatten(2))

    def _attend_once(self, query: Tensor, sequence: Tensor) -> Tensor:
        """The same for one query [b, heads, d_k], in an order that projects no step of the sequence.

        The keys' bias adds the same to every score, so it drops out of the softmax.
        """
        keys, values = (layer.weight.unflatten(0, (self.heads, -1)) for layer in (self.key, self.value))
        scores = torch.einsum("bhk,hks->bhs", query, keys) @ sequence.transpose(1, 2)  # [b, heads, T]
        mixed = scores.softmax(dim=-1) @ sequence
        return torch.einsum("bhs,hks->bhk", mixed, values).flatten(1) + self.value.bias

    def _split(self, values: Tensor) -> Tensor:
        return values.unflatten(2, (self.heads, -1)).transpose(1, 2)  # [b, heads, steps, d_k]


class EncoderLayer(nn.Module):
    """Attention, then Eq. 17, each followed by a residual sum and layer normalisation."""

    def __init__(self, size: int, heads: int, feed_forward: int) -> None:
        super().__init__()
        self.attention = Attention(size, heads)
        self.attention_norm = nn.LayerNorm(size)
        self.expand = nn.Linear(size, feed_forward)
        self.restore = nn.Linear(feed_forward, size)
        self.output_norm = nn.LayerNorm(size)

    def forward(self, queries: Tensor, sequence: Tensor) -> Tensor:
        attended = self.attention_norm(queries + self.attention(queries, sequence))
        return self.output_norm(attended + self.restore(self.expand(attended).relu()))


class TransformerBranch(nn.Module):
    """[b, T, latent] to [b, latent]."""

    positions: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.readout = config.readout
        self.register_buffer(
            "positions", sinusoidal_positions(config.window, config.latent), persistent=False
        )
        self.layers = nn.ModuleList(
            EncoderLayer(config.latent, config.heads, config.feed_forward) for _ in range(config.layers)
        )

    def forward(self, sequence: Tensor) -> Tensor:
        sequence = sequence + self.positions.to(sequence.dtype)
        *earlier, final = self.layers
        for layer in earlier:
            sequence = layer(sequence, sequence)
        if self.readout == "last":
            return final(sequence[:, -1:].contiguous(), sequence)[:, 0]
        return final(sequence, sequence).mean(dim=1)  # Eq. 19
