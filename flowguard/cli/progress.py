"""Everything a command says on stderr: progress, notices and errors."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from flowguard.pipeline.watcher import Watcher
from flowguard.reports.text import printable
from flowguard.runtime.compile_ahead import Observer, observing_compiler

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


def say(message: str) -> None:
    """One line on stderr. It may hold text from traffic, so control characters are spelt out."""
    with suppress(BrokenPipeError):  # as after `2>&1 | head`; the exit status must still be told
        print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def fail(message: str) -> None:
    say(f"error: {message}")


class Display(Watcher, Observer):
    """A bar for the stage in hand, and one while compiling. Without a terminal it draws nothing."""

    def __init__(self, bar: "Progress | None") -> None:
        self._bar = bar
        self._task: TaskID | None = None
        self._compiling: TaskID | None = None

    def stage(self, description: str, total: float | None = None) -> None:
        if self._bar is not None:
            previous, self._task = self._task, self._bar.add_task(description, total=total)
            if previous is not None:
                self._bar.update(previous, visible=False)

    def advance(self, amount: float = 1) -> None:
        if self._bar is not None and self._task is not None:
            self._bar.advance(self._task, amount)

    def notice(self, message: str) -> None:
        say(message)

    def compiled(self, done: int, total: int) -> None:
        if self._bar is not None:
            if self._compiling is None:
                self._compiling = self._bar.add_task("Compiling", total=total)
            self._bar.update(self._compiling, completed=done, visible=done < total)


@contextmanager
def progress_display() -> Iterator[Display]:
    """A display that is wiped when the block ends. Write results after it, not inside it."""
    with _bar() if sys.stderr.isatty() else nullcontext() as bar:
        display = Display(bar)
        with observing_compiler(display):
            yield display


def _bar() -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(file=sys.stderr),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
