"""A numba type for 128 bytes of floats that live in vector registers, and its arithmetic.

Every operation acts on each lane alone and follows IEEE 754, so the processor's vector width changes no bit.
A scalar operand stands for itself in every lane, and a comparison gives 1 or 0.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from reinproof.bounds.compiled.layout import LANE_BYTES

Lanes = Any


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * LANE_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """The address of `array[index]`, for the first two arguments, as a pointer to lanes."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    is_tuple = isinstance(kinds[1], types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True) if is_tuple else None
    indices = [context.cast(builder, *part, types.intp) for part in parts or [(values[1], kinds[1])]]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, indices)
    return builder.bitcast(pointer, context.get_value_type(_LanesType(kinds[0].dtype)).as_pointer())


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: _LanesType) -> Any:
    if kind == lanes:
        return value
    vector, index = context.get_value_type(lanes)(None), ir.IntType(32)
    first = builder.insert_element(vector, context.cast(builder, value, kind, lanes.dtype), index(0))
    return builder.shuffle_vector(first, vector, ir.VectorType(index, lanes.count)(None))


def _load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at `array[index]`. Nothing checks that they lie within the array."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, call.args, values), align=4)

    return _LanesType(array.dtype)(array, index), emit


def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        lanes = _spread(context, builder, values[2], value, _LanesType(array.dtype))
        builder.store(lanes, _address(context, builder, call.args, values), align=4)
        return context.get_dummy_value()

    return types.void(array, index, value), emit


def _zeros(_: Any, like: Any) -> Any:
    lanes = _LanesType(like.dtype)
    return lanes(like), lambda context, *_: context.get_value_type(lanes)(None)


def _lane_count(_: Any, like: Any) -> Any:
    return types.intp(like), lambda context, *_: context.get_constant(
        types.intp, _LanesType(like.dtype).count
    )


load: Callable[[Any, Any], Lanes] = intrinsic(_load)
store: Callable[[Any, Any, Lanes], None] = intrinsic(_store)
zeros: Callable[[Any], Lanes] = intrinsic(_zeros)
lane_count: Callable[[Any], int] = intrinsic(_lane_count)


def _define(emit: Callable[..., Any], *functions: Any) -> Callable[..., Lanes]:
    """Make these functions, or a new one, emit `emit(builder, *operands)` if an operand is of lanes."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, kinds: Any, _: Any) -> Any:
            lanes = [kind for kind in kinds if isinstance(kind, _LanesType)]
            return signature(lanes[0], *map(types.unliteral, kinds)) if lanes else None

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        operands = zip(values, call.args, strict=True)
        return emit(builder, *(_spread(context, builder, *it, call.return_type) for it in operands))

    mixed = [(_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType), (_LanesType,)]
    for function in functions or [new := lambda *_: None]:
        infer_global(function, types.Function(type("Typing", (Typing,), {"key": function})))
        for kinds in mixed if functions else [(types.VarArg(types.Any),)]:
            lower_builtin(function, *kinds)(lower)
    return functions[0] if functions else new


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        vector = operands[0].type
        kind = ir.FunctionType(vector, [vector] * len(operands))
        symbol = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), operands)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(symbol, a, b), a.type)


_define(ir.IRBuilder.fadd, operator.add, operator.iadd)
_define(ir.IRBuilder.fsub, operator.sub, operator.isub)
_define(ir.IRBuilder.fmul, operator.mul)
_define(ir.IRBuilder.fdiv, operator.truediv)
_define(ir.IRBuilder.fneg, operator.neg)
_define(_llvm("fabs"), abs)
_define(_comparison(">"), operator.gt)
_define(_comparison("<"), operator.lt)
_define(_comparison("<="), operator.le)
fma = _define(_llvm("fmuladd"))
sqrt = _define(_llvm("sqrt"))
maximum = _define(_llvm("maximum"))  # like torch's, these two pass a NaN on
minimum = _define(_llvm("minimum"))
where = _define(
    lambda builder, test, a, b: builder.select(builder.fcmp_ordered("!=", test, a.type(None)), a, b)
)
