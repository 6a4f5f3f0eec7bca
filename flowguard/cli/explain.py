"""The `explain` command."""

import sys
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer

from flowguard.cli import options
from flowguard.cli.options import Device, Meter, Sensitivity
from flowguard.cli.progress import progress_display
from flowguard.cli.status import reading_status, show_result_trouble
from flowguard.runtime.files import writing
from flowguard.runtime.process import share_one_allocator
from flowguard.runtime.start_up import load_arrow_without_pandas


class View(StrEnum):
    table = "table"
    json = "json"


def explain(
    inputs: options.Inputs,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="The host to explain, by address or name.", show_default=False),
    ],
    peer: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Weigh its conversation with this host, by address or name."),
    ] = None,
    format: Annotated[
        View | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="How to answer.",
            show_default="table on a terminal, else json",
        ),
    ] = None,
    meter: options.MeterOption = Meter.builtin,
    timezone: options.TimezoneOption = None,
    mapping: options.MappingOption = None,
    model: options.ModelOption = "auto",
    sensitivity: options.SensitivityOption = Sensitivity.normal,
    allow: options.AllowOption = None,
    indicators: options.IndicatorsOption = None,
    home_net: options.HomeNetOption = None,
    device: options.DeviceOption = Device.auto,
) -> None:
    """Tell who a host is, what it did, and why it was flagged or not."""
    share_one_allocator()
    load_arrow_without_pandas()
    from flowguard.incidents.dossier.subject import Party
    from flowguard.pipeline.settings import Settings, home_networks

    parties = Party("--host", host), None if peer is None else Party("--peer", peer)
    settings = Settings(
        reading=options.read_options(meter, timezone, mapping),
        model=model,
        device=device.value,
        sensitivity=sensitivity.value,
        home=home_networks(home_net),
        allow=allow,
        indicators=tuple(indicators or ()),
    )
    from flowguard.pipeline.explain import explain as run_explain
    from flowguard.reports.dossier.document import write_document
    from flowguard.reports.dossier.view import write_view

    with progress_display() as display:
        dossier, result = run_explain(inputs, *parties, settings, display)
    as_table = format == View.table if format else sys.stdout.isatty()
    with suppress(BrokenPipeError), writing("the results"):
        (write_view if as_table else write_document)(dossier, result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    show_result_trouble(result, shown=as_table and sys.stdout.isatty())
    raise typer.Exit(reading_status(result.inputs))
