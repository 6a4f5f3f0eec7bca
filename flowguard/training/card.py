"""A model's card, from a template in `cards/`. Every figure in it comes from the run that made the model."""

import re
from typing import Any

import jinja2

from flowguard.model.folder import Model


def write_card(template: str, model: Model, metrics: dict[str, Any], **context: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "cards"), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters |= {
        "share": lambda value: f"{value:.2f}" if isinstance(value, float) else "-",
        "percent": lambda value: f"{value:.2%}" if isinstance(value, float) else "-",
        "thousands": "{:,}".format,
        "totals": totals,
        "plain": _plain,
    }
    card = templates.get_template(f"{template}.md.j2")
    return card.render(metrics, metrics=metrics, model=model, **context)


def totals(metrics: dict[str, Any]) -> str:
    names = {"accuracy": "accuracy", "attacks_flagged": "attacks flagged", "benign_flagged": "benign flagged"}
    return ", ".join(f"{name} {metrics[key]:.2%}" for key, name in names.items() if metrics[key] is not None)


def _plain(text: str) -> str:
    """Names from the data stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|])", r"\\\1", " ".join(text.split()))
