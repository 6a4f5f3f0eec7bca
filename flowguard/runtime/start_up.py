"""Settings of the whole process that shorten its start."""

import os
import sys

_SWITCH_INTERVAL = 0.0002  # seconds


def share_cores_with_reader() -> None:
    """Call before importing NumPy, whose BLAS threads would spin for a while, though nothing needs them.

    The reader needs the GIL between any two kernels, and would wait 5 ms while another thread imports.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.setswitchinterval(_SWITCH_INTERVAL)


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def load_arrow_without_pandas() -> None:
    """Arrow would import pandas only to see whether an array is from it. It then knows none of its types."""
    if "pyarrow" in sys.modules:  # so the process is not the command's own
        return
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array([])  # it looks only once
    finally:
        sys.meta_path.remove(finder)
