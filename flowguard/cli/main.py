"""The entry point: registers the commands and turns every way of ending into an exit status."""

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NoReturn

import typer

from flowguard.cli.convert import convert
from flowguard.cli.evaluate import evaluate
from flowguard.cli.explain import explain
from flowguard.cli.help_text import Command, Group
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
    cls=Group,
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


class _AlertsFound(BaseException):
    """Carries status 1 past typer, so that it cannot be confused with typer's own, or a library's."""


def _with_statuses(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command, so that each way in which it can end has its own status."""

    @functools.wraps(command)
    def guarded(**options: Any) -> None:
        try:
            command(**options)
            sys.stdout.flush()
        except typer.Exit as ending:
            if ending.exit_code == Status.ALERTS:
                raise _AlertsFound from None
            raise
        except BrokenPipeError:
            raise typer.Exit(Status.DONE) from None
        except (FlowguardError, OSError) as error:
            fail(str(error))
            raise typer.Exit(Status.USAGE if isinstance(error, UsageError) else Status.UNUSABLE) from None
        except MemoryError:
            fail("out of memory")
            raise typer.Exit(Status.UNUSABLE) from None
        except EOFError:  # a bug, of which typer would say only "Aborted."
            traceback.print_exc()
            raise typer.Exit(Status.UNUSABLE) from None

    return guarded


for _command in (scan, explain, convert, train, evaluate, tune, models):
    app.command(cls=Command)(_with_statuses(_command))


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status.

    By default it is the process's own, in which typer then expands wildcards, as Windows's shells do not.
    """
    try:
        app(arguments, prog_name="flowguard")
    except _AlertsFound:
        return Status.ALERTS
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # as in `flowguard --help | head`
            return Status.DONE
        status = int(ending.code or 0)
        return Status.UNUSABLE if status == Status.ALERTS else status
    return Status.DONE


def main() -> NoReturn:
    process.IS_OWN.set()
    process.unwind_on_signals()
    process.collect_garbage_rarely()
    process.fill_closed_stderr()
    process.write_any_text()
    try:
        status = run()
    except Exception:  # a bug; Python's own status for it, 1, would read as "alerts found"
        traceback.print_exc()
        status = Status.UNUSABLE
    process.exit_with(status)
