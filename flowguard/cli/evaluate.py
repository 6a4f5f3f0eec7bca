"""flowguard evaluate"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from flowguard.cli.options import (
    CacheOption,
    Device,
    DeviceOption,
    HomeNetOption,
    MappingOption,
    Meter,
    TimezoneOption,
    read_options,
)
from flowguard.cli.progress import progress_display, say, warn
from flowguard.cli.scores import show_scores, show_unseen_recall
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
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Runs to average, when each fold is trained anew.")
    ] = 1,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The length of each of those runs.", show_default="10"),
    ] = None,
    cache: CacheOption = None,
    device: DeviceOption = Device.auto,
    home_net: HomeNetOption = None,
    timezone: TimezoneOption = "UTC",
    mapping: MappingOption = None,
) -> None:
    """Measure a model on labelled flows.

    On recordings whose publishers trained a general model, its recipe is trained anew for each fold.
    """
    from flowguard.inference.devices import choose_device
    from flowguard.model.catalog import model_folder
    from flowguard.model.folder import WEIGHTS, load_model
    from flowguard.pipeline.settings import home_networks
    from flowguard.training import evaluation
    from flowguard.training.config import DataConfig
    from flowguard.training.examples import Request
    from flowguard.training.traffic.evaluate import evaluate_recipe, has_seen

    if out and (out / WEIGHTS).exists():
        raise UsageError(f"{out} holds a model, whose own metrics would be lost; choose another --out")
    folder = model_folder(model)
    if has_seen(folder, data):
        say(f"{model} has seen these publishers, so it is trained anew for each fold; this takes minutes")
        with progress_display() as display:
            metrics = evaluate_recipe(data, range(seeds), epochs, cache, choose_device(device), display)
        if out:
            evaluation.save_metrics(out, metrics)
        show_unseen_recall(metrics)
        return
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
