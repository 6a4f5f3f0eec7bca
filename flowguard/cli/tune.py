"""flowguard tune"""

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
from flowguard.cli.progress import progress_display, say
from flowguard.cli.status import reading_status, show_trouble
from flowguard.errors import InputError, UsageError


def tune(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="NORMAL_TRAFFIC...",
            help="Captures or flow exports of your ordinary traffic.",
            show_default=False,
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    model: Annotated[str, typer.Option(metavar="NAME|DIR", help="The model to start from.")] = "general",
    attacks: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Recordings of your own attacks, with a labels.csv.")
    ] = None,
    allow: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rules for what is normal even where the model is sure it is not."),
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, metavar="N", show_default="10")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, metavar="N")] = 0,
    device: DeviceOption = Device.auto,
    home_net: HomeNetOption = None,
    timezone: TimezoneOption = None,
    mapping: MappingOption = None,
) -> None:
    """Fit a model to your network, so that its ordinary traffic stops raising alerts."""
    from flowguard.evaluation.metrics import save_metrics
    from flowguard.evaluation.recordings import read_labels
    from flowguard.incidents.allow import load_allow_list
    from flowguard.inference.devices import choose_device
    from flowguard.model.catalog import model_folder
    from flowguard.model.folder import load_model, make_folder, save_model
    from flowguard.pipeline.settings import home_networks
    from flowguard.readers.reading import read_table
    from flowguard.training import tuning
    from flowguard.training.card import write_card
    from flowguard.training.evaluate import training_record

    home, chosen, source = home_networks(home_net), choose_device(device), model_folder(model)
    if out.resolve() == source.resolve():
        raise UsageError(f"--out would overwrite the model being tuned, in {source}; choose another folder")
    base, options = load_model(source), read_options(Meter.builtin, timezone, mapping)
    named_normal = load_allow_list(allow, base.classes) if allow else None
    with progress_display() as display:
        display.stage("Reading")
        normal, reports = read_table(inputs, options, display.notice)
        if all(report.error for report in reports):
            raise InputError("; ".join(f"{report.path}: {report.error}" for report in reports))
        show_trouble(reports)
        recordings = read_labels(attacks) if attacks else []
        labelled = [recording.read(options) for recording in recordings]
        make_folder(out)
        tuned, counts = tuning.tune(base, normal, labelled, home, epochs, seed, chosen, display, named_normal)
    # What the model has now seen, so that `evaluate` does not score it on that.
    seen = training_record(source, base)["data"]
    files = [*(Path(report.path).name for report in reports), *(one.path.name for one in recordings)]
    data = {
        "publishers": sorted({*seen.get("publishers", ()), *(one.publisher for one in recordings)}),
        "training_files": sorted({*seen.get("training_files", ()), *files}),
    }
    metrics = counts | {"tuned_from": base.name, "attack_recordings": len(recordings), "data": data}
    summary = f"{base.name}, tuned on {counts['flows']:,} flows of one network."
    tuned = replace(tuned, name=out.resolve().name, summary=summary)
    save_model(replace(tuned, card=write_card("tuned", tuned, metrics)), out)
    save_metrics(out, metrics)
    say(
        f"of {counts['flows']:,} normal flows, {counts['flagged_before']:,} were flagged and "
        f"{counts['flagged_after']:,} are now; scan with --model {out}"
    )
    raise typer.Exit(reading_status(reports))
