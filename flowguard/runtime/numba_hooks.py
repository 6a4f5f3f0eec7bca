"""What numba is told of kernels. The `numba_` modules use its private names, so its version is bounded."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numba.np import numpy_support

from flowguard.runtime.compiling import Kernel
from flowguard.runtime.numba_cache import Cache
from flowguard.runtime.numba_lowering import array_field, raise_index_error_if
from flowguard.runtime.numba_parts import KernelCompiler
from flowguard.runtime.numba_parts import register_part as register_part

_CACHE_LINE = 64


def cached_dispatcher(kernel: Kernel) -> Any:
    options = {"nogil": True} | kernel.options
    jit = numba.njit(no_cfunc_wrapper=True, pipeline_class=KernelCompiler, **options)
    dispatcher = jit(kernel.function)
    dispatcher._cache = Cache(kernel)
    return dispatcher


def register_instructions(stand_in: Callable[..., Any], generator: str, settings: tuple[Any, ...]) -> None:
    """Calls are written straight into their callers, as compiling a function for each would be slow."""
    result, generate = _GENERATORS[generator](*settings)

    @type_callable(stand_in)
    def _(context: Any) -> Any:
        return lambda one, other: result if _is_contiguous(one) and _is_contiguous(other) else None

    lower_builtin(stand_in, types.Any, types.Any)(generate)


def _is_contiguous(kind: Any) -> bool:
    return getattr(kind, "layout", "C") == "C"


def _load(size: int, order: str) -> tuple[Any, Callable[..., Any]]:
    """One check and one load, where plain numba code would need both for each byte."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, at = _array_and_index(context, builder, signature, arguments)
        last = builder.sub(array("nitems"), at.type(size))
        outside = builder.or_(builder.icmp_signed("<", at, at.type(0)), builder.icmp_signed(">", at, last))
        raise_index_error_if(context, builder, outside)
        pointer = builder.bitcast(builder.gep(array("data"), [at]), ir.IntType(8 * size).as_pointer())
        value = builder.load(pointer, align=1)
        if size > 1 and order != sys.byteorder:
            value = builder.bswap(value)
        return builder.zext(value, ir.IntType(64))

    return types.uint64 if size == 8 else types.int64, generate


def _prefetch() -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, at = _array_and_index(context, builder, signature, arguments)
        offset = builder.mul(at, builder.extract_value(array("strides"), 0))
        start = cgutils.pointer_add(builder, array("data"), offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        items = signature.args[0]
        for line in range(0, numpy_support.as_dtype(items.dtype).itemsize * items.ndim, _CACHE_LINE):
            address = cgutils.pointer_add(builder, start, line)
            builder.call(hint, [address, *map(cgutils.int32_t, (1, 3, 1))])  # to write, keep close, data
        return context.get_dummy_value()

    return types.none, generate


def _copy() -> tuple[Any, Callable[..., Any]]:
    """A checked loop would copy a byte at a time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source = (
            functools.partial(array_field, context, builder, kind, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        fits = builder.icmp_signed("<", source("nitems"), target("nitems"))
        size = builder.select(fits, source("nitems"), target("nitems"))
        cgutils.raw_memmove(builder, target("data"), source("data"), size, 1)
        return size

    return types.intp, generate


def _find() -> tuple[Any, Callable[..., Any]]:
    """The C library's search, which looks at many bytes at once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, byte = _array_and_index(context, builder, signature, arguments)
        kind = ir.FunctionType(cgutils.voidptr_t, [cgutils.voidptr_t, cgutils.int32_t, cgutils.intp_t])
        search = cgutils.get_or_insert_function(builder.module, kind, "memchr")
        found = builder.call(search, [array("data"), builder.trunc(byte, cgutils.int32_t), array("nitems")])
        at = builder.sub(*(builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (found, array("data"))))
        return builder.select(cgutils.is_null(builder, found), array("nitems"), at)

    return types.intp, generate


def _fold() -> tuple[Any, Callable[..., Any]]:
    """numba has no integers of 128 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(factor, wide) for factor in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), word)

    return types.uint64, generate


def _array_and_index(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The array is a function that gives its fields by name."""
    array = functools.partial(array_field, context, builder, signature.args[0], arguments[0])
    return array, context.cast(builder, arguments[1], signature.args[1], types.intp)


_GENERATORS: dict[str, Any] = {
    "load": _load,
    "prefetch": _prefetch,
    "copy": _copy,
    "find": _find,
    "fold": _fold,
}
