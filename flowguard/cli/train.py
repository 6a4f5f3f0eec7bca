"""flowguard train"""

from enum import StrEnum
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
from flowguard.cli.progress import progress_display, say
from flowguard.cli.scores import show_scores
from flowguard.errors import UsageError


class DatasetName(StrEnum):
    unsw = "unsw"
    nf_unsw = "nf-unsw"
    nf_cse = "nf-cse"
    cic = "cic"
    traffic = "traffic"
    custom = "custom"


class RecipeName(StrEnum):
    default = "default"
    paper = "paper"


def train(
    dataset: Annotated[
        DatasetName,
        typer.Option(
            help="A published data set; custom for your own labelled flows; traffic for a general model."
        ),
    ],
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="The data's file or folder. unsw is downloaded if there is none.",
            show_default="$FLOWGUARD_DATA, then ./data",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The model folder to write.", show_default="runs/DATASET"),
    ] = None,
    recipe: Annotated[
        RecipeName, typer.Option(help="paper is the method as published.")
    ] = RecipeName.default,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file that overrides the recipe's settings.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most epochs to train for.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32, metavar="N", show_default="0")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run that was stopped in --out.")
    ] = False,
    cache: CacheOption = None,
    device: DeviceOption = Device.auto,
    home_net: HomeNetOption = None,
    timezone: TimezoneOption = None,
    mapping: MappingOption = None,
) -> None:
    """Train a model on labelled flows, and measure it on rows it has not seen."""
    from flowguard.inference.devices import choose_device
    from flowguard.pipeline.settings import home_networks
    from flowguard.training.datasets import DATASETS, data_path, load_dataset, local_or_downloaded_unsw
    from flowguard.training.labelled import ReadRequest
    from flowguard.training.recipe import load_recipe
    from flowguard.training.run import Run, train_on_scenes, train_on_split

    path, out, general = data_path(data), out or Path("runs", dataset), dataset is DatasetName.traffic
    if general and recipe is not RecipeName.default:
        raise UsageError(f"--dataset traffic has its own recipe; use --dataset custom with --recipe {recipe}")
    settings = load_recipe("general" if general else recipe, config, epochs=epochs, seed=seed)
    request = ReadRequest(
        settings.data, read_options(Meter.builtin, timezone, mapping), home_networks(home_net)
    )
    with progress_display() as display:
        run = Run(dataset.value, settings, out, display, choose_device(device), resume)
        if dataset is DatasetName.unsw and data is None:
            path = local_or_downloaded_unsw(path, display)
        if general:
            metrics = train_on_scenes(run, path, request, cache)
            outcome = "the model, its card and its metrics are"
        else:
            summary = f"Trained on {dataset} data with the {recipe} recipe."
            credits = [DATASETS[dataset].credit] if dataset in DATASETS else []
            metrics = train_on_split(run, *load_dataset(dataset, path, request, display), summary, credits)
            outcome = f"{metrics['measured_on']} macro-F1 {metrics['macro_f1']:.4f}; model, metrics and plots"
    show_scores(metrics)
    say(f"{outcome} in {out}")
