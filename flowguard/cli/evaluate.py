"""flowguard evaluate"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from flowguard.cli.options import (
    Device,
    DeviceOption,
    HomeNetOption,
    MappingOption,
    Meter,
    TimezoneOption,
    read_options,
)
from flowguard.cli.progress import progress_display, warn
from flowguard.cli.scores import show_scores
from flowguard.errors import UsageError


def evaluate(
    model: Annotated[str, typer.Option(metavar="NAME|DIR", help="A shipped model, or a model's folder.")],
    data: Annotated[
        Path, typer.Option(metavar="PATH", help="Flows with a label column, or a folder with a labels.csv.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write metrics.json and plots here.")
    ] = None,
    label_column: Annotated[
        str, typer.Option(metavar="NAME", help="The column of labels.", show_default="found by its name")
    ] = "",
    device: DeviceOption = Device.auto,
    home_net: HomeNetOption = None,
    timezone: TimezoneOption = "UTC",
    mapping: MappingOption = None,
) -> None:
    """Measure a model on labelled flows."""
    from flowguard.model.catalog import model_folder
    from flowguard.model.devices import choose_device
    from flowguard.model.folder import WEIGHTS, load_model
    from flowguard.pipeline.settings import home_networks
    from flowguard.training import evaluation
    from flowguard.training.config import DataConfig
    from flowguard.training.examples import Request

    if out and (out / WEIGHTS).exists():
        raise UsageError(f"{out} holds a model, whose own metrics would be lost; choose another --out")
    folder = model_folder(model)
    options = replace(read_options(Meter.builtin, timezone, mapping), keep_fields=True)
    request = Request(DataConfig(label_column=label_column), options, home_networks(home_net))
    with progress_display() as display:
        display.stage("Evaluating")
        metrics, examples = evaluation.evaluate(load_model(folder), data, request, choose_device(device))
    for notice in examples.notices:
        warn(notice)
    if seen := [name for name in metrics["data"]["files"] if name in evaluation.trained_on(folder)]:
        warn(f"the model was trained on rows of a file named {seen[0]}, so these scores may be too high")
    if out:
        evaluation.write_metrics(out, metrics)
    show_scores(metrics)
