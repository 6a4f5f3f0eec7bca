"""Many ranges of bytes copied in one call."""

import numpy as np

from flowguard.runtime.compiling import checked_kernel
from flowguard.runtime.words import copy_bytes


def copy_ranges(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, before: int = 0, after: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The ranges end to end, with zeros `before` and `after` each, and the n + 1 offsets of the pieces."""
    sizes = sizes.astype(np.int64)
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes + before + after, out=offsets[1:])
    joined = np.zeros(offsets[-1], np.uint8)
    _copy(data, starts.astype(np.int64), sizes, joined, offsets[:-1] + before)
    return joined, offsets


def write_at(target: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    """Write the bytes of each value at its place."""
    sizes = np.full(len(values), values.itemsize)
    data = np.ascontiguousarray(values).view(np.uint8)
    _copy(data, np.arange(len(values)) * values.itemsize, sizes, target, places.astype(np.int64))


@checked_kernel
def _copy(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, target: np.ndarray, places: np.ndarray
) -> None:
    for piece in range(len(sizes)):
        copy_bytes(target[places[piece] :], data[starts[piece] : starts[piece] + sizes[piece]])
