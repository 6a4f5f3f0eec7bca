"""The `convert` command."""

import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowguard.cli import options
from flowguard.cli.options import Meter
from flowguard.cli.progress import progress_display, say, warn
from flowguard.cli.status import Status, reading_status, show_trouble
from flowguard.errors import UsageError
from flowguard.readers.inputs import InputReport
from flowguard.runtime.files import atomic_output, writing
from flowguard.runtime.process import share_one_allocator
from flowguard.runtime.start_up import load_arrow_without_pandas, share_cores_with_reader

if TYPE_CHECKING:
    from flowguard.readers.flow_file import Kind

STDOUT = Path("-")


def convert(
    inputs: options.Inputs,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Where to save the table: a .parquet or .csv file, or - for CSV on stdout.",
            show_default=False,
        ),
    ],
    meter: options.MeterOption = Meter.builtin,
    timezone: options.TimezoneOption = None,
    mapping: options.MappingOption = None,
) -> None:
    """Save captures and exports as one table of two-way flows, which scans to the same verdicts."""
    share_one_allocator()
    share_cores_with_reader()
    load_arrow_without_pandas()
    from flowguard.pipeline.overwriting import is_table_of, refuse_to_replace
    from flowguard.readers.flow_file import save_flows
    from flowguard.readers.nfstream.naming import Namer
    from flowguard.readers.reading import field_schemas, read_flows
    from flowguard.readers.sources import distinct_files, open_sources

    kind, reading = _kind(output), options.read_options(meter, timezone, mapping)
    earlier = output if is_table_of(output, kind, list(distinct_files(inputs))) else None
    with open_sources(inputs, earlier, warn) as sources:
        reports = [source.report for source in sources]
        refuse_to_replace(None if output == STDOUT else output, sources, mapping)
        with nullcontext(sys.stdout.buffer) if output == STDOUT else atomic_output(output) as stream:
            with progress_display() as display, Namer(sources) as namer, writing(output):
                display.stage("Reading", sum(source.size for source in sources))
                flows = read_flows(sources, reading, display.advance, namer)
                paths = [report.path for report in reports]
                save_flows(flows, paths, field_schemas(sources, reading), stream, kind, namer.apply)
            show_trouble(reports)
            if not any(report.flows for report in reports) and any(report.error for report in reports):
                raise typer.Exit(Status.UNUSABLE)  # inside the block, so that no file is left
    say(_closing_line(reports))
    raise typer.Exit(reading_status(reports))


def _kind(output: Path) -> "Kind":
    suffix = output.suffix.lower()
    if output == STDOUT or suffix == ".csv":
        return "csv"
    if suffix in (".parquet", ".pq"):
        return "parquet"
    raise UsageError(f"the name of {output} must end in .parquet or .csv")


def _closing_line(reports: list[InputReport]) -> str:
    read, used = sum(one.records_read for one in reports), sum(one.records_used for one in reports)
    skipped = sum((Counter(report.skipped) for report in reports), Counter[str]())
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in skipped.items())
    return (
        f"Flows saved: {sum(report.flows for report in reports):,}. Records read: {read:,}, "
        f"used: {used:,}, skipped: {read - used:,}" + (f" ({reasons})." if reasons else ".")
    )
