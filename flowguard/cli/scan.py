"""The `scan` command."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from flowguard.cli import options
from flowguard.cli.options import Device, Meter
from flowguard.cli.progress import progress_display, say, warn
from flowguard.cli.status import Status, reading_status, show_trouble
from flowguard.errors import UsageError
from flowguard.reports.formats import FORMATS, format_of
from flowguard.runtime.files import atomic_output, writing

if TYPE_CHECKING:
    from flowguard.reports.result import Result

OUTPUT, SPEED = "Output", "Speed"


class Sensitivity(StrEnum):
    low = "low"
    normal = "normal"
    high = "high"


def scan(
    inputs: options.Inputs,
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help=f"{', '.join(FORMATS)}.",
            show_default="table on a terminal, else jsonl",
            rich_help_panel=OUTPUT,
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write here. Its suffix gives the format.",
            rich_help_panel=OUTPUT,
        ),
    ] = None,
    keep_all: Annotated[
        bool, typer.Option("--all", help="Report benign flows too.", rich_help_panel=OUTPUT)
    ] = False,
    incidents: Annotated[
        bool,
        typer.Option("--incidents", help="One record per incident, not per flow.", rich_help_panel=OUTPUT),
    ] = False,
    evidence: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save each incident's packets here.", rich_help_panel=OUTPUT),
    ] = None,
    fail_on_alert: Annotated[
        bool,
        typer.Option("--fail-on-alert", help="Exit with 1 if anything is flagged.", rich_help_panel=OUTPUT),
    ] = False,
    each: Annotated[
        bool,
        typer.Option(
            "--each",
            help="The inputs are unrelated recordings, not one timeline.",
            rich_help_panel=options.READING,
        ),
    ] = False,
    meter: options.MeterOption = Meter.builtin,
    timezone: options.TimezoneOption = "UTC",
    mapping: options.MappingOption = None,
    model: Annotated[
        str,
        typer.Option(metavar="NAME|DIR", help="A shipped model or a model's folder. auto suits each input."),
    ] = "auto",
    sensitivity: Annotated[
        Sensitivity, typer.Option(help="high finds more attacks, and raises more false alarms.")
    ] = Sensitivity.normal,
    allow: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rules for traffic that is never to be flagged.")
    ] = None,
    home_net: options.HomeNetOption = None,
    device: options.DeviceOption = Device.auto,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many cores to keep busy.", show_default="all", rich_help_panel=SPEED
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Score on this Dask scheduler's workers.", rich_help_panel=SPEED
        ),
    ] = None,
) -> None:
    """Find attacks in packet captures and flow exports."""
    # On one allocator, NumPy reuses what Arrow frees. Arrow's own keeps 400 MB more in a large scan.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    import pyarrow

    from flowguard.pipeline.scan import scan as run_scan
    from flowguard.pipeline.settings import Settings, home_networks

    output = None if output == Path("-") else output
    chosen = _format(format, output)
    _refuse_to_overwrite(output, [*map(Path, inputs), allow, mapping])
    settings = Settings(
        reading=options.read_options(meter, timezone, mapping),
        model=model,
        device=device.value,
        sensitivity=sensitivity.value,
        home=home_networks(home_net),
        keep_all=keep_all,
        each=each,
        allow=allow,
        evidence=evidence,
        jobs=jobs,
        cluster=cluster,
    )
    if jobs:
        pyarrow.set_cpu_count(jobs)
    with _destination(output) as stream:  # opened first, so that a long scan does not end on a typo
        with progress_display() as display:
            result = run_scan(inputs, settings, display)
        from flowguard.reports.render import render

        with suppress(BrokenPipeError), writing(output or "the results"):
            render(result, chosen, stream, incidents)
            stream.flush()
    _sum_up(result, shown=chosen == "table" and output is None and sys.stdout.isatty())
    alerts = Status.ALERTS if fail_on_alert and result.findings.alerts else Status.DONE
    raise typer.Exit(reading_status(result.inputs) or alerts)


def _format(name: str | None, output: Path | None) -> str:
    if name is not None:
        if name.lower() not in FORMATS:
            raise UsageError(f"{name!r} is not a format; choose from {', '.join(FORMATS)}")
        return name.lower()
    if output is None:
        return "table" if sys.stdout.isatty() else "jsonl"
    if output.suffix and not format_of(output):
        raise UsageError(f"the suffix of {output} names no format; add --format, from {', '.join(FORMATS)}")
    return format_of(output) or "jsonl"


def _refuse_to_overwrite(output: Path | None, read: list[Path | None]) -> None:
    if output and output.is_file() and any(path and path.exists() and output.samefile(path) for path in read):
        raise UsageError(f"{output} is an input; the results would replace it")


def _destination(output: Path | None) -> AbstractContextManager[BinaryIO]:
    return atomic_output(output) if output else nullcontext(sys.stdout.buffer)


def _sum_up(result: "Result", shown: bool) -> None:
    """Trouble and the closing count, on stderr. A table on the terminal has already `shown` the trouble."""
    from flowguard.reports.terminal import closing_line

    if not (shown and sys.stderr.isatty()):
        show_trouble(result.inputs)
        for notice in result.notices:
            warn(notice)
    say(closing_line(result))
