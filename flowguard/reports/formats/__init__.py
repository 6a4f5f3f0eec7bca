"""The output formats. Each module here is one: it has the format's name, and defines `FORMAT`.

A module is imported only when its format is wanted, which keeps `--help` quick.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from flowguard.reports.result import Result

FORMATS = tuple(module.name for module in pkgutil.iter_modules(__path__))
FOR_TERMINALS, FOR_PIPES = "table", "jsonl"  # the defaults


@dataclass(frozen=True)
class Format:
    write_flows: Callable[["Result", BinaryIO], None]
    write_incidents: Callable[["Result", BinaryIO], None]  # for `--incidents`
    other_suffixes: tuple[str, ...] = ()  # besides its name
    shows_notices: bool = False  # to a reader at a terminal, so that stderr need not repeat them


def load_format(name: str) -> Format:
    return import_module(f"{__name__}.{name}").FORMAT


def format_of(path: Path) -> str | None:
    """The name of the format that a file's suffix asks for."""
    suffix = path.suffix.lower()
    if suffix[1:] in FORMATS:
        return suffix[1:]
    return next((name for name in FORMATS if suffix in load_format(name).other_suffixes), None)


def render(result: "Result", name: str, stream: BinaryIO, incidents: bool = False) -> None:
    format = load_format(name)
    (format.write_incidents if incidents else format.write_flows)(result, stream)
