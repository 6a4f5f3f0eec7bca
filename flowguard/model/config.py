"""The shape of an ATC-FusionNet. The defaults are the paper's, but for the read-out."""

from dataclasses import dataclass
from typing import Literal

MAX_WINDOW, MAX_LAYERS, MAX_UNITS = 256, 32, 8192


@dataclass(frozen=True)
class NetworkConfig:
    width: int  # of one preprocessed flow
    classes: int
    window: int = 8
    readout: Literal["average", "last"] = "last"
    branches: Literal["both", "cnn", "transformer"] = "both"
    encoder: tuple[int, ...] = (512, 256, 128)  # the last is the latent size, and d_model
    filters: int = 64  # of the first convolution; the second has as many as the latent size
    layers: int = 2
    heads: int = 2
    feed_forward: int = 256
    gate: int = 64
    projection: int = 128
    dropout: float = 0.2

    def __post_init__(self) -> None:
        sizes = (*self.encoder, self.filters, self.heads, self.feed_forward, self.gate, self.projection)
        if not all(1 <= size <= MAX_UNITS for size in sizes):
            raise ValueError(f"a layer's size must be from 1 to {MAX_UNITS}")
        if not (1 <= self.layers <= MAX_LAYERS and 1 <= len(self.encoder) <= MAX_LAYERS):
            raise ValueError(f"the encoder and the Transformer must each have from 1 to {MAX_LAYERS} layers")
        if not 1 <= self.window <= MAX_WINDOW:
            raise ValueError(f"window must be from 1 to {MAX_WINDOW}")
        if self.latent % 2 or self.latent % self.heads:
            raise ValueError("the encoder's last size must be even, and a multiple of heads")
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be at least 0 and below 1")
        if self.readout not in ("average", "last") or self.branches not in ("both", "cnn", "transformer"):
            raise ValueError("readout must be average or last, and branches both, cnn or transformer")

    @property
    def latent(self) -> int:
        return self.encoder[-1]
