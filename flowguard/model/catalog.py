"""The shipped models, and which of them an input gets."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.errors import ModelError
from flowguard.features.fields import layout_of
from flowguard.model.folder import CONFIG, Model, load_model

GENERAL = "general"
_PACKAGE = Path(__file__).parents[1]


def shipped_models() -> dict[str, Path]:
    """They lie inside the package in a wheel, and beside it in a checkout."""
    root = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"
    return {config.parent.name: config.parent for config in sorted(root.glob(f"*/{CONFIG}"))}


def open_model(name_or_folder: str | Path) -> Model:
    return load_model(model_folder(name_or_folder))


def model_folder(name_or_folder: str | Path) -> Path:
    """A shipped model's name wins over a folder of the same name, which is then written `./name`."""
    shipped = shipped_models()
    if isinstance(name_or_folder, str) and name_or_folder in shipped:
        return shipped[name_or_folder]
    if not Path(name_or_folder).is_dir():
        raise ModelError(
            f"no model {name_or_folder}: give a model's folder, or one of: {', '.join(shipped) or 'none'}"
        )
    return Path(name_or_folder)


def has_context(flows: pa.Table) -> bool:
    """Whether the flows have addresses and times."""
    return all(pc.any(flows[name].is_valid()).as_py() for name in ("start", "src_ip", "dst_ip"))


def auto_choice(flows: pa.Table) -> str:
    """An input with addresses and times is someone's network. A benchmark's layout without gets its model."""
    layout = layout_of(flows)
    return layout if layout in ("unsw", "nf") and not has_context(flows) else GENERAL
