"""Compiled loops. Importing this loads no compiler, so reading a flow export never waits for one."""

import functools
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

# Code that reads untrusted bytes checks every index. It allocates nothing, so it counts no references,
# which would cost two atomic operations for each array handed to a function.
CHECKED = {"boundscheck": True, "_nrt": False, "error_model": "numpy"}

KERNELS: dict[str, "Kernel"] = {}  # by name: those of the modules that have been imported
SETTINGS: dict[Function, object] = {}  # how each part is compiled, which its own code does not tell

_declarations: list[Callable[[Any], None]] = []  # those that numba has not yet been told of
_lock = threading.Lock()


class Kernel:
    """A compiled function that is kept on disk, and runs without the GIL unless it is brief."""

    def __init__(self, function: Function, **options: Any) -> None:
        self.function, self.options = function, options
        self.module = _module_being_imported()
        self.name = f"{self.module}.{function.__qualname__.rpartition('.')[2]}"
        KERNELS[self.name] = self

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)

    @property
    def is_loaded(self) -> bool:
        return "dispatcher" in vars(self)

    @functools.cached_property
    def dispatcher(self) -> Any:
        return _hooks().cached_dispatcher(self)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """To another kernel that calls it, a kernel is a part."""
        return _hooks().register_part(self.function, self.options)


def _hooks() -> Any:
    from flowguard.runtime import numba_hooks

    with _lock:
        while _declarations:
            _declarations.pop()(numba_hooks)
    return numba_hooks


def _module_being_imported() -> str:
    """The one that declares a kernel, though the function may have been made in another."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((frame.f_globals["__name__"] for frame in frames if frame.f_code.co_name == "<module>"), "")


def kernel(function: Function, **options: Any) -> Any:
    return Kernel(function, **options)


def checked_kernel(function: Function) -> Any:
    """A kernel that raises IndexError rather than touch memory outside an array. It cannot allocate."""
    return Kernel(function, **CHECKED)


def brief_kernel(function: Function) -> Any:
    """A checked kernel that keeps the GIL, as getting it back would take longer than the kernel does."""
    return Kernel(function, nogil=False, **CHECKED)


def checked_part(function: Function) -> Any:
    """A function that kernels call, checked in the same way. Python may call it too."""
    return _part(function, CHECKED)


def checked_view(function: Function) -> Any:
    """A part that gives a slice of an array. numba allows that only to code that counts references.

    The arrays of a checked kernel have no count, so this costs next to nothing.
    """
    return _part(function, CHECKED | {"_nrt": True})


def _part(function: Function, options: dict[str, Any]) -> Any:
    SETTINGS[function] = options
    _declarations.append(lambda hooks: hooks.register_part(function, options))
    return function


def machine_code(generator: str, *settings: Any) -> Any:
    """A function for kernels alone, whose instructions the named function of `numba_hooks` writes."""

    def stand_in(array: Any, other: Any) -> Any:
        raise TypeError("only compiled code can call this")

    SETTINGS[stand_in] = (generator, settings)
    _declarations.append(lambda hooks: hooks.register_instructions(stand_in, generator, settings))
    return stand_in
