"""What a kernel's machine code depends on: its own code, and the parts and constants that it reaches.

An edit to anything else, even in the same file, leaves the compiled kernel in use.
"""

import enum
import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from flowguard.runtime.compiling import SETTINGS, Kernel

_PLAIN = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype)


class Fingerprint:
    def __init__(self, kernel: Kernel) -> None:
        self.functions: dict[FunctionType, int] = {}  # each one that is reached, numbered
        self._hash = hashlib.sha256()
        self._add(kernel)
        self.digest = self._hash.hexdigest()

    def _add(self, value: Any) -> None:
        if isinstance(value, Kernel):
            self._add((value.function, value.options))
        elif isinstance(value, FunctionType) and not value.__module__.startswith(("numpy", "numba")):
            self._add_function(value)
        elif isinstance(value, CodeType):
            self._write(value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames)
            self._add(value.co_consts)
        elif isinstance(value, tuple | list):
            self._write(type(value).__name__, getattr(value, "_fields", None), len(value))
            for item in value:
                self._add(item)
        elif isinstance(value, dict):
            self._add(list(value.items()))
        elif isinstance(value, set | frozenset):
            self._write(sorted(map(repr, value)))
        elif isinstance(value, np.ndarray):
            self._write(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, enum.EnumType):
            self._write(value.__name__, dict(value.__members__))
        elif isinstance(value, _PLAIN):
            self._write(value)
        elif hasattr(value, "py_func"):  # made by numba's own decorator
            self._add((value.py_func, value.targetoptions))
        else:  # a library's function, a class, or something that compiled code cannot use
            self._write(*(getattr(value, name, None) for name in ("__module__", "__name__", "_fields")))
            if defaults := getattr(value, "_field_defaults", None):  # of a NamedTuple
                self._add(defaults)

    def _add_function(self, function: FunctionType) -> None:
        if function in self.functions:
            self._write("again", self.functions[function])
            return
        self.functions[function] = len(self.functions)
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        self._add((function.__code__, function.__defaults__, SETTINGS.get(function), enclosed))
        self._add_named(function.__globals__, sorted(set(_names(function.__code__))))

    def _add_named(self, variables: dict[str, Any], names: list[str]) -> None:
        for name in filter(variables.__contains__, names):
            value = variables[name]
            self._add((name, value))
            if isinstance(value, ModuleType) and value.__name__.startswith("flowguard."):
                self._add_named(vars(value), [other for other in names if other != name])

    def _write(self, *values: object) -> None:
        self._hash.update(repr(values).encode())


def _names(code: CodeType) -> Iterator[str]:
    """Of globals and attributes alike."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
