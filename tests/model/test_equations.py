"""Each part of the network against the paper's equations, by hand or by plain loops over NumPy."""

import math

import numpy as np
import pytest
import torch

from flowguard.model.autoencoder import Decoder, DenseBlock, Encoder, reconstruction_errors
from flowguard.model.cnn import CnnBranch
from flowguard.model.dropout import Dropout
from flowguard.model.fusion import Fusion, Head
from flowguard.model.network import FusionNet, NetworkConfig
from flowguard.model.transformer import Attention, TransformerBranch, sinusoidal_positions

SMALL = {"width": 5, "classes": 3, "encoder": (7, 4), "filters": 3, "feed_forward": 6, "gate": 2}


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assign(layer, weight, bias):
    layer.weight.copy_(torch.tensor(weight))
    layer.bias.copy_(torch.tensor(bias))


def dense(layer, values):
    return values @ layer.weight.numpy().T + layer.bias.numpy()


def test_an_encoder_layer_is_relu_then_batch_normalisation():
    block = DenseBlock(2, 2, dropout=0)
    assign(block.linear, [[1.0, 2.0], [-1.0, 0.0]], [1.0, 0.0])
    # ReLU gives (4, 0) and (2, 3): means (3, 1.5), deviations (1, 1.5).
    result = block(torch.tensor([[1.0, 1.0], [-3.0, 2.0]]))
    np.testing.assert_allclose(result, [[1, -1], [-1, 1]], atol=1e-4)


def test_the_autoencoder_has_the_papers_sizes():
    config = NetworkConfig(264, 10)
    layers = [*Encoder(config).modules(), *Decoder(config).modules()]
    sizes = [layer.out_features for layer in layers if isinstance(layer, torch.nn.Linear)]
    assert sizes == [512, 256, 128, 256, 512, 264]


def test_the_parameter_count():
    encoder = 265 * 512 + 513 * 256 + 257 * 128 + 2 * (512 + 256 + 128)
    transformer = 2 * (4 * 129 * 128 + 129 * 256 + 257 * 128 + 4 * 128)
    cnn = (3 * 128 + 1) * 64 + (3 * 64 + 1) * 128
    fusion_and_head = 257 * 64 + 65 + 129 * 128 + 129 * 10
    counted = sum(weights.numel() for weights in FusionNet(NetworkConfig(264, 10)).parameters())
    assert counted == encoder + transformer + cnn + fusion_and_head


def test_eq_3_sums_over_a_row():
    errors = reconstruction_errors(torch.tensor([[1.0, 2.0], [0.0, 0.0]]), torch.tensor([[2.0, 4], [3, 0]]))
    assert errors.tolist() == [5, 9]


def convolve(layer, sequence):
    weight, steps = layer.weight.numpy(), len(sequence)
    result = np.tile(layer.bias.numpy(), (steps, 1))
    for step, (output, channel, tap) in (
        (step, at) for step in range(steps) for at in np.ndindex(weight.shape)
    ):
        if 0 <= step + tap - 1 < steps:
            result[step, output] += weight[output, channel, tap] * sequence[step + tap - 1, channel]
    return np.maximum(result, 0)


@pytest.mark.parametrize("window", [1, 2, 3, 8])
def test_eq_5_to_11(window):
    branch, sequence = CnnBranch(NetworkConfig(**SMALL)), 3 * torch.randn(1, window, 4)
    first = convolve(branch.first, sequence[0].numpy())
    pooled = np.array([first[step : step + 2].max(axis=0) for step in range(0, window, 2)])
    np.testing.assert_allclose(branch(sequence)[0], convolve(branch.second, pooled).mean(axis=0), atol=1e-5)


def test_eq_12_and_13():
    expected = [[0, 1, 0, 1], [math.sin(1), math.cos(1), math.sin(0.01), math.cos(0.01)]]
    np.testing.assert_allclose(sinusoidal_positions(2, 4), expected, atol=1e-6)


def test_eq_14():
    attention = Attention(2, heads=1)
    for layer in attention.children():
        assign(layer, [[1.0, 0.0], [0.0, 1.0]], [0.0, 0.0])
    sequence = torch.eye(2)[None]
    own = 1 / (1 + math.exp(-1 / math.sqrt(2)))  # the scores are 1/sqrt(2) and 0
    np.testing.assert_allclose(attention(sequence, sequence)[0], [[own, 1 - own], [1 - own, own]], atol=1e-6)


def encode(layer, sequence):
    def normalise(values):
        return (values - values.mean(1, keepdims=True)) / np.sqrt(values.var(1, keepdims=True) + 1e-5)

    attention, heads = layer.attention, []
    query, key, value = (dense(part, sequence) for part in (attention.query, attention.key, attention.value))
    for head in (slice(0, 2), slice(2, 4)):
        scores = np.exp(query[:, head] @ key[:, head].T / math.sqrt(2))
        heads.append(scores / scores.sum(1, keepdims=True) @ value[:, head])
    attended = normalise(sequence + dense(attention.output, np.hstack(heads)))
    return normalise(attended + dense(layer.restore, np.maximum(dense(layer.expand, attended), 0)))


@pytest.mark.parametrize("window", [1, 8])
@pytest.mark.parametrize("readout", ["average", "last"])
def test_eq_15_to_19(readout, window):
    branch = TransformerBranch(NetworkConfig(**SMALL, readout=readout, window=window))
    sequence = torch.randn(1, window, 4)
    expected = (sequence[0] + sinusoidal_positions(window, 4)).numpy()
    for layer in branch.layers:
        expected = encode(layer, expected)
    expected = expected.mean(axis=0) if readout == "average" else expected[-1]
    np.testing.assert_allclose(branch(sequence)[0], expected, atol=1e-5)


def test_eq_20_to_22():
    fusion = Fusion(NetworkConfig(2, 2, encoder=(2,), gate=2))
    assign(fusion.hidden, [[1.0, 0, 0, 0], [0, 0, 0, -1.0]], [0.0, 0.0])
    assign(fusion.gate, [[math.log(3) / 4, 9.0]], [0.0])
    # The hidden layer gives (4, 0), so alpha is sigmoid(log 3) = 3/4.
    np.testing.assert_allclose(
        fusion(torch.tensor([[4.0, 0]]), torch.tensor([[0, 8.0]])), [[3, 2]], atol=1e-5
    )


def test_eq_23_and_24():
    head = Head(NetworkConfig(2, 2, encoder=(2,), projection=2)).eval()
    assign(head.projection, [[1.0, 1.0], [-1.0, 0.0]], [1.0, 0.0])
    assign(head.output, [[2.0, 5.0], [-1.0, 5.0]], [0.0, 1.0])
    assert head(torch.tensor([[3.0, 2.0]])).tolist() == [[12, -5]]


@pytest.mark.parametrize("readout", ["average", "last"])
def test_windows_by_index_equal_windows_copied_out(readout):
    network = FusionNet(NetworkConfig(**SMALL, window=4, readout=readout)).eval()
    rows, windows = torch.randn(5, 5), [[-1, -1, -1, 0], [-1, 0, 3, 2], [1, 2, 3, 4]]
    for window, logits in zip(windows, network(rows, torch.tensor(windows)), strict=True):
        latent = [network.encoder(rows[[row]]) if row >= 0 else torch.zeros(1, 4) for row in window]
        sequence = torch.stack(latent, dim=1)
        fused = network.fusion(network.transformer(sequence), network.cnn(sequence))
        expected = network.head(fused + latent[-1] if readout == "last" else fused)
        np.testing.assert_allclose(logits, expected[0], atol=1e-5)


def test_dropout_drops_its_share_of_each_unit_and_keeps_the_mean():
    dropout = Dropout(0.2)
    draws = torch.stack([dropout(torch.ones(4, 8)) for _ in range(2000)])
    assert draws.unique().tolist() == [0, 1.25]
    np.testing.assert_allclose((draws == 0).float().mean(dim=0), 0.2, atol=0.04)
    assert dropout.eval()(torch.ones(3)).tolist() == [1, 1, 1]
