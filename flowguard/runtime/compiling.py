"""Compiled loops. Importing this loads no compiler, so reading a flow export never waits for one."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Function = Callable[..., Any]

COMPILING = "Compiling for this processor. It can take a minute, and is kept for later runs."

# Code that reads untrusted bytes checks every index. It allocates nothing, so it counts no references,
# which would cost two atomic operations for each array handed to a function.
CHECKED = {"boundscheck": True, "_nrt": False, "error_model": "numpy"}

_declarations: list[Callable[[Any], None]] = []  # those that numba has not yet been told of
_listeners: list[Callable[[], None]] = []
_lock = threading.Lock()


class Kernel:
    """A function that is compiled at its first call, is kept on disk, and runs without the GIL."""

    def __init__(self, function: Function, **options: Any) -> None:
        self._function, self._options = function, options

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._dispatcher._numba_type_

    @functools.cached_property
    def _dispatcher(self) -> Any:
        from flowguard.runtime import numba_hooks

        with _lock:
            while _declarations:
                _declarations.pop()(numba_hooks)
        return numba_hooks.cached_dispatcher(self._function, self._options, _announce)


def kernel(function: Function, **options: Any) -> Any:
    return Kernel(function, **options)


def checked_kernel(function: Function) -> Any:
    """A kernel that raises IndexError rather than touch memory outside an array. It cannot allocate."""
    return Kernel(function, **CHECKED)


def checked_part(function: Function) -> Any:
    """A function that kernels call, checked in the same way. Python may call it too."""
    _declarations.append(lambda hooks: hooks.register_part(function, CHECKED))
    return function


def checked_view(function: Function) -> Any:
    """A part that gives a slice of an array. numba allows that only to code that counts references.

    The arrays of a checked kernel have no count, so this costs next to nothing.
    """
    _declarations.append(lambda hooks: hooks.register_part(function, CHECKED | {"_nrt": True}))
    return function


def machine_code(generator: str, *settings: Any) -> Any:
    """A function for kernels alone, whose instructions the named function of `numba_hooks` writes."""

    def stand_in(array: Any, other: Any) -> Any:
        raise TypeError("only compiled code can call this")

    _declarations.append(lambda hooks: hooks.register_instructions(stand_in, generator, settings))
    return stand_in


@contextmanager
def on_first_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` once if any kernel has to be compiled, in any thread. Loading from disk is silent."""
    _listeners.append(notify)
    try:
        yield
    finally:
        _listeners.clear()


def _announce() -> None:
    while _listeners:  # numba compiles on one thread at a time
        _listeners.pop()()
