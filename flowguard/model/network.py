"""ATC-FusionNet (Wang, Wu and Wang, 2026, doi:10.32604/cmc.2026.078591), assembled as in its Fig. 1."""

from torch import Tensor, nn

from flowguard.model.autoencoder import Encoder
from flowguard.model.cnn import CnnBranch
from flowguard.model.config import NetworkConfig
from flowguard.model.fusion import Fusion, Head
from flowguard.model.transformer import TransformerBranch


class FusionNet(nn.Module):
    """Flows are given once, and windows as indexes, so a flow in eight windows is encoded once.

    With the `last` read-out, the Transformer gives its last position in place of Eq. 19's average, and
    the judged flow's latent vector is added to the fused one. An average drowns the flow being judged.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        if config.branches != "cnn":
            self.transformer = TransformerBranch(config)
        if config.branches != "transformer":
            self.cnn = CnnBranch(config)
        if config.branches == "both":
            self.fusion = Fusion(config)
        self.head = Head(config)

    def forward(self, rows: Tensor, windows: Tensor) -> Tensor:
        """`rows` [m, width] and `windows` [b, T] (judged flow last, -1 for padding) to logits [b, C]."""
        return self.classify(gather_windows(self.encoder(rows), windows))

    def classify(self, sequence: Tensor) -> Tensor:
        """Latent vectors [b, T, latent] to logits."""
        if self.config.branches == "both":
            fused = self.fusion(self.transformer(sequence), self.cnn(sequence))
        else:
            fused = self.get_submodule(self.config.branches)(sequence)
        if self.config.readout == "last":
            fused = fused + sequence[:, -1]
        return self.head(fused)


def gather_windows(rows: Tensor, windows: Tensor) -> Tensor:
    """[m, size] and [b, T] to [b, T, size], with zeros for padding."""
    padded = nn.functional.pad(rows, (0, 0, 1, 0))
    return nn.functional.embedding(windows + 1, padded)
