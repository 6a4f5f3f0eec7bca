"""A model on disk: weights.safetensors, config.json and a card. Opening one never runs code."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn

from flowguard.classes import BENIGN
from flowguard.errors import ModelError, OutputError
from flowguard.features.preprocessing import Preprocessing
from flowguard.model.autoencoder import Decoder
from flowguard.model.calibration import Calibration
from flowguard.model.network import FusionNet, NetworkConfig
from flowguard.model.screen import Screen, ScreenConfig
from flowguard.runtime.files import atomic_output

# 2 brought the openings' inputs and the calibration's emphasis, and 3 the screen. All open as they are.
FORMAT_VERSION = 3
CONFIG, WEIGHTS, CARD = "config.json", "weights.safetensors", "README.md"
# Features that models of the first release know by another name.
RENAMED_FEATURES = {
    "couple_clients_minute": "twoway_clients_minute",
    "couple_ports_minute": "twoway_ports_minute",
}

Inputs = Literal["behaviour", "fields"]  # computed from the flow table, or an export's own columns
WindowOrder = Literal["client", "input", "alone"]


@dataclass(frozen=True)
class Model:
    name: str
    network: FusionNet
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    inputs: Inputs
    window_order: WindowOrder
    calibration: Calibration
    # A flow whose reconstruction error passes the limit is far from the training data.
    decoder: Decoder | None = None
    novelty_limit: float | None = None
    summary: str = ""  # one line, for the list of models
    card: str = ""  # Markdown
    screen: Screen | None = None  # distilled from this very network, so it goes when the network changes


@dataclass(frozen=True)
class _Config:
    """config.json. msgspec checks each value against its type here, as it reads them."""

    format_version: int
    name: str
    summary: str
    classes: tuple[str, ...]
    inputs: Inputs
    window_order: WindowOrder
    network: NetworkConfig
    decoder: bool
    novelty_limit: float | None
    calibration: Calibration
    weights_sha256: str
    preprocessing: Preprocessing
    screen: ScreenConfig | None = None


def _plain_values(source: Model | _Config) -> dict[str, Any]:
    """The fields that a Model and its config.json hold alike: all that they share but the modules."""
    names = {field.name for field in fields(Model)} & {field.name for field in fields(_Config)}
    return {name: getattr(source, name) for name in names - {"network", "decoder", "screen"}}


def save_model(model: Model, folder: Path) -> None:
    """Matrices are stored as float16, which halves the file; so measure the model that `load_model` gives."""
    tensors = {
        name: (values.half() if values.dim() > 1 else values).cpu().contiguous()
        for name, values in _modules(model).state_dict().items()
    }
    weights = save(tensors)
    config = _Config(
        format_version=FORMAT_VERSION,
        network=model.network.config,
        decoder=model.decoder is not None,
        screen=None if model.screen is None else model.screen.config,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        **_plain_values(model),
    )
    files = {WEIGHTS: weights, CONFIG: (json.dumps(asdict(config), indent=1) + "\n").encode()}
    if model.card:
        files[CARD] = model.card.encode()
    make_folder(folder)
    for name, content in files.items():
        with atomic_output(folder / name) as file:
            file.write(content)


def make_folder(folder: Path) -> None:
    """A model may replace a model, but not a README.md or config.json that belongs to something else."""
    config = folder / CONFIG
    try:
        holds_model = config.is_file() and b"weights_sha256" in config.read_bytes()
        if not holds_model and (config.exists() or (folder / CARD).exists()):
            raise OutputError(
                f"{folder} has a {CARD} or {CONFIG} that is not a model's; choose another folder"
            )
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot create the folder {folder}: {error.strerror}") from error


def load_model(folder: Path) -> Model:
    """The model, on the CPU, in float32 and in evaluation mode."""
    try:
        saved = json.loads((folder / CONFIG).read_bytes())
        if saved["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"the model in {folder} has format version {saved['format_version']!r}, "
                f"and this flowguard reads versions up to {FORMAT_VERSION}"
            )
        config, weights = _checked(saved), (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != config.weights_sha256:
            raise ValueError(f"{WEIGHTS} does not match its checksum")
        card = folder / CARD
        model = _build(config, card.read_text("utf-8", "replace") if card.is_file() else "")
        _modules(model).eval().load_state_dict(load(weights))
        # A ReLU, or the screen, might keep such a weight from ever showing in the logits.
        if not all(np.isfinite(values.numpy()).all() for values in _modules(model).state_dict().values()):
            raise ValueError("its weights hold NaN or infinity")
    except OSError as error:
        raise ModelError(f"cannot open the model in {folder}: {error.filename}: {error.strerror}") from error
    except json.JSONDecodeError as error:
        raise ModelError(f"the model in {folder} is damaged: {CONFIG} is not JSON") from error
    except KeyError as error:
        raise ModelError(f"the model in {folder} is damaged: {CONFIG} lacks {error}") from error
    except (ValueError, TypeError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"the model in {folder} is damaged: {' '.join(str(error).split())[:200]}") from error
    return model


def _checked(saved: dict[str, Any]) -> _Config:
    if saved["inputs"] == "behaviour":  # an export's own columns keep their names
        saved["preprocessing"] = _with_current_names(saved["preprocessing"])
    config = msgspec.convert(saved, _Config)
    for section in ("network", "calibration", "preprocessing"):  # msgspec would pass over a misspelt key
        if unknown := saved[section].keys() - vars(getattr(config, section)).keys():
            raise ValueError(f"its {section} has the unknown key {min(unknown)!r}")
    shape, calibration = config.network, config.calibration
    if config.preprocessing.width != shape.width:
        raise ValueError("its preprocessing does not fit its network")
    if len(config.classes) != shape.classes or len(calibration.bias) not in (0, shape.classes):
        raise ValueError("its classes do not fit its network")
    if BENIGN not in config.classes:
        raise ValueError("none of its classes is benign")
    if config.screen and config.inputs != "behaviour":
        raise ValueError("only a model of behaviour can have a screen")
    calibration.check()
    return config


def _with_current_names(preprocessing: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(preprocessing)  # as text, since a name may stand in any of its lists
    for old, new in RENAMED_FEATURES.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    return json.loads(text)


def _build(config: _Config, card: str) -> Model:
    with torch.random.fork_rng(devices=[]):  # opening a model must not disturb a seeded run
        network, decoder = FusionNet(config.network), Decoder(config.network) if config.decoder else None
        screen = Screen(config.screen, config.network) if config.screen else None
    return Model(network=network, decoder=decoder, screen=screen, card=card, **_plain_values(config))


def _modules(model: Model) -> nn.Module:
    modules = {"network": model.network, "decoder": model.decoder, "screen": model.screen}
    return nn.ModuleDict({name: module for name, module in modules.items() if module is not None})
