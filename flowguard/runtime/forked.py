"""A generator that runs in a forked process, where it need not take turns at the GIL with this one."""

import gc
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import get_context
from multiprocessing.process import BaseProcess
from threading import Lock
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa

from flowguard.errors import FlowguardError
from flowguard.runtime import compile_ahead, process
from flowguard.runtime.memory import counting_memory_of, releasing_memory
from flowguard.runtime.parallel import Checkpoint, in_background

Item = TypeVar("Item")
Producer = Callable[[Callable[[int], None], Checkpoint], Generator[Item, None, None]]

_PIPE_BYTES = 1 << 20  # the most that Linux allows by default
_UNSENT = 1  # items that the child makes while it sends one
_PROGRESS_BYTES, _PROGRESS_INTERVAL = 16 << 20, 0.1  # or seconds, whichever comes first
_ITEM, _END, _ERROR, _PROGRESS, _NOTICE, _COMPILED = range(6)  # what a message holds


def may_fork() -> bool:
    """Another program's threads may hold locks that a child would never see freed; so may macOS's own."""
    return process.IS_OWN.is_set() and sys.platform == "linux" and hasattr(os, "fork") and pa.cpu_count() > 1


@contextmanager
def in_child(
    produce: Producer[Item], progress: Callable[[int], None], depth: int
) -> Iterator[Iterator[Item] | None]:
    """As `in_background`, but what `produce` changes stays in the child. None if no child can be started."""
    import fcntl

    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as pipe:
        with os.fdopen(write_end, "wb") as other_end:
            with suppress(OSError):
                fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            child = get_context("fork").Process(target=_serve, args=(produce, pipe, other_end))
            with suppress(OSError):  # such as a limit on the number of processes
                child.start()
        if child.pid is None:
            yield None
            return
        with ExitStack() as stack:  # which ends in the opposite order
            stack.callback(child.join)
            stack.callback(pipe.close)  # or the child might wait to write
            stack.enter_context(counting_memory_of(child.pid))
            items = stack.enter_context(in_background(partial(_received, pipe, child, progress), depth))
            stack.callback(child.terminate)  # or that thread might wait to read
            yield items


def _received(
    pipe: BinaryIO, child: BaseProcess, progress: Callable[[int], None], checkpoint: Checkpoint
) -> Generator[Any, None, None]:
    calls: dict[int, Callable[..., None]] = {
        _PROGRESS: progress,
        _NOTICE: compile_ahead.notice_once,
        _COMPILED: compile_ahead.tell_progress,
    }
    while True:
        checkpoint()
        try:
            kind, *content = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            raise _early_end(child) from None
        if kind == _END:
            return
        if kind == _ERROR:
            raise content[0]
        if kind == _ITEM:
            yield content.pop()
        else:
            calls[kind](*content)


def _early_end(child: BaseProcess) -> BaseException:
    child.join()
    if process.stop_signal_of(child.exitcode):  # as Ctrl-C, which reaches both
        return SystemExit(child.exitcode)
    hint = "; it may have run out of memory" if child.exitcode == -signal.SIGKILL else ""
    return FlowguardError(
        f"the process that reads the inputs ended early, with status {child.exitcode}{hint}"
    )


def _serve(produce: Producer[Any], parents_end: BinaryIO, pipe: BinaryIO) -> None:
    """The child's whole life."""
    process.heed_one_signal()
    parents_end.close()
    # The progress bar's thread may have held the lock of the parent's stream.
    sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w")
    gc.freeze()  # searching the parent's objects would copy their pages
    sender = _Sender(pipe)
    try:
        with (
            compile_ahead.observing_compiler(sender),
            counting_memory_of(os.getppid()),
            releasing_memory(),
            in_background(partial(produce, sender.advance), _UNSENT) as items,
        ):
            for item in items:
                sender.send_progress()
                sender.send(_ITEM, item)
        sender.send_progress()
        sender.send(_END)
    except Exception as error:
        error.add_note(traceback.format_exc())  # which is shown only of a bug
        sender.send(_ERROR, error)


class _Sender(compile_ahead.Observer):
    """Any thread may use it. If the parent has gone, it ends the child."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe, self._lock = pipe, Lock()
        self._counting = Lock()
        self._untold, self._told_at = 0, 0.0

    def send(self, kind: int, *content: object) -> None:
        with self._lock:
            try:
                pickle.dump((kind, *content), self._pipe, 5)  # the first protocol that copies no buffer
                self._pipe.flush()
            except BrokenPipeError:
                sys.exit()

    def advance(self, amount: int) -> None:
        """Progress is saved up, rather than wait for an item that is being sent."""
        with self._counting:
            self._untold += amount
        is_due = self._untold > _PROGRESS_BYTES or time.monotonic() - self._told_at > _PROGRESS_INTERVAL
        if is_due and not self._lock.locked():
            self.send_progress()

    def send_progress(self) -> None:
        with self._counting:
            untold, self._untold, self._told_at = self._untold, 0, time.monotonic()
        self.send(_PROGRESS, untold)

    def notice(self, message: str) -> None:
        self.send(_NOTICE, message)

    def compiled(self, done: int, total: int) -> None:
        self.send(_COMPILED, done, total)
