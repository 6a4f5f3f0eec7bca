"""Settings of the whole process, nearly all for the command line alone. This imports nothing heavy."""

import atexit
import gc
import io
import math
import os
import platform
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SIGNALLED = 128  # and its number: the status by which shells report a signal
STOPPING = threading.Event()  # tells other threads that such a signal has come
IS_OWN = threading.Event()  # set unless another program runs a command within its own process
_echo = 1.0  # seconds; `timeout` sends its signal twice, and a second exception would break the unwinding
_MALLOC_OPTIONS = {
    -1: 1 << 30,  # M_TRIM_THRESHOLD: `release_memory` trims the heap when that is needed
    -3: 32 << 20,  # M_MMAP_THRESHOLD
    -8: 8,  # M_ARENA_MAX: each holds on to memory. With fewer, the search for a free block is slow.
}
_unwinding_since = -math.inf


def unwind_on_signals() -> None:
    """Make Ctrl-C and SIGTERM raise SystemExit, so that unfinished files are removed on the way out."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # a shell's background job must go on ignoring Ctrl-C
            signal.signal(number, _unwind)
    sys.unraisablehook = _on_dropped_exception


def heed_one_signal() -> None:
    """For a child, which may get Ctrl-C and, much later, its parent's SIGTERM."""
    global _echo
    _echo = math.inf


def stop_signal_of(status: object) -> int | None:
    return next((number for number in STOP_SIGNALS if status == _SIGNALLED + number), None)


def _unwind(number: int, frame: FrameType | None) -> None:
    global _unwinding_since
    if time.monotonic() - _unwinding_since < _echo:
        return
    if frame and any(_is_delicate(caller) for caller, _ in traceback.walk_stack(frame)):
        return _signal_again(number)
    _unwinding_since = time.monotonic()
    STOPPING.set()
    raise SystemExit(_SIGNALLED + number)


def _is_delicate(frame: FrameType) -> bool:
    """An exception aborts PyTorch's import or a kernel's loading, and makes a pool forget a new thread."""
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    is_loading = "importlib._bootstrap" in code.co_filename or module.startswith("llvmlite.")
    return is_loading or code.co_qualname == "ThreadPoolExecutor.submit"


def _on_dropped_exception(dropped: "sys.UnraisableHookArgs") -> None:
    """Python cannot raise one out of a finaliser or a hook, and would go on as if no signal had come."""
    global _unwinding_since
    if isinstance(dropped.exc_value, SystemExit) and (number := stop_signal_of(dropped.exc_value.code)):
        _unwinding_since = -math.inf
        _signal_again(number)
    else:
        sys.__unraisablehook__(dropped)


def _signal_again(number: int) -> None:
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
    """Let NumPy and Arrow each reuse what the other frees. Call before importing pyarrow.

    Left alone, glibc hands freed pages back only to ask for them again, which slows a scan.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        import ctypes

        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def fill_closed_stderr() -> None:
    """After `2>&-`, the next file to be opened would pass for stderr, and `print` would write to stdout."""
    if sys.stderr is None:
        if (descriptor := os.open(os.devnull, os.O_WRONLY)) != 2:
            os.dup2(descriptor, 2)
            os.close(descriptor)
        os.set_inheritable(2, True)
        sys.stderr = os.fdopen(2, "w", errors="backslashreplace")


def write_any_text() -> None:
    """Files and pipes get UTF-8, as results do. On Windows they would get a code page, which lacks much."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def load_condas_cpp_library() -> None:
    """Call before importing pyarrow, whose wheel loads the system's, which is too old for conda's PyTorch."""
    if sys.platform == "linux" and Path(sys.base_prefix, "conda-meta").is_dir():
        import ctypes

        with suppress(OSError):
            ctypes.CDLL("libstdc++.so.6")  # conda's Python looks among its own libraries first


def exit_with(status: int) -> NoReturn:
    """End with this status, which neither a late signal nor a closed pipe can then change."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    atexit.register(_leave, int(status))  # Python calls it first, once the other threads have ended
    sys.exit(int(status))


def _leave(status: int) -> None:
    """Skips taking PyTorch and numba apart object by object, which is a tenth of a small scan."""
    atexit.unregister(_leave)
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
