"""ATC-FusionNet rearranged for the CPU: the same function of the same weights, in a quarter of the products.

- Whatever is linear in one flow's latent vector is computed once per flow, not once per window.
- Batch normalisation is folded into the next matrix, and attention's matrices into each other.
- The last layer has one query.

Every product has a fixed shape, so a window's logits do not depend on the windows beside it.
"""

import platform
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from flowguard.inference import kernels
from flowguard.inference.kernels import FILTERS, HEAD_SIZE, HEADS, PROJECTIONS, SIZE, STEPS, TAPS
from flowguard.model.autoencoder import DenseBlock
from flowguard.model.config import NetworkConfig
from flowguard.model.network import FusionNet
from flowguard.model.transformer import Attention, EncoderLayer

BLOCK = 256  # flows or windows at a time: their activations stay in the processor's cache

_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulating it is slower than float32."""
    return _ONEDNN and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def can_fold(config: NetworkConfig) -> bool:
    shape = (config.window, config.latent, config.heads, config.filters, config.layers)
    return shape == (STEPS, SIZE, HEADS, FILTERS, 2) and (config.readout, config.branches) == ("last", "both")


class _Product:
    """A linear layer, and perhaps its ReLU, with the weights packed once for oneDNN where there is one."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, rows: int, relu: bool) -> None:
        self.weight, self.bias, self.relu = weight.to(dtype).contiguous(), bias.to(dtype), relu
        if _ONEDNN:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, rows)

    def __call__(self, rows: Tensor) -> Tensor:
        if _ONEDNN:
            after = "relu" if self.relu else "none"
            return torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, after, [], "")
        product = nn.functional.linear(rows, self.weight, self.bias)
        return product.relu_() if self.relu else product


class FoldedNetwork:
    """Called as FusionNet is, on arrays. Several threads may call it at once."""

    batch = 16 * BLOCK  # windows worth giving it in one call

    @torch.no_grad()
    def __init__(self, network: FusionNet, dtype: torch.dtype) -> None:
        def product(weight: Tensor, bias: Tensor, per_window: int = 1, relu: bool = False) -> _Product:
            return _Product(weight.detach(), bias.detach(), dtype, BLOCK * per_window, relu)

        self.dtype, self.classes = dtype, network.config.classes
        first, last = cast(list[EncoderLayer], network.transformer.layers)
        projection, self.by_position = _shared_projections(network, first.attention)

        self.encoder = []
        scale, shift = torch.ones(network.config.width), torch.zeros(network.config.width)
        for block in cast(list[DenseBlock], network.encoder.blocks):
            self.encoder.append(product(block.linear.weight * scale, block.linear(shift), relu=True))
            scale, shift = _scale_and_shift(block.norm)
        self.encoder.append(product(projection * scale, projection @ shift))

        self.norms = [
            torch.stack([norm.weight, norm.bias]).numpy()
            for layer in (first, last)
            for norm in (layer.attention_norm, layer.output_norm)
        ]
        self.expand = product(first.expand.weight, first.expand.bias, STEPS, relu=True)
        self.restore = product(first.restore.weight, first.restore.bias, STEPS)
        self.last_queries = product(*_queries_through_keys(last.attention))
        values, bias = _values_through_output(last.attention)
        self.last_values = product(torch.cat(values, dim=1), bias)
        self.last_expand = product(last.expand.weight, last.expand.bias, relu=True)
        self.last_restore = product(last.restore.weight, last.restore.bias)

        cnn, fusion, head = network.cnn, network.fusion, network.head
        assert cnn.first.bias is not None and cnn.second.bias is not None
        self.first_bias = cnn.first.bias.detach().numpy()
        self.second = product(cnn.second.weight.transpose(1, 2).flatten(1), cnn.second.bias, STEPS // 2, True)
        self.hidden = product(fusion.hidden.weight, fusion.hidden.bias, relu=True)
        self.projection = product(head.projection.weight, head.projection.bias, relu=True)
        # These two are tiny, and rounding their results to bfloat16 would show in the scores.
        self.gate, self.output = (
            _Product(layer.weight.detach(), layer.bias.detach(), torch.float32, BLOCK, relu=False)
            for layer in (fusion.gate, head.output)
        )

    @torch.inference_mode()
    def __call__(self, rows: np.ndarray, windows: np.ndarray) -> np.ndarray:
        table = self._project(rows)
        padded = np.zeros((_whole_blocks(len(windows)), STEPS), np.int32)
        padded[: len(windows)] = windows + 1
        logits = [self._classify(table, padded[at : at + BLOCK]) for at in range(0, len(padded), BLOCK)]
        return torch.cat(logits)[: len(windows)].numpy()

    def _project(self, rows: np.ndarray) -> np.ndarray:
        """Each flow's projections, after a row of zeros that stands for padding."""
        inputs = torch.empty(_whole_blocks(len(rows)), rows.shape[1], dtype=self.dtype)
        inputs[: len(rows)], inputs[len(rows) :] = torch.from_numpy(rows), 0
        table = self._empty(1 + len(inputs), PROJECTIONS)
        table[0] = 0
        for at in range(0, len(inputs), BLOCK):
            block = inputs[at : at + BLOCK]
            for layer in self.encoder:
                block = layer(block)
            table[1 + at : 1 + at + BLOCK] = block
        return _array(table)

    def _classify(self, table: np.ndarray, windows: np.ndarray) -> Tensor:
        sequence = self._empty(BLOCK * STEPS, SIZE)
        kernels.attend(table, windows, self.by_position, self.norms[0], _array(sequence))
        sequence = self._add_and_normalise(sequence, self.restore(self.expand(sequence)), self.norms[1])

        judged = sequence[STEPS - 1 :: STEPS].contiguous()
        means = self._empty(BLOCK, HEADS * SIZE)
        kernels.attend_last(_array(sequence), _array(self.last_queries(judged)), _array(means))
        judged = self._add_and_normalise(judged, self.last_values(means), self.norms[2])
        judged = self._add_and_normalise(judged, self.last_restore(self.last_expand(judged)), self.norms[3])

        taps = self._empty(BLOCK * STEPS // 2, TAPS * FILTERS)
        kernels.convolve_and_pool(table, windows, self.first_bias, _array(taps))
        branches, fused = self._empty(BLOCK, 2 * SIZE), self._empty(BLOCK, SIZE)
        kernels.join_branches(_array(judged), _array(self.second(taps)), _array(branches))
        gates = self.gate(self.hidden(branches).float())
        kernels.fuse(_array(branches), gates.numpy(), table, windows, _array(fused))
        return self.output(self.projection(fused).float())

    def _add_and_normalise(self, first: Tensor, second: Tensor, norm: np.ndarray) -> Tensor:
        out = torch.empty_like(second)
        kernels.add_and_normalise(_array(first), _array(second), norm, _array(out))
        return out

    def _empty(self, rows: int, columns: int) -> Tensor:
        return torch.empty(rows, columns, dtype=self.dtype)


def _scale_and_shift(norm: nn.BatchNorm1d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


def _shared_projections(network: FusionNet, attention: Attention) -> tuple[Tensor, np.ndarray]:
    """The matrix from a latent vector to its row of the table, and what each position adds to that row."""
    values, value_bias = _values_through_output(attention)
    scale = HEAD_SIZE**-0.5
    placed = torch.cat([torch.eye(SIZE), attention.query.weight * scale, attention.key.weight, *values])
    bias = torch.cat(
        [value_bias, attention.query.bias * scale, attention.key.bias, torch.zeros(HEADS * SIZE)]
    )
    taps = network.cnn.first.weight.unbind(dim=2)
    return torch.cat([placed, *taps]), (network.transformer.positions @ placed.T + bias).numpy()


def _values_through_output(attention: Attention) -> tuple[list[Tensor], Tensor]:
    """Each head's value matrix times its part of the output's. The weights sum to 1, so one bias serves."""
    heads = zip(attention.output.weight.chunk(HEADS, dim=1), attention.value.weight.chunk(HEADS), strict=True)
    return [output @ value for output, value in heads], attention.output(attention.value.bias)


def _queries_through_keys(attention: Attention) -> tuple[Tensor, Tensor]:
    """q . (K x) is (K' q) . x. The key's bias adds the same to every score, which the softmax ignores."""
    keys = torch.block_diag(*attention.key.weight.chunk(HEADS)).T * HEAD_SIZE**-0.5
    return keys @ attention.query.weight, keys @ attention.query.bias


def _whole_blocks(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
