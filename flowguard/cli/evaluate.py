"""flowguard evaluate"""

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
    timezone: TimezoneOption = None,
    mapping: MappingOption = None,
) -> None:
    """Measure a model on labelled flows.

    On recordings whose publishers trained a general model, its recipe is trained anew for each fold.
    """
    from flowguard.evaluation.metrics import save_metrics
    from flowguard.evaluation.plots import plot_scores
    from flowguard.inference.devices import choose_device
    from flowguard.model.catalog import model_folder
    from flowguard.model.folder import WEIGHTS, load_model
    from flowguard.pipeline.settings import home_networks
    from flowguard.training import evaluate as evaluation
    from flowguard.training.labelled import ReadRequest
    from flowguard.training.recipe import DataConfig

    if out and (out / WEIGHTS).exists():
        raise UsageError(f"{out} holds a model, whose own metrics would be lost; choose another --out")
    folder, chosen = model_folder(model), choose_device(device)
    loaded = load_model(folder)
    record = evaluation.training_record(folder, loaded)
    seen = evaluation.seen_publishers(record, data)
    options, home = read_options(Meter.builtin, timezone, mapping), home_networks(home_net)
    request = ReadRequest(DataConfig(label_column=label_column), options, home, skipped_publishers=seen)
    by_fold = seen and "tuned_from" not in record  # tuning cannot be repeated without the user's traffic
    with progress_display() as display:
        if by_fold:
            say(f"{model} has seen these publishers, so it is trained anew for each fold; this takes minutes")
            recipe = evaluation.recorded_recipe(record, seeds, epochs)
            metrics = evaluation.evaluate_recipe(recipe, data, request, cache, chosen, display)
        else:
            metrics = evaluation.evaluate_model(loaded, data, request, chosen, display)
            if seen:
                warn(f"the model was trained on {len(seen):,} of these publishers, so they are left out")
            trained_on = record["data"].get("training_files", ())
            if name := next((name for name in metrics["data"]["files"] if name in trained_on), None):
                warn(f"the model was trained on rows of a file named {name}, so these scores may be too high")
    if out:
        save_metrics(out, metrics)
    if out and not by_fold:
        plot_scores(out, metrics)
    show_scores(metrics)
