"""The types of a kernel's arguments as plain data, and back."""

import pkgutil
from typing import Any

import numba
import numpy as np
from numba import types
from numba.np import numpy_support


def describe(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return ["array", describe(kind.dtype), kind.ndim, kind.layout, kind.mutable, kind.aligned]
    if isinstance(kind, types.Record):
        return ["record", _describe_dtype(kind.dtype)]
    if isinstance(kind, types.BaseNamedTuple):
        name = f"{kind.instance_class.__module__}:{kind.instance_class.__qualname__}"
        return ["named", name, kind.fields, list(map(describe, kind))]
    if isinstance(kind, types.BaseTuple):
        return ["tuple", list(map(describe, kind))]
    return str(kind)


def rebuild(description: Any) -> Any:
    match description:
        case ["array", item, dimensions, layout, mutable, aligned]:
            return types.Array(rebuild(item), dimensions, layout, readonly=not mutable, aligned=aligned)
        case ["record", dtype]:
            return numpy_support.from_dtype(_rebuild_dtype(dtype))
        case ["named", name, _, items]:
            return types.BaseTuple.from_types(list(map(rebuild, items)), pkgutil.resolve_name(name))
        case ["tuple", items]:
            return types.BaseTuple.from_types(list(map(rebuild, items)))
    return numba.from_dtype(np.dtype(description))


def _describe_dtype(dtype: np.dtype) -> Any:
    if dtype.fields:
        fields = [[name, _describe_dtype(field[0]), field[1]] for name, field in dtype.fields.items()]
        return ["fields", fields, dtype.itemsize, dtype.isalignedstruct]
    if dtype.subdtype:
        return ["repeated", _describe_dtype(dtype.base), dtype.shape]
    return dtype.str


def _rebuild_dtype(description: Any) -> np.dtype:
    match description:
        case ["fields", fields, size, aligned]:
            names, formats, offsets = map(list, zip(*fields, strict=True))
            layout: Any = {"names": names, "offsets": offsets, "itemsize": size}
            return np.dtype(layout | {"formats": list(map(_rebuild_dtype, formats))}, align=aligned)
        case ["repeated", item, shape]:
            return np.dtype((_rebuild_dtype(item), tuple(shape)))
    return np.dtype(description)
