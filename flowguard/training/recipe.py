"""Every setting of `flowguard train`, the recipes, and the TOML file that overrides them."""

import tomllib
from dataclasses import asdict, astuple, dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta

from flowguard.errors import UsageError
from flowguard.evaluation.splits import SplitConfig
from flowguard.model.config import NetworkConfig
from flowguard.model.folder import WindowOrder

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
BatchSize = Annotated[int, Meta(ge=2)]
Number = Annotated[float, Meta(ge=0, le=1e9)]
Rate = Annotated[float, Meta(gt=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]
BelowOne = Annotated[float, Meta(ge=0, lt=1)]

FULL_EPOCHS = 10  # of the general recipe: so many spend its whole budget


@dataclass(frozen=True)
class DataConfig(SplitConfig):
    label_column: str = ""  # found by its name if empty
    # For `custom`, auto is behaviour if the flows have addresses and times. Otherwise it is fields.
    inputs: Literal["auto", "fields", "behaviour"] = "auto"
    drop: tuple[str, ...] = ()  # fields to leave out
    optional: tuple[str, ...] = ()  # fields that an input may lack; some training rows have them hidden
    windows: WindowOrder = "client"  # without addresses and times, client is alone
    value_tests: Count = 256  # yes-or-no inputs of each kind: above a cut, and equal to a value


@dataclass(frozen=True)
class LossConfig:
    """The paper's values. With `tau`, `gamma` and `power` at 0 the loss is cross-entropy (Eq. 25)."""

    tau: Number = 0.7  # strength of the logit adjustment
    gamma: Number = 2.0  # focusing
    decay: Share = 0.3  # lambda, of the moving class frequency
    beta: Share = 0.5  # the dynamic weight's share; the rest is static
    power: Number = 0.3  # a class's weight is its frequency to minus this power


@dataclass(frozen=True)
class TrainingConfig:
    seed: Count = 0
    pretraining_epochs: Count = 2
    epochs: Positive = 5
    patience: Count = 3  # epochs without a better validation score; 0 never stops early
    final_epochs: Count = 4  # afterwards, on the training and validation rows together
    batch_size: BatchSize = 256
    # An epoch draws as many windows as there are training rows, within these limits (0: no upper limit).
    min_steps: Positive = 30
    max_steps: Count = 2000
    learning_rate: Rate = 0.003
    cosine: bool = True  # warm up, then anneal to 0; otherwise constant
    weight_decay: Number = 0.05  # decoupled, on matrices only
    averaging: BelowOne = 0.0  # decay per step of a moving average of the weights, which is what is kept
    precision: Literal["auto", "mixed", "float32"] = "auto"
    balance: Share = 0.5  # a row is drawn in proportion to its class's size to minus this power
    run_length: Positive = 1  # without balance, windows are drawn in runs this long, which share their rows
    input_dropout: BelowOne = 0.3
    input_noise: Number = 0.0  # in standard deviations; it hides a laboratory's exact values


@dataclass(frozen=True)
class CalibrationConfig:
    # The log prior's strength is sought within `search` either side of `strength`.
    strength: Number = 0.5
    search: Number = 1.0
    # A class's logit loses this, divided by its training rows: from three examples, most verdicts are wrong.
    rarity: Number = 0.0


@dataclass(frozen=True)
class Budget:
    simulated_scenes: Positive = 20_000
    brief_scenes: Positive = 100_000
    recorded_scenes: Positive = 2000  # for each fold
    autoencoder_steps: Positive = 300
    simulated_steps: Positive = 4000
    recorded_steps: Positive = 800
    window_steps: Positive = 300
    distilling_steps: Positive = 800
    tree_rows: Positive = 100_000


@dataclass(frozen=True)
class GeneralConfig:
    seeds: Positive = 3  # runs on the same scenes, that the figures and thresholds are taken from
    teachers: Positive = 3  # networks of one seed, whose mean logits the network that is kept learns
    brief_share: Share = 0.4  # of the simulated examples: from scenes of a few flows, told by their openings
    # Of all the examples, once the recordings join in: from scenes of them, and from them as they are.
    recorded_share: Share = 0.12
    plain_share: Share = 0.2
    attack_share: Share = 0.25  # of each of those
    crowded_share: Share = 0.15  # of all the examples: moved onto a busier host
    mistake_weight: Number = 10.0  # added to a real ordinary flow that the simulation alone would flag
    # Of the stages on single flows. `training` has those of the stages on windows.
    flow_batch_size: BatchSize = 512
    simulated_rate: Rate = 0.003
    recorded_rate: Rate = 0.001
    distilling_rate: Rate = 0.001


@dataclass(frozen=True)
class Recipe:
    name: str
    network: NetworkConfig  # its width and classes follow from the data
    loss: LossConfig
    training: TrainingConfig
    data: DataConfig = field(default_factory=DataConfig)
    calibration: CalibrationConfig = field(default_factory=CalibrationConfig)
    budget: Budget = field(default_factory=Budget)
    general: GeneralConfig = field(default_factory=GeneralConfig)

    def __post_init__(self) -> None:
        if self.general.recorded_share + self.general.plain_share > 1:
            raise ValueError("recorded_share and plain_share must not add up to more than 1")
        if self.on_scenes and min(self.spent.simulated_scenes // 4, self.spent.recorded_scenes) < 10:
            raise ValueError("the run must make at least 40 simulated_scenes and 10 recorded_scenes")

    @property
    def on_scenes(self) -> bool:
        """Whether it trains on scenes and is measured by folds, or on a split of labelled rows."""
        return self.name == "general"

    @property
    def spent(self) -> Budget:
        """Scenes are made as needed, so an epoch is a tenth of the budget of scenes and of steps."""
        return Budget(*(max(size * self.training.epochs // FULL_EPOCHS, 1) for size in astuple(self.budget)))

    def settings(self) -> dict[str, dict[str, Any]]:
        """Those that have an effect in this recipe, by section."""
        unused = SPLIT_ONLY if self.on_scenes else SCENES_ONLY
        return {
            section: {key: value for key, value in values.items() if key not in unused}
            for section, values in asdict(self).items()
            if section != "name" and section not in unused
        }


SCENES_ONLY = ("budget", "general")
SPLIT_ONLY = (
    *("data", "calibration", "pretraining_epochs", "patience", "final_epochs"),
    *("min_steps", "max_steps", "balance", "run_length"),
)
FITTED = ("width", "classes")
RECIPES = {
    "default": Recipe(
        "default",
        NetworkConfig(width=0, classes=0, dropout=0.1),
        LossConfig(tau=0.0, gamma=0.0, power=0.0),  # drawing balanced batches takes their place
        TrainingConfig(),
        calibration=CalibrationConfig(strength=0.05, search=0.1, rarity=12.0),
    ),
    "paper": Recipe(
        "paper",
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
        DataConfig(inputs="fields", windows="input", value_tests=0),
    ),
    "general": Recipe(
        "general",
        # The paper's sizes cost three times as much, and find no more.
        NetworkConfig(width=0, classes=0, encoder=(256, 128), layers=1, dropout=0.05),
        # More focusing stops pushing easy flows apart, and recall at rare false alarms needs their order.
        LossConfig(tau=0.3, gamma=0.25),
        TrainingConfig(
            epochs=FULL_EPOCHS,
            learning_rate=0.0004,
            weight_decay=0.2,
            averaging=0.99,
            input_dropout=0.1,
            input_noise=0.3,
        ),
    ),
}


def load_recipe(name: str, file: Path | None = None, **training: int | None) -> Recipe:
    """The named recipe, overridden by the file, and then by the `training` values that are not None."""
    recipe, given = RECIPES[name], {key: value for key, value in training.items() if value is not None}
    if recipe.on_scenes and "epochs" in given:  # a short experiment
        recipe = override(recipe, {"general": {"seeds": 1, "teachers": 1}})
    if file is not None:
        try:
            recipe = override(recipe, tomllib.loads(file.read_text("utf-8-sig")))
        except OSError as error:
            raise UsageError(f"cannot read {file}: {error.strerror}") from error
        except (ValueError, RecursionError, UsageError) as error:
            raise UsageError(f"{file}: {error}") from error
    return override(recipe, {"training": given})


def override(recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    settings = recipe.settings()
    for section, values in changes.items():
        if section not in settings or not isinstance(values, dict):
            raise UsageError(
                f"{section} is not a section of the {recipe.name} recipe; it has [{'], ['.join(settings)}]"
            )
        known = [key for key in settings[section] if key not in FITTED]
        if unknown := sorted(values.keys() - known):
            raise UsageError(f"[{section}] has no setting {unknown[0]}; it has {', '.join(known)}")
        try:
            recipe = replace(recipe, **{section: _changed(getattr(recipe, section), values)})
        except ValueError as error:
            raise UsageError(f"[{section}] {error}") from error
    return recipe


def _changed(section: Any, values: dict[str, Any]) -> Any:
    kinds, checked = {entry.name: entry.type for entry in fields(section)}, {}
    for key, value in values.items():
        try:
            checked[key] = msgspec.convert(value, kinds[key])
        except msgspec.ValidationError as error:
            choices = get_args(kinds[key]) if get_origin(kinds[key]) is Literal else ()
            reason = f"it must be one of {', '.join(choices)}" if choices else error
            raise ValueError(f"{key}: {reason}") from error
    return replace(section, **checked)
