"""The first run compiles the kernels for every kind of input, in a worker process on each core.

numba compiles for the types of a call's arguments, so kernels.jsonl lists the calls that commands make. It
only saves time: a kernel that it lacks, or that a worker fails on, is compiled where it is called.
"""

import hashlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from flowguard.runtime import kernel_files
from flowguard.runtime.process import STOPPING
from flowguard.version import __version__

COMPILING = "Compiling for this processor. The result is kept for later runs."
NOT_KEPT = "Compiling for this processor. To keep the result, set NUMBA_CACHE_DIR to a folder of your own."

CALLS = Path(__file__).with_name("kernels.jsonl")  # the slowest to compile come first
MAX_WORKERS = 8  # more would only wait for the slowest kernel
PATIENCE = 120  # seconds to wait for another run that is compiling, and may have been suspended
_POLL = 0.1  # seconds
_DONE = "compiled"  # the name of a file that says so


class Observer:
    """This one ignores what it is told, which may be on any thread."""

    def notice(self, message: str) -> None:
        """Once, if anything has to be compiled."""

    def compiled(self, done: int, total: int) -> None:
        """How far the workers have got."""


_observer = Observer()
_noticed = _tried = False


@contextmanager
def observing_compiler(observer: Observer) -> Iterator[None]:
    global _observer, _noticed
    before, _observer, _noticed = _observer, observer, False
    try:
        yield
    finally:
        _observer = before


def notice_once(message: str) -> None:
    global _noticed
    if not _noticed:
        _noticed = True
        _observer.notice(message)


def tell_progress(done: int, total: int) -> None:
    _observer.compiled(done, total)


def leave_kernels_to_this_process() -> None:
    global _tried
    _tried = True


def on_missing_kernel(machine: str) -> None:
    """Compile them all, unless that was done and this one has since been edited or damaged.

    numba calls this on one thread at a time.
    """
    folder = kernel_files.writable_folder()
    notice_once(COMPILING if folder else NOT_KEPT)
    if _tried or not folder:
        return
    leave_kernels_to_this_process()
    with suppress(OSError):  # such as a limit on the number of processes
        calls = CALLS.read_bytes()
        key = hashlib.sha256(f"{machine} {__version__}".encode() + calls).hexdigest()[:24]
        with _one_run_at_a_time(folder):
            if kernel_files.read(_DONE, key) is None and _compile(calls.splitlines(keepends=True)):
                kernel_files.write(_DONE, key, b"")


@contextmanager
def _one_run_at_a_time(folder: Path) -> Iterator[None]:
    """Only to save work: files appear whole, so going on without the lock does no harm."""
    from filelock import FileLock, Timeout

    lock, deadline = FileLock(folder / "lock"), time.monotonic() + PATIENCE
    with suppress(OSError, NotImplementedError):  # a file system without locks
        while not lock.is_locked and time.monotonic() < deadline:
            _stop_if_asked()
            with suppress(Timeout):
                lock.acquire(timeout=_POLL)
    try:
        yield
    finally:
        lock.release()


def _compile(calls: list[bytes]) -> bool:
    """Whether the workers got through them all."""
    import pyarrow as pa  # whose count of threads is what --jobs allows

    from flowguard.runtime.parallel import thread_pool, usable_cores

    waiting: SimpleQueue[bytes] = SimpleQueue()
    for call in calls:
        waiting.put(call)
    finished: list[bytes] = []
    count = min(usable_cores(), pa.cpu_count(), MAX_WORKERS)
    with thread_pool(count) as pool, ExitStack() as stack:
        stack.callback(tell_progress, len(calls), len(calls))
        workers = [stack.enter_context(_worker()) for _ in range(count)]
        feeders = [pool.submit(_feed, worker, waiting, finished.append) for worker in workers]
        while wait(feeders, _POLL).not_done:
            _stop_if_asked()
            tell_progress(len(finished), len(calls))
    _stop_if_asked()
    return len(finished) == len(calls)


@contextmanager
def _worker() -> Iterator["subprocess.Popen[bytes]"]:
    settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "flowguard.runtime.compile_worker"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | settings,
    ) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def _feed(
    worker: "subprocess.Popen[bytes]", waiting: SimpleQueue[bytes], finish: Callable[[bytes], None]
) -> None:
    """Hand over one call after another, until none is left or the worker has gone."""
    assert worker.stdin and worker.stdout
    with suppress(Empty, OSError):
        while worker.stdin.write(call := waiting.get_nowait()) and worker.stdout.readline():
            finish(call)


def _stop_if_asked() -> None:
    if STOPPING.is_set():
        raise KeyboardInterrupt
