"""A table that lies in a temporary file, and takes memory only for what is being read of it."""

import mmap
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable

import pyarrow as pa

from flowguard.runtime.files import writing

INTERVAL = 0.2  # seconds


def mapped_table(parts: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    """The file has no name, so it goes with the last of the table's columns."""
    with (
        writing(f"a temporary file in {tempfile.gettempdir()}"),
        tempfile.TemporaryFile(prefix="flowguard-") as file,
    ):
        with pa.ipc.new_stream(file, schema) as writer:
            for part in parts:
                writer.write_table(part)
        file.flush()
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    threading.Thread(target=_keep_releasing, args=[weakref.ref(pages)], daemon=True).start()
    return pa.ipc.open_stream(pa.py_buffer(pages)).read_all()


def _keep_releasing(reference: "weakref.ref[mmap.mmap]") -> None:
    """Pages that were read would count as the process's own until the system ran short."""
    while (pages := reference()) is not None:
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows lacks it
            pages.madvise(mmap.MADV_DONTNEED)
        del pages
        time.sleep(INTERVAL)
