"""Keeping a large scan's memory low."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

INTERVAL = 0.5  # seconds
LARGE_BYTES = 256 << 20  # of flows in memory; below this, reusing pages saves more than releasing them


def release_memory() -> None:
    """Give freed memory back to the system, which an allocator left to itself seldom does."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # this is malloc, which NumPy uses too


@contextmanager
def releasing_memory() -> Iterator[None]:
    """Release now and then in a large scan, whose short-lived arrays leave ever more holes in the heap."""
    done = threading.Event()

    def keep_releasing() -> None:
        while not done.wait(INTERVAL):
            if pa.total_allocated_bytes() > LARGE_BYTES:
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
    zeros = pa.py_buffer(np.zeros(16 * (count + 1), np.uint8))  # enough for the widest column, an address
    return pa.Array.from_buffers(kind, count, [zeros] * kind.num_buffers, count)
