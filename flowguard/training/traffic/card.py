"""The general model's card. Every figure in it comes from the run that made the model."""

from collections.abc import Sequence
from typing import Any

import jinja2

from flowguard.model.folder import Model
from flowguard.simulation.rows import CLASSES
from flowguard.training.traffic.labels import Recording
from flowguard.training.traffic.thresholds import ATTACK_SHARE, FALSE_ALARMS


def write_card(model: Model, metrics: dict[str, Any], recordings: Sequence[Recording]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["share"] = lambda value: f"{value:.2f}" if isinstance(value, float) else "-"
    templates.filters["percent"] = lambda value: f"{value:.2%}" if isinstance(value, float) else "-"
    origins: dict[str, set[str]] = {}
    for recording in recordings:
        origins.setdefault(recording.publisher, set()).update(filter(None, [recording.origin]))
    return templates.get_template("card.md.j2").render(
        metrics,
        model=model,
        parameters=sum(weights.numel() for weights in model.network.parameters()),
        attacks=CLASSES[1:],
        false_alarms=FALSE_ALARMS,
        attack_share=ATTACK_SHARE,
        origins={publisher: sorted(origins[publisher]) for publisher in sorted(origins, key=str.lower)},
    )
