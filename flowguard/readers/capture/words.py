"""Integers read from bytes, and hashed, in compiled code. Reading outside the array raises IndexError."""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from flowguard.compiled import checked_part

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_CACHE_LINE = 64


def _reader(size: int, order: str) -> Any:
    """One check and one load, where plain numba code would need both for each byte."""
    result = types.uint64 if size == 8 else types.int64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        at = arguments[1]
        last = builder.sub(array.nitems, at.type(size))
        outside = builder.or_(builder.icmp_signed("<", at, at.type(0)), builder.icmp_signed(">", at, last))
        with cgutils.if_unlikely(builder, outside):
            context.call_conv.return_user_exc(builder, IndexError, ("read outside the packet",))
        pointer = builder.bitcast(builder.gep(array.data, [at]), ir.IntType(8 * size).as_pointer())
        value = builder.load(pointer, align=1)
        if size > 1 and order != sys.byteorder:
            value = builder.bswap(value)
        return builder.zext(value, ir.IntType(64))

    def read(_: Any, data: Any, at: Any) -> Any:
        return (result(data, types.intp), generate) if data.layout == "C" else None

    return intrinsic(read)


u8, be16, be32, be64 = (_reader(size, "big") for size in (1, 2, 4, 8))
le16, le32 = (_reader(size, "little") for size in (2, 4))


@intrinsic
def prefetch(_: Any, records: Any, at: Any) -> Any:
    """Start loading a row into the processor's cache. A hint only, which is harmless wherever it points."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(records)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
        start = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        for line in range(0, records.dtype.size * records.ndim, _CACHE_LINE):
            address = cgutils.pointer_add(builder, start, line)
            builder.call(hint, [address, *map(cgutils.int32_t, (1, 3, 1))])  # to write, keep close, data

    return types.none(records, types.intp), generate


@checked_part
def mix(state: Any, value: Any) -> Any:
    """Fold a value into a hash. Called from Python, it takes arrays."""
    state = (state ^ np.uint64(value)) * _ODD
    state = (state ^ (state >> _HALF)) * _ODD
    return state ^ (state >> _HALF)
