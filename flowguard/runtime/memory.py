"""Keeping a large scan's memory low."""

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

INTERVAL = 0.1  # seconds
LARGE_BYTES = 1216 << 20  # of the process; below this, reusing pages saves more than releasing them
SLACK = 48 << 20  # bytes

_STATM = Path("/proc/self/statm")
_partners: set[int] = set()  # the ids of other processes that do the same scan
_most_needed = 0  # bytes that were left after a release


def release_memory(coming: int = 0) -> None:
    """Give freed memory back to the system, if it would raise the peak. `coming` bytes are about to be used.

    An allocator left to itself seldom does. Doing it always would only have the same pages asked for again.
    """
    global _most_needed
    if _resident_bytes() + coming < max(LARGE_BYTES, _most_needed + SLACK):
        return
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # this is malloc, which NumPy uses too
    _most_needed = max(_most_needed, _resident_bytes())


def is_memory_short() -> bool:
    """Where the process's size is only estimated, it may always be."""
    return not _STATM.exists() or _resident_bytes() >= LARGE_BYTES


def _resident_bytes() -> int:
    try:
        pages = int(_STATM.read_bytes().split()[1])
    except OSError:  # only Linux tells. Arrow holds about a quarter of a scan's memory.
        return 4 * pa.total_allocated_bytes()
    for partner in _partners.copy():
        with suppress(OSError):  # it has ended
            _, resident, of_files, *_ = Path(f"/proc/{partner}/statm").read_bytes().split()
            pages += int(resident) - int(of_files)  # which are mostly the same libraries
    return pages * mmap.PAGESIZE


@contextmanager
def counting_memory_of(process: int) -> Iterator[None]:
    """The limits here then hold for this process and that one together."""
    _partners.add(process)
    try:
        yield
    finally:
        _partners.remove(process)


@contextmanager
def releasing_memory() -> Iterator[None]:
    """Release now and then in a large scan, whose short-lived arrays leave ever more holes in the heap."""
    done = threading.Event()

    def keep_releasing() -> None:
        while not done.wait(INTERVAL):
            release_memory()

    thread = threading.Thread(target=keep_releasing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def nulls_without_memory(count: int, kind: pa.DataType) -> pa.Array:
    """As `pa.nulls`, but on fresh pages of zeros, which take no memory while nothing is written to them."""
    if pa.types.is_null(kind) or kind.num_fields or pa.types.is_dictionary(kind):
        return pa.nulls(count, kind)
    zeros = _zeros(16 * (count + 1))  # enough for the widest column, an address
    return pa.Array.from_buffers(kind, count, [zeros] * kind.num_buffers, count)


@lru_cache(1)
def _zeros(size: int) -> pa.Buffer:
    return pa.py_buffer(memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY)).toreadonly())
