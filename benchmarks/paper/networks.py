"""Compact versions of the paper's neural baselines, with FusionNet's signature."""

import torch
from torch import Tensor, nn

from flowguard.model.cnn import Convolution, max_pool
from flowguard.model.config import NetworkConfig
from flowguard.model.fusion import Head
from flowguard.model.network import gather_windows
from flowguard.model.transformer import TransformerBranch

HIDDEN = 128


class CnnLstm(nn.Module):
    """A convolution over the window, then an LSTM, whose last state is classified."""

    def __init__(self, shape: NetworkConfig) -> None:
        super().__init__()
        self.convolution = Convolution(shape.width, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN, batch_first=True)
        self.head = Head(shape)

    def forward(self, rows: Tensor, windows: Tensor) -> Tensor:
        states, _ = self.lstm(max_pool(self.convolution(gather_windows(rows, windows))))
        return self.head(states[:, -1])


class CnnBiLstmAttention(nn.Module):
    """A convolution, an LSTM in both directions, and a learned weighting of its states."""

    def __init__(self, shape: NetworkConfig) -> None:
        super().__init__()
        self.convolution = Convolution(shape.width, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN // 2, batch_first=True, bidirectional=True)
        self.attention = nn.Sequential(nn.Linear(HIDDEN, 64), nn.Tanh(), nn.Linear(64, 1), nn.Softmax(dim=1))
        self.head = Head(shape)

    def forward(self, rows: Tensor, windows: Tensor) -> Tensor:
        states, _ = self.lstm(self.convolution(gather_windows(rows, windows)))
        return self.head((self.attention(states) * states).sum(dim=1))


class FlowTransformer(nn.Module):
    """A linear embedding of each flow, two encoder layers, and the last position's output."""

    def __init__(self, shape: NetworkConfig) -> None:
        super().__init__()
        self.embedding = nn.Linear(shape.width, HIDDEN)
        self.transformer = TransformerBranch(NetworkConfig(shape.width, shape.classes, shape.window, "last"))
        self.head = Head(shape)

    def forward(self, rows: Tensor, windows: Tensor) -> Tensor:
        return self.head(self.transformer(gather_windows(self.embedding(rows), windows)))


class FeatureCnn(nn.Module):
    """AI-SCAN's kind of network: convolutions along one flow's inputs."""

    def __init__(self, shape: NetworkConfig) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv1d(1, 16, 3, stride=2), nn.ReLU(), nn.Conv1d(16, 32, 3, stride=2), nn.ReLU(), nn.Flatten()
        )
        self.dense = nn.Linear(self.convolutions(torch.zeros(1, 1, shape.width)).shape[1], HIDDEN)
        self.head = Head(shape)

    def forward(self, rows: Tensor, windows: Tensor) -> Tensor:
        return self.head(self.dense(self.convolutions(rows[windows[:, -1:]])).relu())
