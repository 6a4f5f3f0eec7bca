"""How a command ends: what went wrong with its inputs, and its exit status."""

import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

from flowguard.cli.progress import fail, warn
from flowguard.readers.inputs import InputReport

if TYPE_CHECKING:
    from flowguard.reports.result import Result


class Status(IntEnum):
    """Ctrl-C and SIGTERM give 130 and 143: see runtime/process.py."""

    DONE = 0
    ALERTS = 1  # only with --fail-on-alert
    USAGE = 2
    UNUSABLE = 3  # no result: the model, every input or the output is unusable
    INCOMPLETE = 4  # results written, but an input was unusable or only partly read


def show_trouble(reports: Sequence[InputReport]) -> None:
    for report in reports:
        if report.error:
            fail(f"{report.path}: {report.error}")
        for notice in report.notices:
            warn(f"{report.path}: {notice}")


def show_result_trouble(result: "Result", shown: bool) -> None:
    """A table on the terminal has already `shown` it."""
    if not (shown and sys.stderr.isatty()):
        show_trouble(result.inputs)
        for notice in result.notices:
            warn(notice)


def reading_status(reports: Sequence[InputReport]) -> Status:
    """The status of a command that wrote its results from these inputs."""
    return Status.INCOMPLETE if any(report.error or report.partial for report in reports) else Status.DONE
