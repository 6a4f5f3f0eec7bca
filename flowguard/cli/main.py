"""The entry point: registers the commands and turns every way of ending into an exit status."""

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NoReturn

import typer

from flowguard.cli.convert import convert
from flowguard.cli.evaluate import evaluate
from flowguard.cli.models import models
from flowguard.cli.progress import fail
from flowguard.cli.scan import scan
from flowguard.cli.status import Status
from flowguard.cli.train import train
from flowguard.cli.tune import tune
from flowguard.errors import FlowguardError, UsageError
from flowguard.runtime import process
from flowguard.version import __version__

app = typer.Typer(
    help="An offline intrusion detector for packet captures and flow exports.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"flowguard {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _with_statuses(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap each command, as typer would turn a closed pipe into status 1, which here means alerts."""

    @functools.wraps(command)
    def guarded(**options: Any) -> None:
        try:
            command(**options)
            sys.stdout.flush()
        except BrokenPipeError:
            raise typer.Exit(Status.DONE) from None
        except (FlowguardError, OSError) as error:
            fail(str(error))
            raise typer.Exit(Status.USAGE if isinstance(error, UsageError) else Status.UNUSABLE) from None
        except MemoryError:
            fail("out of memory")
            raise typer.Exit(Status.UNUSABLE) from None

    return guarded


for _command in (scan, convert, train, evaluate, tune, models):
    app.command()(_with_statuses(_command))


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        app(list(arguments), prog_name="flowguard")
    except SystemExit as ending:
        return int(ending.code or 0)
    return Status.DONE


def main() -> NoReturn:
    process.unwind_on_signals()
    process.collect_garbage_rarely()
    try:
        status = run(sys.argv[1:])
    except Exception:  # a bug; Python's own status for it, 1, would read as "alerts found"
        traceback.print_exc()
        status = Status.UNUSABLE
    process.exit_with(status)
