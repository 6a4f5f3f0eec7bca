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

CARD = """# {name}

{summary}

Of those flows, {base} flagged {flagged_before:,} and this model flags {flagged_after:,}.
They were its training data, so scan another day's traffic to see the real gain.
It was also given {attacks} recording(s) of labelled attacks.
For its classes, limits and credit, see `flowguard models general`.
"""


def tune(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="NORMAL_TRAFFIC...",
            help="Captures or flow exports that hold no attack.",
            show_default=False,
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    model: Annotated[str, typer.Option(metavar="NAME|DIR", help="The model to start from.")] = "general",
    attacks: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Recordings of your own attacks, with a labels.csv.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, metavar="N", show_default="10")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, metavar="N")] = 0,
    device: DeviceOption = Device.auto,
    home_net: HomeNetOption = None,
    timezone: TimezoneOption = "UTC",
    mapping: MappingOption = None,
) -> None:
    """Fit a model to your network, so that its ordinary traffic stops raising alerts."""
    from flowguard.inference.devices import choose_device
    from flowguard.model.catalog import model_folder
    from flowguard.model.folder import load_model, make_folder, save_model
    from flowguard.pipeline.settings import home_networks
    from flowguard.readers.reading import read_table
    from flowguard.training.traffic import tune as tuning
    from flowguard.training.traffic.labels import read_labels

    home, chosen, source = home_networks(home_net), choose_device(device), model_folder(model)
    if out.resolve() == source.resolve():
        raise UsageError(f"--out would overwrite the model being tuned, in {source}; choose another folder")
    base = load_model(source)
    with progress_display() as display:
        display.stage("Reading")
        normal, reports = read_table(inputs, read_options(Meter.builtin, timezone, mapping))
        if all(report.error for report in reports):
            raise InputError("; ".join(f"{report.path}: {report.error}" for report in reports))
        show_trouble(reports)
        labelled = [recording.read() for recording in read_labels(attacks)] if attacks else []
        make_folder(out)
        tuned, counts = tuning.tune(
            base, tuning.Lesson(normal, home, labelled), epochs, seed, chosen, display
        )
    name, summary = out.resolve().name, f"{base.name}, tuned on {counts['flows']:,} flows of one network."
    card = CARD.format(name=name, summary=summary, base=base.name, attacks=len(labelled), **counts)
    save_model(replace(tuned, name=name, summary=summary, card=card), out)
    say(
        f"of {counts['flows']:,} normal flows, {counts['flagged_before']:,} were flagged and "
        f"{counts['flagged_after']:,} are now; scan with --model {out}"
    )
    raise typer.Exit(reading_status(reports))
