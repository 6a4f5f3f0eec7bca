"""Arguments and options that several commands share. Each command gives the default."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flowguard.readers.inputs import ReadOptions

READING = "Reading"


class Meter(StrEnum):
    builtin = "builtin"
    nfstream = "nfstream"


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    mps = "mps"


class Sensitivity(StrEnum):
    low = "low"
    normal = "normal"
    high = "high"


Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="Captures or flow exports: files, folders, or - for stdin. The format is told from the content.",
        show_default=False,
    ),
]
MeterOption = Annotated[
    Meter, typer.Option("--meter", help="What turns packets into flows.", rich_help_panel=READING)
]
TimezoneOption = Annotated[
    str | None,
    typer.Option(
        "--timezone",
        metavar="ZONE",
        help="The zone of times that name none, such as Europe/Paris. By default UTC, "
        "or this machine's zone for tools that write local time, as nfdump does.",
        rich_help_panel=READING,
    ),
]
MappingOption = Annotated[
    Path | None,
    typer.Option(
        "--mapping",
        metavar="FILE",
        help="Says which column is which, in a table of unknown layout.",
        rich_help_panel=READING,
    ),
]
ModelOption = Annotated[
    str,
    typer.Option(
        "--model", metavar="NAME|DIR", help="A shipped model or a model's folder. auto suits each input."
    ),
]
SensitivityOption = Annotated[
    Sensitivity, typer.Option("--sensitivity", help="high finds more attacks, and raises more false alarms.")
]
AllowOption = Annotated[
    Path | None,
    typer.Option("--allow", metavar="FILE", help="Rules for traffic that is never to be flagged."),
]
IndicatorsOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--indicators",
        metavar="FILE",
        help="Addresses, ranges, domains, JA3 and JA4 to flag wherever they appear. Repeatable.",
    ),
]
HomeNetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--home-net",
        metavar="CIDR",
        help="Your own addresses. Repeatable.",
        show_default="the private ranges, and those that the traffic shows",
    ),
]
DeviceOption = Annotated[
    Device,
    typer.Option("--device", help="Where the network runs. auto takes CUDA, if any, but for a small scan."),
]


CacheOption = Annotated[
    Path | None,
    typer.Option(
        "--cache",
        metavar="DIR",
        help="Keep the general recipe's features and networks here, for the next run.",
    ),
]


def read_options(meter: Meter, timezone: str | None, mapping: Path | None) -> ReadOptions:
    return ReadOptions(meter.value, timezone, mapping)
