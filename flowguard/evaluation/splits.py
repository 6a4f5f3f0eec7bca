"""Training, validation and test rows. They are chosen before any window is made."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

MIN_BLOCKS = 40  # a small file gets shorter blocks, so that every part has some


@dataclass(frozen=True)
class SplitConfig:
    block: Annotated[int, Meta(ge=1)] = 200  # rows that stay together
    test_every: int = 5  # one block in this many is held out for the test; 0 for no test
    validation_every: Annotated[int, Meta(ge=2)] = 8  # and one in this many of the others, for validation

    def __post_init__(self) -> None:
        if self.test_every and self.test_every < 2:
            raise ValueError("test_every must be 0, or at least 2")


@dataclass(frozen=True)
class Split:
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    method: str


def split_in_blocks(rows: int, data: SplitConfig) -> Split:
    """Neighbouring rows are near copies, so they stay together."""
    block = _block_size(rows, data)
    if not data.test_every:
        return _with_validation(np.arange(rows), np.arange(0), data, "no rows are held out for a test")
    rest, test = _every(np.arange(rows), block, data.test_every)
    return _with_validation(rest, test, data, f"one block of {block} rows in {data.test_every} is the test")


def split_official(files: np.ndarray, data: SplitConfig) -> Split:
    """Many copies of the two partitions have their names swapped, but training is always the larger."""
    larger = files == np.bincount(files).argmax()
    return _with_validation(
        np.flatnonzero(larger), np.flatnonzero(~larger), data, "the smaller file is the test"
    )


def _with_validation(rest: np.ndarray, test: np.ndarray, data: SplitConfig, method: str) -> Split:
    return Split(*_every(rest, _block_size(len(rest), data), data.validation_every), test, method)


def _block_size(rows: int, data: SplitConfig) -> int:
    return max(1, min(data.block, rows // MIN_BLOCKS))


def _every(rows: np.ndarray, block: int, every: int) -> tuple[np.ndarray, np.ndarray]:
    held = np.arange(len(rows)) // block % every == every - 1
    return rows[~held], rows[held]


def spread(rows: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of the rows, evenly spaced."""
    return rows[:: -(-len(rows) // limit) or 1]
