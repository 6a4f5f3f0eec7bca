"""Parts, compiled only as far as their kernels need. Like `numba_hooks`, this uses numba's private names.

numba would optimise each function and turn it into machine code, and do both again inside every caller.
A part never runs alone, so here it stays as instructions, which each kernel optimises once.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import codegen, compiler, registry, typed_passes, untyped_passes
from numba.core.typing import templates
from numba.extending import lower_builtin

from flowguard.runtime.numba_lowering import CheckedLowering, call_part

_CPU = registry.cpu_target
_CALL = re.compile(r" call [^@\n]*@(\w+)")

# These serve code that allocates: `with`, closures, expressions of arrays, and when to free each variable.
_FOR_ALLOCATING = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
)


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Not one by one: they are optimised together at the end."""
        module.data_layout = self._codegen._data_layout


class _PartLibrary(_Library):
    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    def finalize(self) -> None:
        """Link in the parts, and those that they call."""
        libraries = self._linking_libraries
        libraries[:] = dict.fromkeys(libraries)
        for library in libraries:  # which grows
            if isinstance(library, _PartLibrary):
                called = dict.fromkeys(library._linking_libraries)
                libraries += [one for one in called if one not in libraries]
        super().finalize()

    def _optimize_final_module(self) -> None:
        """LLVM inlines a private function that is small or has one caller, and leaves the others shared.

        numba's own functions that count references stay as they are, for it to find and remove their calls.
        """
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and not function.name.startswith("NRT_"):
                function.linkage = "internal"
        self._optimize()

    def _optimize(self) -> None:
        super()._optimize_final_module()

    def serialize_using_object_code(self) -> Any:
        """numba would add all the instructions, and parse them at every start for the names alone."""
        names = [one.name for one in self.get_defined_functions() if one.linkage.name == "external"]
        listing = llvm.parse_assembly("\n".join(f'@"{name}" = global i8 0' for name in names))
        return self.name, "object", (self._get_compiled_object(), listing.as_bitcode())


@functools.cache
def _can_force_inlining() -> bool:
    """Older llvmlite gives the attribute to the function's result, which is an error."""
    trial = llvm.parse_assembly("define i8 @trial() { ret i8 0 }")
    trial.get_function("trial").add_function_attribute("alwaysinline")
    try:
        trial.verify()
    except RuntimeError:
        return False
    return True


class _CheckedLibrary(_KernelLibrary):
    def _optimize(self) -> None:
        """Parsers gain nothing from vectors, and have no references to prune, so one round is enough.

        A part with one caller is inlined first. Left to itself, LLVM would optimise it again at each level.
        """
        module = self._final_module
        calls = Counter(_CALL.findall(str(module)))
        for function in module.functions:
            if function.linkage.name == "internal" and calls[function.name] == 1 and _can_force_inlining():
                function.add_function_attribute("alwaysinline")
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(module, builder)


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        skipped = () if self.state.flags.nrt else _FOR_ALLOCATING
        replaced = {typed_passes.NativeLowering: CheckedLowering} if self.state.flags.boundscheck else {}
        pipeline.passes = [
            (replaced.get(step, step), title) for step, title in pipeline.passes if step not in skipped
        ]
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(_Compiler):
    """For numba's `pipeline_class`."""

    def define_pipelines(self) -> Any:
        kind = _KernelLibrary if self.state.flags.nrt else _CheckedLibrary
        self.state.library = kind(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


def register_part(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Gives the part's type."""
    flags = _CPU.options.parse_as_flags(compiler.Flags(), {"nopython": True, **options})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True

    @functools.cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        library = _PartLibrary(_CPU.target_context.codegen(), function.__qualname__)
        contexts = (_CPU.typing_context, _CPU.target_context)
        return _Compiler(*contexts, library, arguments, None, flags, {}).compile_extra(function)

    class Typing(templates.AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else compiled(tuple(map(types.unliteral, arguments))).signature

    kind = types.Function(Typing)
    templates.infer_global(function, kind)

    @lower_builtin(function, types.VarArg(types.Any))
    def _(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        part = compiled(signature.args)
        context.add_linking_libs([part.library])
        return call_part(context, builder, part.fndesc, signature, arguments)

    return kind
