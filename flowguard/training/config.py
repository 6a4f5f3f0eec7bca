"""Every hyper-parameter of `flowguard train`, the two recipes, and the TOML file that overrides them."""

import math
import tomllib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from flowguard.errors import UsageError
from flowguard.model.config import NetworkConfig
from flowguard.model.folder import WindowOrder
from flowguard.training.calibrate import CalibrationConfig
from flowguard.training.loss import LossConfig


@dataclass(frozen=True)
class DataConfig:
    label_column: str = ""  # found by its name if empty
    # For `custom`, auto is behaviour if the flows have addresses and times. Otherwise it is fields.
    inputs: Literal["auto", "fields", "behaviour"] = "auto"
    drop: tuple[str, ...] = ()  # fields to leave out
    optional: tuple[str, ...] = ()  # fields that an input may lack; some training rows have them hidden
    windows: WindowOrder = "client"  # without addresses and times, client is alone
    value_tests: int = 256  # yes-or-no inputs of each kind: above a cut, and equal to a value
    block: int = 200  # rows that stay together in a split
    test_every: int = 5  # every so-manyth block is held out for the test; 0 for no test
    validation_every: int = 8  # and of the other blocks, every so-manyth for validation

    def __post_init__(self) -> None:
        if self.block < 1 or self.test_every == 1 or self.validation_every < 2:
            raise ValueError("block must be at least 1, validation_every at least 2, and test_every not 1")


@dataclass(frozen=True)
class TrainingConfig:
    seed: int = 0
    pretraining_epochs: int = 2
    epochs: int = 5
    patience: int = 3  # epochs without a better validation macro-F1; 0 never stops early
    final_epochs: int = 4  # afterwards, on the training and validation rows together
    batch_size: int = 256
    # An epoch draws as many windows as there are training rows, within these limits (0: no upper limit).
    min_steps: int = 30
    max_steps: int = 2000
    learning_rate: float = 0.003
    cosine: bool = True
    weight_decay: float = 0.05
    averaging: float = 0.0
    precision: Literal["auto", "mixed", "float32"] = "auto"
    balance: float = 0.5  # a row is drawn in proportion to its class's size to minus this power
    run_length: int = 1  # without balance, windows are drawn in runs of this many, which share their rows
    input_dropout: float = 0.3

    def __post_init__(self) -> None:
        if min(self.epochs, self.min_steps, self.run_length) < 1 or self.batch_size < 2:
            raise ValueError("epochs, min_steps and run_length must be at least 1, and batch_size at least 2")
        if max(self.averaging, self.input_dropout) >= 1 or self.balance > 1:
            raise ValueError("averaging and input_dropout must be below 1, and balance at most 1")
        if self.learning_rate == 0:
            raise ValueError("learning_rate must be above 0")


@dataclass(frozen=True)
class Recipe:
    name: str
    data: DataConfig
    network: NetworkConfig  # its width and classes follow from the data
    loss: LossConfig
    training: TrainingConfig
    calibration: CalibrationConfig


RECIPES = {
    "default": Recipe(
        "default",
        DataConfig(),
        NetworkConfig(width=0, classes=0, dropout=0.1),
        LossConfig(tau=0.0, gamma=0.0, power=0.0),  # drawing balanced batches takes their place
        TrainingConfig(),
        CalibrationConfig(strength=0.05, search=0.1, rarity=12.0),
    ),
    "paper": Recipe(
        "paper",
        DataConfig(inputs="fields", windows="input", value_tests=0),
        NetworkConfig(width=0, classes=0, readout="average"),
        LossConfig(),
        TrainingConfig(
            pretraining_epochs=5,
            epochs=20,
            final_epochs=0,
            batch_size=128,
            min_steps=1,
            max_steps=0,
            learning_rate=0.001,
            cosine=False,
            weight_decay=0.0,
            balance=0.0,
            input_dropout=0.0,
        ),
        CalibrationConfig(),
    ),
}
SECTIONS = ("data", "network", "loss", "training", "calibration")
FITTED = ("width", "classes")
KINDS = {bool: "true or false", int: "a whole number from 0", float: "a number from 0", str: "text"}


def load_recipe(name: str, file: Path | None = None, **training: int | None) -> Recipe:
    """The named recipe, overridden by the file, and then by the `training` values that are not None."""
    recipe = RECIPES[name]
    if file is not None:
        try:
            recipe = override(recipe, tomllib.loads(file.read_text("utf-8-sig")))
        except OSError as error:
            raise UsageError(f"cannot read {file}: {error.strerror}") from error
        except (ValueError, RecursionError, UsageError) as error:
            raise UsageError(f"{file}: {error}") from error
    return override(
        recipe, {"training": {key: value for key, value in training.items() if value is not None}}
    )


def override(recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    for section, values in changes.items():
        if section not in SECTIONS or not isinstance(values, dict):
            raise UsageError(f"{section} is not a section; settings go under [{'], ['.join(SECTIONS)}]")
        current = getattr(recipe, section)
        kinds = {entry.name: entry.type for entry in fields(current) if entry.name not in FITTED}
        if unknown := sorted(values.keys() - kinds.keys()):
            raise UsageError(f"[{section}] has no setting {unknown[0]}; it has {', '.join(kinds)}")
        try:
            checked = {key: _checked(key, value, kinds[key]) for key, value in values.items()}
            recipe = replace(recipe, **{section: replace(current, **checked)})
        except ValueError as error:
            raise UsageError(f"[{section}] {error}") from error
    return recipe


def _checked(key: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise ValueError(f"{key} must be one of {', '.join(get_args(kind))}")
        return value
    if get_origin(kind) is tuple:
        if not isinstance(value, list):
            raise ValueError(f"{key} must be a list")
        return tuple(_checked(f"each of {key}", item, get_args(kind)[0]) for item in value)
    fits = type(value) is kind or (kind is float and type(value) is int)
    if not fits or (kind in (int, float) and not 0 <= value < math.inf):
        raise ValueError(f"{key} must be {KINDS[kind]}")
    return kind(value)
