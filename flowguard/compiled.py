"""Compiled loops: numba's decorators, with a cache that also suits a read-only install."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys
from numba.extending import register_jitable

# Code that reads untrusted bytes checks every index. It allocates nothing, so it counts no references,
# which would cost two atomic operations for each array handed to a function.
_CHECKED = {"boundscheck": True, "_nrt": False, "error_model": "numpy"}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function at its first call, keep the result on disk, and run it without the GIL."""
    dispatcher = numba.njit(nogil=True, **options)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so every run compiles
        dispatcher._cache = _Cache(function)
    return dispatcher


def checked_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that raises IndexError rather than touch memory outside an array. It cannot allocate."""
    return kernel(function, **_CHECKED)


def checked_part(function: Callable[..., Any]) -> Any:
    """A function that checked kernels call."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **_CHECKED)(function)


@contextlib.contextmanager
def on_first_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` once if any kernel has to be compiled, in any thread. Loading from disk is silent."""
    with event.install_listener("numba:compile", _FirstCompile(notify)):
        yield


class _FirstCompile(event.Listener):
    def __init__(self, notify: Callable[[], None]) -> None:
        self.pending = [notify]

    def on_start(self, _: event.Event) -> None:
        if self.pending:
            self.pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


class _Cache(caching.FunctionCache):
    """numba notices a change only to a kernel's own file, yet compiles in the parts that it calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = caching.IndexDataCacheFile(
            self._cache_path, self._impl.filename_base, _fingerprint(Path(inspect.getfile(function)))
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it needs to compile, SciPy included: a third of a second.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs a compilation, not the scan
            super().save_overload(signature, compiled)


@functools.cache
def _fingerprint(source: Path) -> str:
    """A digest of a module and of the package's modules that it imports, at any depth."""
    package = Path(__file__).parent
    found = [source]
    digest = hashlib.sha256()
    for path in found:
        text = path.read_text(encoding="utf-8")
        digest.update(text.encode())
        for line in text.splitlines():
            if line.startswith("from flowguard."):
                imported = package.joinpath(*line.split()[1].split(".")[1:]).with_suffix(".py")
                if imported.is_file() and imported not in found:
                    found.append(imported)
    return digest.hexdigest()
