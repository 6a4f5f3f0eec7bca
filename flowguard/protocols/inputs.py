"""How a protocol declares the model's inputs from its columns. They describe techniques, never a name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntFlag
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.scales import WHOLE, Feature, Scale, floats


class Shown:
    """The rows of a flow table that show a protocol. Each column is fetched once, when it is asked for."""

    def __init__(self, flows: pa.Table, rows: np.ndarray) -> None:
        self._flows, self._rows = flows, rows
        self._known: dict[Any, Any] = {}

    def __getitem__(self, column: str) -> pa.Array:
        if column not in self._known:
            self._known[column] = self._flows[column].take(self._rows).combine_chunks()
        return self._known[column]

    def numbers(self, column: str) -> np.ndarray:
        return floats(self[column])

    def has(self, column: str, bits: IntFlag) -> np.ndarray:
        """1 where any of the bits is set, and NaN where the column is null."""
        if (key := (column, IntFlag)) not in self._known:
            unknown = np.where(self[column].is_valid(), np.float32(0), np.float32(np.nan))
            self._known[key] = self[column].fill_null(0).to_numpy(), unknown
        values, unknown = self._known[key]
        return np.asarray(unknown + (values & int(bits) > 0))

    def once(self, compute: Callable[["Shown"], Any]) -> Any:
        """Work that several inputs share."""
        if compute not in self._known:
            self._known[compute] = compute(self)
        return self._known[compute]


Value = Callable[[Shown], np.ndarray]


@dataclass(frozen=True)
class Input:
    feature: Feature
    value: Value  # in the feature's own unit, with NaN for missing


@dataclass(frozen=True)
class Inputs:
    """Inputs that are missing unless one of the columns `shown_by` has a value, and `unless` has none."""

    shown_by: tuple[str, ...]
    inputs: tuple[Input, ...]
    unless: str = ""


def sign(name: str, column: str, bits: IntFlag, phrase: str) -> Input:
    return finding(name, lambda shown: shown.has(column, bits), phrase)


def finding(name: str, value: Value, phrase: str) -> Input:
    """A yes or no. The phrase says what a yes is evidence of."""
    return Input(Feature(name, WHOLE, phrase, is_finding=True), value)


def amount(name: str, scale: Scale, phrase: str, column: str = "") -> Input:
    return Input(Feature(name, scale, phrase), lambda shown: shown.numbers(column or name))


def category(name: str, column: str, levels: Mapping[str, str], phrase: str, *untold: str) -> Input:
    """`levels` gives each level's values, separated by spaces. The last also takes any other value."""
    places = {value: place for place, values in enumerate(levels.values()) for value in values.split()}

    def value(shown: Shown) -> np.ndarray:
        found = pc.index_in(shown[column], pa.array([*places, None])).fill_null(len(places) + 1)
        return np.array([*places.values(), np.nan, len(levels) - 1], np.float32).take(found.to_numpy())

    return Input(Feature(name, WHOLE, phrase, tuple(levels), untold=untold), value)
