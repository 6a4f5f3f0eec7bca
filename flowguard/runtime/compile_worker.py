"""A program that compiles the calls on its stdin, which are lines of kernels.jsonl, and answers each."""

import functools
import gc
import importlib
import json
import os
import sys
from contextlib import suppress
from typing import Any

from numba import types

from flowguard.runtime.compile_ahead import leave_kernels_to_this_process
from flowguard.runtime.compiling import KERNELS
from flowguard.runtime.numba_types import rebuild
from flowguard.runtime.start_up import load_arrow_without_pandas

_STACK_SLOTS = 1 << 17


def compile_call(line: str) -> None:
    name, arguments = json.loads(line)
    importlib.import_module(name.rpartition(".")[0])
    dispatcher, signature = KERNELS[name].dispatcher, tuple(map(rebuild, arguments))
    if dispatcher._cache.saved(signature) is None:
        dispatcher.compile(signature)


def remember_operators() -> None:
    """numba works out anew, many thousand times, what adding or comparing two numbers gives."""
    work_out = types.BaseFunction.get_call_type
    remembered = functools.cache(lambda function, context, kinds: work_out(function, context, kinds, {}))

    def call_type(function: Any, context: Any, kinds: Any, keywords: Any) -> Any:
        is_operator = getattr(function.typing_key, "__module__", None) == "_operator"
        if is_operator and all(isinstance(kind, types.Number | types.Boolean) for kind in kinds):
            return remembered(function, context, tuple(kinds))
        return work_out(function, context, kinds, keywords)

    types.BaseFunction.get_call_type = call_type


def main() -> None:
    gc.disable()  # the process is short-lived, and the compiler's objects are many
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]  # numba would load it, to no purpose
    load_arrow_without_pandas()
    leave_kernels_to_this_process()
    remember_operators()
    answers = os.dup(1)
    os.dup2(2, 1)  # so that nothing that a library prints is taken for one
    for line in sys.stdin:
        with suppress(Exception):  # whoever calls the kernel compiles it, and is shown the error
            compile_call(line)
        os.write(answers, b"\n")


if __name__ == "__main__":
    # Python maps and unmaps a piece of its stack at each call that crosses the last piece's end, which would
    # take a tenth of the compiler's time. A frame this large gets a piece with as much again to spare.
    main.__code__ = main.__code__.replace(co_stacksize=_STACK_SLOTS)
    main()
