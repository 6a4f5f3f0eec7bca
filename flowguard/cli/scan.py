"""The `scan` command."""

import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from flowguard.cli import options
from flowguard.cli.options import Device, Meter, Sensitivity
from flowguard.cli.progress import Display, progress_display, say, warn
from flowguard.cli.status import Status, reading_status, show_result_trouble
from flowguard.errors import UsageError
from flowguard.reports.formats import FOR_PIPES, FOR_TERMINALS, FORMATS, format_of, load_format, render
from flowguard.runtime.files import atomic_output, lasting_lines, writing
from flowguard.runtime.process import share_one_allocator
from flowguard.runtime.start_up import load_arrow_without_pandas, share_cores_with_reader

if TYPE_CHECKING:
    from flowguard.reports.result import Result

output_option = partial(typer.Option, rich_help_panel="Output")
reading_option = partial(typer.Option, rich_help_panel=options.READING)
speed_option = partial(typer.Option, rich_help_panel="Speed")


def scan(
    inputs: options.Inputs,
    format: Annotated[
        str | None,
        output_option(
            "--format",
            metavar="NAME",
            help=f"{', '.join(FORMATS)}.",
            show_default=f"{FOR_TERMINALS} on a terminal, else {FOR_PIPES}",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        output_option("--output", "-o", metavar="FILE", help="Write here. Its suffix gives the format."),
    ] = None,
    keep_all: Annotated[bool, output_option("--all", help="Report benign flows too.")] = False,
    incidents: Annotated[
        bool, output_option("--incidents", help="One record per incident, not per flow.")
    ] = False,
    evidence: Annotated[
        Path | None, output_option(metavar="DIR", help="Save each incident's and case's packets here.")
    ] = None,
    fail_on_alert: Annotated[
        bool, output_option("--fail-on-alert", help="Exit with 1 if anything is flagged.")
    ] = False,
    each: Annotated[
        bool,
        typer.Option(
            "--each",
            help="The inputs are unrelated recordings, not one timeline.",
            rich_help_panel=options.READING,
        ),
    ] = False,
    state: Annotated[
        Path | None,
        reading_option(metavar="DIR", help="For repeated runs: read and report only what is new."),
    ] = None,
    since: Annotated[
        str | None, reading_option(metavar="TIME", help="Judge only flows that start then or later.")
    ] = None,
    until: Annotated[
        str | None, reading_option(metavar="TIME", help="Judge only flows that start before then.")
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
    jobs: Annotated[
        int | None, speed_option(metavar="N", help="How many cores to keep busy.", show_default="all")
    ] = None,
    cluster: Annotated[
        str | None, speed_option(metavar="ADDRESS", help="Score on this Dask scheduler's workers.")
    ] = None,
    no_screen: Annotated[
        bool, speed_option("--no-screen", help="Give every flow to the whole network.")
    ] = False,
) -> None:
    """Find attacks in packet captures and flow exports."""
    share_one_allocator()
    share_cores_with_reader()
    load_arrow_without_pandas()
    import pyarrow

    from flowguard.pipeline.period import period_of
    from flowguard.pipeline.scan import remembering
    from flowguard.pipeline.scan import scan as run_scan
    from flowguard.pipeline.settings import Settings, home_networks

    output = None if output == Path("-") else output
    chosen = _format(format, output)
    settings = Settings(
        reading=options.read_options(meter, timezone, mapping),
        model=model,
        device=device.value,
        sensitivity=sensitivity.value,
        home=home_networks(home_net),
        keep_all=keep_all,
        each=each,
        allow=allow,
        indicators=tuple(indicators or ()),
        evidence=evidence,
        output=output,
        jobs=jobs,
        cluster=cluster,
        screen=not no_screen,
        state=state,
        period=period_of(since, until, timezone),
    )
    if jobs:
        pyarrow.set_cpu_count(jobs)
    is_delivered = False
    with remembering(settings, Display(None)) as run:
        with _destination(output) as stream:  # opened first, so that a long scan does not end on a typo
            with progress_display() as display:
                result = run_scan(inputs, settings, display, run=run)
            with suppress(BrokenPipeError), writing(output or "the results"):
                with lasting_lines(stream) if run else nullcontext():
                    render(result, chosen, stream, incidents)
                stream.flush()
                is_delivered = True
        if run and is_delivered:
            run.commit()
        elif run:
            warn("the output was closed early, so the next run will report these results again")
    _sum_up(result, shown=load_format(chosen).shows_notices and output is None and sys.stdout.isatty())
    alerts = Status.ALERTS if fail_on_alert and result.findings.alerts else Status.DONE
    raise typer.Exit(reading_status(result.inputs) or alerts)


def _format(name: str | None, output: Path | None) -> str:
    if name is not None:
        if name.lower() not in FORMATS:
            raise UsageError(f"{name!r} is not a format; choose from {', '.join(FORMATS)}")
        return name.lower()
    if output is None:
        return FOR_TERMINALS if sys.stdout.isatty() else FOR_PIPES
    chosen = format_of(output) if output.suffix else FOR_PIPES
    if chosen is None:
        raise UsageError(f"the suffix of {output} names no format; add --format, from {', '.join(FORMATS)}")
    return chosen


def _destination(output: Path | None) -> AbstractContextManager[BinaryIO]:
    return atomic_output(output) if output else nullcontext(sys.stdout.buffer)


def _sum_up(result: "Result", shown: bool) -> None:
    """Trouble and the closing count, on stderr."""
    from flowguard.reports.overview import closing_line

    show_result_trouble(result, shown)
    say(closing_line(result))
