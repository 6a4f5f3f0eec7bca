"""Fewer instructions for checked code, since the time to compile it grows with their number.

numba copies an array's whole description to the stack whenever it is indexed, sliced or measured, and leaves
LLVM to undo that. Here the one-dimensional arrays that parsers work on are read in place.
"""

import operator
from collections import Counter
from typing import Any

from numba import types
from numba.core import analysis, callconv, cgutils, compiler_machinery, ir, lowering, typed_passes
from numba.np import arrayobj

_RARELY = [1, 2000]  # the weights of a branch's two ways


def array_field(context: Any, builder: Any, kind: Any, array: Any, name: str) -> Any:
    return builder.extract_value(array, context.data_model_manager[kind].get_field_position(name))


def raise_index_error_if(context: Any, builder: Any, is_outside: Any) -> None:
    """All the checks of a function share one way out."""
    function, inside = builder.function, builder.append_basic_block()
    if not hasattr(function, "index_error"):
        function.index_error = builder.append_basic_block()
        with builder.goto_block(function.index_error):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    builder.cbranch(is_outside, function.index_error, inside).set_weights(_RARELY)
    builder.position_at_end(inside)


def call_part(context: Any, builder: Any, description: Any, signature: Any, arguments: Any) -> Any:
    """Nothing catches a part's error, so the part writes it straight to where its caller's would go."""
    part = context.declare_function(builder.module, description)
    result = cgutils.alloca_once(builder, context.call_conv.get_return_type(signature.return_type).pointee)
    error = context.call_conv._get_excinfo_argument(builder.function)
    packed = context.get_arg_packer(signature.args).as_arguments(builder, arguments)
    status = builder.call(part, [result, error, *packed])
    with cgutils.if_unlikely(builder, builder.icmp_signed("!=", status, callconv.RETCODE_OK)):
        builder.ret(status)
    return context.get_returned_value(builder, signature.return_type, builder.load(result))


def _is_plain(kind: Any) -> bool:
    return type(kind) is types.Array and kind.ndim == 1 and kind.layout == "C"


class _Lower(lowering.Lower):
    def _find_singly_assigned_variable(self) -> None:
        """A variable needs no place on the stack if it is set once, and always before it is used."""
        super()._find_singly_assigned_variable()
        blocks = self.func_ir.blocks
        assigned = [(one.target.name, at) for at in blocks for one in blocks[at].find_insts(ir.Assign)]
        counts = Counter(name for name, _ in assigned)
        set_in = {name: at for name, at in assigned if counts[name] == 1}
        dominators = analysis.compute_cfg_from_blocks(blocks).dominators()
        for at, names in analysis.compute_use_defs(blocks).usemap.items():
            earlier = {other for other in dominators.get(at, ()) if other < at}  # blocks are lowered in order
            for name in names:
                if set_in.get(name) not in earlier:
                    set_in.pop(name, None)
        if not self.context.enable_nrt:  # references are counted through the stack
            self._singly_assigned_vars |= set_in.keys() - analysis.must_use_alloca(blocks)

    def lower_call(self, resty: Any, expr: Any) -> Any:
        if getattr(self.typeof(expr.func.name), "typing_key", None) is len and len(expr.args) == 1:
            (array,) = expr.args
            if _is_plain(self.typeof(array.name)):
                return self._field(array, "nitems")
        return super().lower_call(resty, expr)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        """For `in`, numba would compile a function that loops over the tuple."""
        group, kind = self.typeof(expr.lhs.name), self.typeof(expr.rhs.name)
        is_search = op is operator.contains and isinstance(group, types.BaseTuple)
        if not is_search or not all(isinstance(one, types.Integer) for one in (kind, *group)):
            return super().lower_binop(resty, expr, op)
        context, builder, found = self.context, self.builder, cgutils.false_bit
        members = cgutils.unpack_tuple(builder, self.loadvar(expr.lhs.name))
        for member, own in zip(members, group, strict=True):
            signature = context.typing_context.resolve_function_type(operator.eq, (own, kind), {})
            pair = zip((member, self.loadvar(expr.rhs.name)), (own, kind), signature.args, strict=True)
            equal = context.get_function(operator.eq, signature)
            found = builder.or_(found, equal(builder, [context.cast(builder, *one) for one in pair]))
        return found

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        kind, index_kind = self.typeof(value.name), self.typeof(index.name)
        if _is_plain(kind) and isinstance(index_kind, types.Integer):
            item = arrayobj.load_item(self.context, self.builder, kind, self._item_pointer(value, index))
            return self.context.cast(self.builder, item, kind.dtype, resty)
        if _is_plain(kind) and index_kind == types.slice2_type and resty == kind:
            return self._slice(value, index)
        return super().lower_getitem(resty, expr, value, index, signature)

    def _field(self, array: Any, name: str) -> Any:
        kind, value = self.typeof(array.name), self.loadvar(array.name)
        return array_field(self.context, self.builder, kind, value, name)

    def _item_pointer(self, array: Any, index: Any) -> Any:
        builder, kind, size = self.builder, self.typeof(index.name), self._field(array, "nitems")
        at = self.context.cast(builder, self.loadvar(index.name), kind, types.intp)
        if kind.signed:
            at = self._from_the_end_if_negative(at, size)
        raise_index_error_if(self.context, builder, builder.icmp_unsigned(">=", at, size))  # or negative
        return builder.gep(self._field(array, "data"), [at])

    def _slice(self, array: Any, index: Any) -> Any:
        builder, kind, size = self.builder, self.typeof(array.name), self._field(array, "nitems")
        bounds = self.loadvar(index.name)
        start, stop = (self._from_the_end_if_negative(builder.extract_value(bounds, i), size) for i in (0, 1))
        start = self._clamp(start, size.type(0), size)
        length = builder.sub(self._clamp(stop, start, size), start)
        view, position = self.loadvar(array.name), self.context.data_model_manager[kind].get_field_position
        view = builder.insert_value(view, builder.gep(self._field(array, "data"), [start]), position("data"))
        view = builder.insert_value(view, length, position("nitems"))
        view = builder.insert_value(view, length, [position("shape"), 0])
        self.incref(kind, view)
        return view

    def _from_the_end_if_negative(self, at: Any, size: Any) -> Any:
        negative = self.builder.icmp_signed("<", at, at.type(0))
        return self.builder.select(negative, self.builder.add(at, size), at)

    def _clamp(self, value: Any, low: Any, high: Any) -> Any:
        value = self.builder.select(self.builder.icmp_signed("<", value, low), low, value)
        return self.builder.select(self.builder.icmp_signed(">", value, high), high, value)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class CheckedLowering(typed_passes.BaseNativeLowering):
    _name = "checked_lowering"
    lowering_class = _Lower
