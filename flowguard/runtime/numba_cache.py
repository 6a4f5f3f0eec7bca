"""Kernels saved and loaded. numba's own cache misses a change in a part, and fails on a damaged file."""

import functools
import hashlib
import json
import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, registry, serialize
from numba.core.runtime import rtsys

from flowguard.runtime import compile_ahead, kernel_files
from flowguard.runtime.compiling import Kernel
from flowguard.runtime.fingerprints import Fingerprint
from flowguard.runtime.numba_types import describe

_SETTINGS = ("OPT", "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "SLP_VECTORIZE")


class Cache(caching.NullCache):
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        saved = self.saved(signature)
        if saved is None:
            compile_ahead.on_missing_kernel(_machine())
            saved = self.saved(signature)
        if saved is None:
            return None
        # numba would first import all that it needs to compile, SciPy included: a third of a second.
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *pickle.loads(saved))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # which are addresses in this process
            kernel_files.write(self._kernel.name, self._key(signature), serialize.dumps(compiled._reduce()))

    def saved(self, signature: Any) -> bytes | None:
        return kernel_files.read(self._kernel.name, self._key(signature))

    @functools.cached_property
    def _fingerprint(self) -> str:
        return Fingerprint(self._kernel).digest

    def _key(self, signature: Any) -> str:
        return _digest(_machine(), self._fingerprint, json.dumps(list(map(describe, signature))))


@functools.cache
def _machine() -> str:
    """A digest of the processor, and of the compiler with our changes to it."""
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    settings = [getattr(numba.config, name) for name in _SETTINGS]
    ours = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("numba_*.py"))]
    return _digest(registry.cpu_target.target_context.codegen().magic_tuple(), versions, settings, ours)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]
