"""Work that windows share: floods repeat whole windows, and one client's windows overlap."""

import numpy as np

from flowguard.features.windows import PADDING
from flowguard.runtime.compiling import kernel
from flowguard.runtime.hashing import mix


def first_copies_of(values: np.ndarray) -> np.ndarray:
    """For each row, the first row that equals it."""
    kinds, examples = _distinct_rows(_as_bytes(values))
    return examples[kinds]


def distinct_windows(first_copies: np.ndarray, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The windows that differ in content, and for each given window, which of them it equals.

    Windows that overlap come out together, so that a batch of them encodes each flow once.
    """
    order = np.argsort(_chains(windows, len(first_copies)), kind="stable")
    windows = np.append(first_copies, np.int32(PADDING))[windows[order]]
    kinds, examples = _distinct_rows(_as_bytes(windows))
    copies = np.empty_like(kinds)
    copies[order] = kinds
    return windows[examples], copies


def _as_bytes(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows).view(np.uint8)


@kernel
def _chains(windows: np.ndarray, rows: int) -> np.ndarray:
    """For each window, the first row of the run of overlapping windows that it belongs to."""
    first = np.arange(rows)
    chains = np.empty(len(windows), np.int64)
    for at in range(len(windows)):
        judged = windows[at, -1]
        if windows.shape[1] > 1 and windows[at, -2] != PADDING:
            first[judged] = first[windows[at, -2]]
        chains[at] = first[judged]
    return chains


@kernel
def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct rows, and the first row that has each number.

    Arrow's dictionary encoding gives the same, but keeps a copy of every distinct row.
    """
    # A row's digest is a weighted sum of its bytes, which compiles to vector code.
    weights = np.empty(rows.shape[1], np.uint64)
    for at in range(len(weights)):
        weights[at] = mix(1, at)
    digests = np.empty(len(rows), np.uint64)
    for row in range(len(rows)):
        digest = np.uint64(0)
        for at in range(len(weights)):
            digest += weights[at] * np.uint64(rows[row, at])
        digests[row] = digest

    size = 2 * len(rows) + 1
    slots = np.full(size, -1, np.int32)  # open addressing; each holds a row
    kinds, examples, count = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32), 0
    for row in range(len(rows)):
        # The digest's top half, scaled to the table without a division.
        slot = np.int64((digests[row] >> np.uint64(32)) * np.uint64(size) >> np.uint64(32))
        while slots[slot] >= 0 and not (
            digests[slots[slot]] == digests[row] and _same(rows, slots[slot], row)
        ):
            slot = (slot + 1) % size
        if slots[slot] >= 0:
            kinds[row] = kinds[slots[slot]]
        else:
            slots[slot], kinds[row], examples[count] = row, count, row
            count += 1
    return kinds, examples[:count]


@kernel
def _same(rows: np.ndarray, first: int, second: int) -> bool:
    different = 0
    for at in range(rows.shape[1]):
        different |= rows[first, at] ^ rows[second, at]
    return different == 0
