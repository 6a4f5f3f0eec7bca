"""The entry point: registers the commands and turns every way of ending into an exit status."""

import functools
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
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
from flowguard.version import __version__

STOPS = {signal.SIGINT: Status.INTERRUPTED, signal.SIGTERM: Status.TERMINATED}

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


def _stop(number: int, frame: FrameType | None) -> None:
    """Unwind, which removes the temporary files; but not inside an import, where PyTorch would abort."""
    if frame and any(
        "importlib._bootstrap" in at.f_code.co_filename for at, _ in traceback.walk_stack(frame)
    ):
        again = threading.Timer(0.02, os.kill, [os.getpid(), number])
        again.daemon = True
        again.start()
    else:
        raise SystemExit(STOPS[signal.Signals(number)])


def main() -> NoReturn:
    for number in STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as Ctrl-C is, in a background job
            signal.signal(number, _stop)
    # Importing PyTorch and numba makes a million lasting objects. Searching them for garbage, as they
    # load and again at exit, would take a third of a small scan.
    gc.set_threshold(50_000, 50, 100)
    try:
        status = run(sys.argv[1:])
    except Exception:  # a bug; Python's own status for it, 1, would read as "alerts found"
        traceback.print_exc()
        status = Status.UNUSABLE
    for number in STOPS:  # the work is over, and its status stands
        signal.signal(number, signal.SIG_IGN)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # already reported, or a closed pipe: keep the interpreter's last flush quiet
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()
    sys.exit(int(status))
