"""The steps between the folded network's matrix products, compiled so that each reads its input once.

Arrays that meet a matrix product are float32, or bfloat16 seen as uint16. The arithmetic is float32, and
one window's never involves another's. The sizes are constants so that the loops become vector code.
"""

import functools
from typing import Any

import numba
import numpy as np

from flowguard.runtime.compiling import kernel

STEPS, SIZE, HEADS, FILTERS = 8, 128, 2, 64
HEAD_SIZE = SIZE // HEADS
TAPS = 3
EPSILON = np.float32(1e-5)  # nn.LayerNorm's

# A flow's row in the table of projections: its latent vector, its query and key, its value as each head
# passes it through the output matrix, and its product with each tap of the first convolution.
LATENT, QUERY, KEY, VALUE = 0, SIZE, 2 * SIZE, 3 * SIZE
CONVOLVED = VALUE + HEADS * SIZE
PROJECTIONS = CONVOLVED + TAPS * FILTERS

ZERO = np.float32(0)
_FAST = {"reassoc", "contract", "arcp", "nsz"}
_kernel = functools.partial(kernel, fastmath=_FAST, error_model="numpy")
_part = numba.njit(inline="always", fastmath=_FAST, error_model="numpy")


@numba.njit
def _load(value: Any) -> np.float32:
    if isinstance(value, np.float32):
        return value
    return np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)


@numba.njit
def _store(out: np.ndarray, row: int, column: int, value: np.float32) -> None:
    if isinstance(out[0, 0], np.float32):
        out[row, column] = value
    else:
        out[row, column] = (np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16)


@_part
def _softmax(scores: np.ndarray, rows: int) -> None:
    """In place, over each run of STEPS. The exponential is a series, squared: libm's is not vector code."""
    for row in range(rows):
        top = scores[row * STEPS]
        for step in range(STEPS):
            top = max(top, scores[row * STEPS + step])
        for step in range(STEPS):
            scores[row * STEPS + step] -= top
    for at in range(rows * STEPS):
        x = max(scores[at], np.float32(-24)) * np.float32(1 / 32)
        series = np.float32(1)
        for term in range(6, 0, -1):
            series = np.float32(1) + series * x * np.float32(1 / term)
        for _ in range(5):
            series *= series
        scores[at] = series
    for row in range(rows):
        total = ZERO
        for step in range(STEPS):
            total += scores[row * STEPS + step]
        for step in range(STEPS):
            scores[row * STEPS + step] /= total


@_part
def _normalise(values: np.ndarray, norm: np.ndarray, out: np.ndarray, row: int) -> None:
    """Layer normalisation of `values` into a row of `out`. `norm` is [scale, shift]."""
    total = squares = ZERO
    for at in range(SIZE):
        total += values[at]
        squares += values[at] * values[at]
    mean = total * np.float32(1 / SIZE)
    scale = np.float32(1) / np.sqrt(max(squares * np.float32(1 / SIZE) - mean * mean, ZERO) + EPSILON)
    for at in range(SIZE):
        _store(out, row, at, (values[at] - mean) * scale * norm[0, at] + norm[1, at])


@_kernel
def attend(
    table: np.ndarray, windows: np.ndarray, by_position: np.ndarray, norm: np.ndarray, out: np.ndarray
) -> None:
    """The first layer's attention, residual sum and normalisation: `out` is [windows * STEPS, SIZE].

    `by_position` [STEPS, CONVOLVED] is what a place in the window adds to a flow's projections.
    """
    window = np.empty((STEPS, CONVOLVED), np.float32)
    scores = np.empty(STEPS * HEADS * STEPS, np.float32)
    mixed = np.empty(SIZE, np.float32)
    for index in range(len(windows)):
        for step in range(STEPS):
            flow = table[windows[index, step]]
            for at in range(CONVOLVED):
                window[step, at] = _load(flow[at]) + by_position[step, at]
        for step in range(STEPS):
            for head in range(HEADS):
                for other in range(STEPS):
                    score = ZERO
                    for at in range(head * HEAD_SIZE, (head + 1) * HEAD_SIZE):
                        score += window[step, QUERY + at] * window[other, KEY + at]
                    scores[(step * HEADS + head) * STEPS + other] = score
        _softmax(scores, STEPS * HEADS)
        for step in range(STEPS):
            for at in range(SIZE):
                total = window[step, LATENT + at]
                for head in range(HEADS):
                    for other in range(STEPS):
                        weight = scores[(step * HEADS + head) * STEPS + other]
                        total += weight * window[other, VALUE + head * SIZE + at]
                mixed[at] = total
            _normalise(mixed, norm, out, index * STEPS + step)


@_kernel
def add_and_normalise(first: np.ndarray, second: np.ndarray, norm: np.ndarray, out: np.ndarray) -> None:
    """A residual sum and layer normalisation, on [rows, SIZE]."""
    total = np.empty(SIZE, np.float32)
    for row in range(len(out)):
        for at in range(SIZE):
            total[at] = _load(first[row, at]) + _load(second[row, at])
        _normalise(total, norm, out, row)


@_kernel
def attend_last(sequence: np.ndarray, queries: np.ndarray, out: np.ndarray) -> None:
    """Each head's weighted mean of a window's rows, for the judged flow alone.

    The queries have been through the key matrix, so no key is computed: they and `out` are
    [windows, HEADS * SIZE].
    """
    scores = np.empty(HEADS * STEPS, np.float32)
    for index in range(len(out)):
        window = sequence[index * STEPS : (index + 1) * STEPS]
        for head in range(HEADS):
            for step in range(STEPS):
                score = ZERO
                for at in range(SIZE):
                    score += _load(queries[index, head * SIZE + at]) * _load(window[step, at])
                scores[head * STEPS + step] = score
        _softmax(scores, HEADS)
        for head in range(HEADS):
            for at in range(SIZE):
                total = ZERO
                for step in range(STEPS):
                    total += scores[head * STEPS + step] * _load(window[step, at])
                _store(out, index, head * SIZE + at, total)


@_kernel
def convolve_and_pool(table: np.ndarray, windows: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """The first convolution and its pooling, laid out as the second one's taps.

    `out` is [windows * STEPS / 2, TAPS * FILTERS]. Row 0 of the table is zeros, which pads the ends.
    """
    pooled = np.zeros((STEPS // 2 + 2) * FILTERS, np.float32)
    for index in range(len(windows)):
        pooled[:] = ZERO  # also the ReLU
        for step in range(STEPS):
            before = table[windows[index, step - 1] if step > 0 else 0, CONVOLVED:]
            middle = table[windows[index, step], CONVOLVED + FILTERS :]
            after = table[windows[index, step + 1] if step < STEPS - 1 else 0, CONVOLVED + 2 * FILTERS :]
            pair = pooled[(step // 2 + 1) * FILTERS :]
            for at in range(FILTERS):
                value = _load(before[at]) + _load(middle[at]) + _load(after[at]) + bias[at]
                pair[at] = max(pair[at], value)
        for step in range(STEPS // 2):
            taps = pooled[step * FILTERS :]
            for at in range(TAPS * FILTERS):
                _store(out, index * (STEPS // 2) + step, at, taps[at])


@_kernel
def join_branches(transformer: np.ndarray, convolved: np.ndarray, out: np.ndarray) -> None:
    """The Transformer's output beside the mean of the second convolution's: `out` is [windows, 2 * SIZE]."""
    for index in range(len(out)):
        for at in range(SIZE):
            out[index, at] = transformer[index, at]
        for at in range(SIZE):
            total = ZERO
            for step in range(STEPS // 2):
                total += _load(convolved[index * (STEPS // 2) + step, at])
            _store(out, index, SIZE + at, total * np.float32(2 / STEPS))


@_kernel
def fuse(
    branches: np.ndarray, gates: np.ndarray, table: np.ndarray, windows: np.ndarray, out: np.ndarray
) -> None:
    """Mix the branches by the gate's sigmoid, and add the judged flow's latent vector."""
    for index in range(len(out)):
        alpha = np.float32(1) / (np.float32(1) + np.exp(-gates[index, 0]))
        judged = table[windows[index, STEPS - 1]]
        for at in range(SIZE):
            transformer, cnn = _load(branches[index, at]), _load(branches[index, SIZE + at])
            _store(out, index, at, cnn + alpha * (transformer - cnn) + _load(judged[LATENT + at]))
