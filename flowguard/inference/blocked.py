"""The trained modules, run in blocks of one fixed shape.

The fixed shape keeps a window's logits independent of the others, and lets CUDA replay a recorded graph.
"""

import copy
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from flowguard.features.windows import compact
from flowguard.model.network import FusionNet, gather_windows

CPU_BLOCK, GPU_BLOCK, SMALLEST_BLOCK = 256, 16384, 64
CPU_BATCH, GPU_BATCH = 8 * CPU_BLOCK, 8 * GPU_BLOCK

# One for the process, as a cluster's worker runs several networks. CUDA records one graph at a time, and
# another thread's wait for the device would spoil the recording.
_DEVICE_TURN = threading.Lock()

Step = Callable[[Tensor], Tensor]


class BlockedNetwork:
    """Called as FusionNet is, on arrays. Several threads may call it at once."""

    def __init__(
        self, network: FusionNet, device: torch.device, dtype: torch.dtype, graphs: bool = False
    ) -> None:
        self.device, self.dtype, self.graphs = device, dtype, graphs
        self.block, self.batch = (CPU_BLOCK, CPU_BATCH) if device.type == "cpu" else (GPU_BLOCK, GPU_BATCH)
        self._turn = nullcontext() if device.type == "cpu" else _DEVICE_TURN
        with self._turn:
            self.network = placed(network, device, dtype)
        self._steps: tuple[Step, Step] | None = None

    @torch.inference_mode()
    def __call__(self, rows: np.ndarray, windows: np.ndarray) -> np.ndarray:
        try:
            # One thread converts and pins its rows while the device works on another's.
            staged = self._staged(rows, self.dtype), self._staged(windows, torch.int32)
            with self._turn:
                logits = self._run(*(tensor.to(self.device, non_blocking=True) for tensor in staged))
                return logits.cpu().numpy()
        except RuntimeError as error:
            # MPS, and CUDA's own libraries, say so only in the message.
            is_full = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
            if not is_full or self.block <= SMALLEST_BLOCK:
                raise
        self._shrink()
        return np.concatenate([self._part(rows, half) for half in np.array_split(windows, 2) if len(half)])

    def _part(self, rows: np.ndarray, windows: np.ndarray) -> np.ndarray:
        held, windows = compact(windows)
        return self(rows[held], windows)

    def _staged(self, values: np.ndarray, dtype: torch.dtype) -> Tensor:
        if self.device.type == "cpu":
            return torch.from_numpy(values).to(dtype)
        staged = torch.empty(values.shape, dtype=dtype, pin_memory=self.device.type == "cuda")
        return staged.copy_(torch.from_numpy(values))

    def _shrink(self) -> None:
        with self._turn:
            self.block, self._steps = max(self.block // 2, SMALLEST_BLOCK), None
            if self.device.type in ("cuda", "mps"):
                torch.get_device_module(self.device).empty_cache()

    def _run(self, rows: Tensor, windows: Tensor) -> Tensor:
        encode, classify = self._steps or self._record()
        latent = torch.cat([encode(block) for block in self._blocks(rows)])
        sequences = gather_windows(latent, windows)
        return torch.cat([classify(block) for block in self._blocks(sequences)])[: len(windows)]

    def _blocks(self, values: Tensor) -> list[Tensor]:
        *whole, last = values.split(self.block)
        return [*whole, torch.cat([last, last.new_zeros(self.block - len(last), *last.shape[1:])])]

    def _record(self) -> tuple[Step, Step]:
        encode: Step = self.network.encoder
        classify: Step = self.network.classify
        if self.graphs:
            config = self.network.config
            blank = torch.zeros((), dtype=self.dtype, device=self.device)
            encode = graphed(encode, blank.new_zeros(self.block, config.width))
            classify = graphed(classify, blank.new_zeros(self.block, config.window, config.latent))
        self._steps = encode, classify
        return self._steps


def placed(network: FusionNet, device: torch.device, dtype: torch.dtype) -> FusionNet:
    """A copy for inference, in 16 bits if `dtype` is, but for two parts.

    Batch normalisation's variances can underflow a half, and rounding the logits would show in the scores.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False).to(device)
    output = network.head.output
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.LayerNorm) and module is not output:
            module.to(dtype)
    output.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return network


@cache
def _recording_stream() -> torch.cuda.Stream:
    """One for the process, since cuBLAS keeps a workspace of up to 32 MiB for each stream that it has met."""
    return torch.cuda.Stream()


def graphed(step: Step, example: Tensor) -> Step:
    """Record a step as a CUDA graph for inputs shaped like the example, which becomes its input buffer."""
    side = _recording_stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # libraries set themselves up at the first call, which cannot be recorded
        step(example)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        output = step(example)

    def replay(values: Tensor) -> Tensor:
        example.copy_(values)
        graph.replay()
        return output.clone()

    return replay
