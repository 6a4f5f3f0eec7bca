"""Settings of the whole process, which only the command line may change. This imports nothing heavy."""

import gc
import os
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
STOPPING = threading.Event()  # tells other threads that such a signal has come


def unwind_on_signals() -> None:
    """Make Ctrl-C and SIGTERM raise SystemExit, so that unfinished files are removed on the way out."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # a shell's background job must go on ignoring Ctrl-C
            signal.signal(number, _unwind)


def _unwind(number: int, frame: FrameType | None) -> None:
    files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    if frame is None or not any("importlib._bootstrap" in file for file in files):
        STOPPING.set()
        raise SystemExit(128 + number)  # the status by which shells report a signal
    # An exception inside PyTorch's import aborts the process, so send the signal again in a moment.
    again = threading.Timer(0.02, _signal_main_thread, [number])
    again.daemon = True
    again.start()


def _signal_main_thread(number: int) -> None:
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:  # Windows, where os.kill would end the process at once
        signal.raise_signal(number)


def collect_garbage_rarely() -> None:
    """PyTorch and numba load a million lasting objects. Searching them would take a third of a small scan."""
    gc.set_threshold(50_000, 50, 100)


def share_one_allocator() -> None:
    """Let NumPy reuse what Arrow frees, which saves 400 MB in a large scan. Call before importing pyarrow."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def exit_with(status: int) -> NoReturn:
    """End with this status, which neither a late signal nor a closed pipe can then change."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python flushes again as it exits, and would print the error
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # skips the last search for garbage
    sys.exit(int(status))
