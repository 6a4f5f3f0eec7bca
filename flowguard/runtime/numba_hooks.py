"""With `numba_parts`, all that touches numba. It uses private names, so pyproject.toml bounds its version."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import caching, cgutils
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, type_callable

from flowguard.runtime.numba_parts import KernelCompiler
from flowguard.runtime.numba_parts import register_part as register_part

_CACHE_LINE = 64


def cached_dispatcher(
    function: Callable[..., Any], options: dict[str, Any], on_compile: Callable[[], None]
) -> Any:
    jit = numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=KernelCompiler, **options)
    dispatcher = jit(function)
    try:
        dispatcher._cache = _Cache(function, on_compile)
    except RuntimeError:  # no folder is writable, so every run compiles
        on_compile()
    return dispatcher


def register_instructions(stand_in: Callable[..., Any], generator: str, settings: tuple[Any, ...]) -> None:
    """Calls are written straight into their callers, as compiling a function for each would be slow."""
    generators: dict[str, Callable[..., Any]] = {"load": _load, "prefetch": _prefetch, "copy": _copy}
    result, generate = generators[generator](*settings)

    @type_callable(stand_in)
    def _(context: Any) -> Any:
        return lambda array, other: result if array.layout == getattr(other, "layout", "C") == "C" else None

    lower_builtin(stand_in, types.Array, types.Any)(generate)


def _load(size: int, order: str) -> tuple[Any, Callable[..., Any]]:
    """One check and one load, where plain numba code would need both for each byte."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, at = _array_and_index(context, builder, signature, arguments)
        last = builder.sub(array.nitems, at.type(size))
        outside = builder.or_(builder.icmp_signed("<", at, at.type(0)), builder.icmp_signed(">", at, last))
        with cgutils.if_unlikely(builder, outside):
            context.call_conv.return_user_exc(builder, IndexError, ("read outside the packet",))
        pointer = builder.bitcast(builder.gep(array.data, [at]), ir.IntType(8 * size).as_pointer())
        value = builder.load(pointer, align=1)
        if size > 1 and order != sys.byteorder:
            value = builder.bswap(value)
        return builder.zext(value, ir.IntType(64))

    return types.uint64 if size == 8 else types.int64, generate


def _prefetch() -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, at = _array_and_index(context, builder, signature, arguments)
        offset = builder.mul(at, builder.extract_value(array.strides, 0))
        start = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        records = signature.args[0]
        for line in range(0, records.dtype.size * records.ndim, _CACHE_LINE):
            address = cgutils.pointer_add(builder, start, line)
            builder.call(hint, [address, *map(cgutils.int32_t, (1, 3, 1))])  # to write, keep close, data
        return context.get_dummy_value()

    return types.none, generate


def _copy() -> tuple[Any, Callable[..., Any]]:
    """A checked loop would copy a byte at a time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        fits = builder.icmp_signed("<", source.nitems, target.nitems)
        size = builder.select(fits, source.nitems, target.nitems)
        cgutils.raw_memmove(builder, target.data, source.data, size, 1)
        return size

    return types.intp, generate


def _array_and_index(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return array, context.cast(builder, arguments[1], signature.args[1], types.intp)


class _Cache(caching.FunctionCache):
    """numba notices a change only to a kernel's own file, yet compiles in the parts that it calls."""

    def __init__(self, function: Callable[..., Any], on_miss: Callable[[], None]) -> None:
        super().__init__(function)
        self._on_miss = on_miss
        self._cache_file = caching.IndexDataCacheFile(
            self._cache_path, self._impl.filename_base, _fingerprint(*_source_files(function))
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it needs to compile, SciPy included: a third of a second.
        rtsys.initialize(context)
        if (compiled := self._load_overload(signature, context)) is None:
            self._on_miss()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs a compilation, not the scan
            super().save_overload(signature, compiled)


def _source_files(function: Callable[..., Any]) -> list[Path]:
    """A function's own, and those of the functions that it was made from."""
    enclosed = inspect.getclosurevars(function).nonlocals.values() if function.__closure__ else ()
    return [Path(inspect.getfile(one)) for one in (function, *enclosed) if inspect.isfunction(one)]


@functools.cache
def _digest_and_imports(path: Path) -> tuple[bytes, list[Path]]:
    package, text = Path(__file__).parents[1], path.read_bytes()
    modules = re.findall(r"(?m)^from flowguard\.(\S+)", text.decode())
    imported = [package.joinpath(*module.split(".")).with_suffix(".py") for module in modules]
    return hashlib.sha256(text).digest(), [one for one in imported if one.is_file()]


def _fingerprint(*sources: Path) -> str:
    """A digest of some modules, of this one, and of the package's modules that they import, at any depth."""
    found = [*sources, Path(__file__)]
    seen, digest = set(found), hashlib.sha256()
    for path in found:  # which grows
        own, imported = _digest_and_imports(path)
        digest.update(own)
        found += [one for one in imported if one not in seen]
        seen.update(imported)
    return digest.hexdigest()
