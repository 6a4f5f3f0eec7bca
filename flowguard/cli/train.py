"""flowguard train"""

from dataclasses import replace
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
from flowguard.cli.scores import show_scores, show_unseen_recall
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
            metavar="PATH", help="The data's file or folder.", show_default="$FLOWGUARD_DATA, then ./data"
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
    timezone: TimezoneOption = "UTC",
    mapping: MappingOption = None,
) -> None:
    """Train a model on labelled flows, and measure it on rows it has not seen."""
    from flowguard.training.datasets import DATASETS, data_path

    path, out = data_path(data), out or Path("runs", dataset)
    if dataset is DatasetName.traffic:
        if recipe is not RecipeName.default or config:
            raise UsageError(
                "--dataset traffic has its own recipe; use --dataset custom with --recipe or --config"
            )
        _train_general(path, out, seed or 0, epochs, resume, cache, device)
        return

    from flowguard.inference.devices import choose_device
    from flowguard.pipeline.settings import home_networks
    from flowguard.training import run
    from flowguard.training.config import load_recipe
    from flowguard.training.examples import Request

    settings = load_recipe(recipe, config, epochs=epochs, seed=seed)
    options = replace(read_options(Meter.builtin, timezone, mapping), keep_fields=True)
    request, chosen = Request(settings.data, options, home_networks(home_net)), choose_device(device)
    credits = [DATASETS[dataset].credit] if dataset in DATASETS else []
    with progress_display() as display:
        examples, split = run.load_dataset(dataset, path, request, display)
        job = run.Run(dataset.value, settings, out, display, chosen, resume)
        metrics = run.train(
            job, examples, split, f"Trained on {dataset} data with the {recipe} recipe.", credits
        )
    show_scores(metrics)
    say(f"{metrics['measured_on']} macro-F1 {metrics['macro_f1']:.4f}; model, metrics and plots in {out}")


def _train_general(
    data: Path, out: Path, seed: int, epochs: int | None, resume: bool, cache: Path | None, device: Device
) -> None:
    from flowguard.inference.devices import choose_device
    from flowguard.training.traffic.train import train_general

    with progress_display() as display:
        metrics = train_general(data, out, seed, epochs, resume, choose_device(device), display, cache)
    show_unseen_recall(metrics)
    say(f"the model, its card and its metrics are in {out}")
