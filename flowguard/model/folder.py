"""A model on disk: weights.safetensors, config.json and a card. Opening one never runs code."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn

from flowguard.errors import ModelError, OutputError
from flowguard.features.preprocessing import Preprocessing
from flowguard.model.autoencoder import Decoder
from flowguard.model.calibration import Calibration
from flowguard.model.network import FusionNet, NetworkConfig
from flowguard.runtime.files import atomic_output

FORMAT_VERSION = 1
CONFIG, WEIGHTS, CARD = "config.json", "weights.safetensors", "README.md"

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


def save_model(model: Model, folder: Path) -> None:
    """Matrices are stored as float16, which halves the file; so measure the model that `load_model` gives."""
    tensors = {
        name: (values.half() if values.dim() > 1 else values).cpu().contiguous()
        for name, values in _modules(model).state_dict().items()
    }
    weights = save(tensors)
    config = {
        "format_version": FORMAT_VERSION,
        "name": model.name,
        "summary": model.summary,
        "classes": model.classes,
        "inputs": model.inputs,
        "window_order": model.window_order,
        "network": asdict(model.network.config),
        "decoder": model.decoder is not None,
        "novelty_limit": model.novelty_limit,
        "calibration": asdict(model.calibration),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "preprocessing": model.preprocessing.to_json(),
    }
    files = {WEIGHTS: weights, CONFIG: (json.dumps(config, indent=1) + "\n").encode()}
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
        config = json.loads((folder / CONFIG).read_bytes())
        if config["format_version"] != FORMAT_VERSION:
            raise ModelError(
                f"the model in {folder} has format version {config['format_version']}, "
                f"and this flowguard reads version {FORMAT_VERSION}"
            )
        weights = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != config["weights_sha256"]:
            raise ValueError(f"{WEIGHTS} does not match its checksum")
        card = folder / CARD
        model = _build(config, card.read_text("utf-8", "replace") if card.is_file() else "")
        _modules(model).eval().load_state_dict(load(weights))
    except OSError as error:
        raise ModelError(f"cannot open the model in {folder}: {error.filename}: {error.strerror}") from error
    except json.JSONDecodeError as error:
        raise ModelError(f"the model in {folder} is damaged: {CONFIG} is not JSON") from error
    except KeyError as error:
        raise ModelError(f"the model in {folder} is damaged: {CONFIG} lacks {error}") from error
    except (ValueError, TypeError, IndexError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"the model in {folder} is damaged: {' '.join(str(error).split())[:200]}") from error
    return model


def _build(config: dict[str, Any], card: str) -> Model:
    shape = NetworkConfig(**config["network"] | {"encoder": tuple(config["network"]["encoder"])})
    with torch.random.fork_rng(devices=[]):  # opening a model must not disturb a seeded run
        network, decoder = FusionNet(shape), Decoder(shape) if config["decoder"] else None
    model = Model(
        name=config["name"],
        network=network,
        preprocessing=Preprocessing.from_json(config["preprocessing"]),
        classes=tuple(config["classes"]),
        inputs=config["inputs"],
        window_order=config["window_order"],
        calibration=Calibration(**config["calibration"]),
        decoder=decoder,
        novelty_limit=config["novelty_limit"],
        summary=config["summary"],
        card=card,
    )
    if model.preprocessing.width != shape.width:
        raise ValueError("its preprocessing does not fit its network")
    if len(model.classes) != shape.classes or len(model.calibration.bias) not in (0, shape.classes):
        raise ValueError("its classes do not fit its network")
    if "benign" not in model.classes:
        raise ValueError("none of its classes is benign")
    if not model.calibration.temperature > 0:
        raise ValueError("its temperature is not positive")
    if model.inputs not in get_args(Inputs) or model.window_order not in get_args(WindowOrder):
        raise ValueError("its kind of inputs or of windows is unknown")
    return model


def _modules(model: Model) -> nn.Module:
    decoder = {} if model.decoder is None else {"decoder": model.decoder}
    return nn.ModuleDict({"network": model.network, **decoder})
