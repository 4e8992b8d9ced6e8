"""Operators that move values without changing them."""

import numpy as np

from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.lowering.operands import Operands, Rule
from reinproof_spec.models.moves import MOVES, move
from reinproof_spec.models.program import RESHAPES


def _reshape(operands: Operands) -> Tensor:
    _require_fixed_arguments(operands)
    return operands.x


def _cast(operands: Operands) -> Tensor:
    """Float64 arithmetic has float32's allowances. The rounding of a model's input is already counted."""
    source, target = (
        operands.program.dtypes[name] for name in (operands.step.inputs[0], operands.step.output)
    )
    if target != np.float32 and not np.can_cast(source, target):
        raise operands.step.refusal(
            f"rounds to {target}, which cannot be bounded. Keep the values in float32"
        )
    origin = operands.step.inputs[0]
    while (step := operands.program.producers.get(origin)) and step.operator in RESHAPES:
        origin = step.inputs[0]
    if source == np.float64 and target == np.float32 and origin not in operands.program.inputs:
        return combine([(operands.x, 1.0)], roundings=1)
    return operands.x


def _move(operands: Operands) -> list[Tensor]:
    """Move numbered elements, to see where each goes.

    They are moved again with the numbers negated: whatever stays the same is a constant, such as padding.
    """
    step = operands.step
    if step.operator != "Concat":
        _require_fixed_arguments(operands)
    pieces = {name: operands.tensors[name] for name in step.inputs if operands.program.varies(name)}
    numbered, count = {}, 0
    for name, piece in pieces.items():
        numbered[name] = (count + 1.0 + np.arange(piece.index.size)).reshape(piece.shape)
        count += piece.index.size
    if count > MAX_TENSOR_SIZE:
        raise step.refusal(f"reads more than {MAX_TENSOR_SIZE:,} numbers, too many to be bounded")
    program, results = operands.program, []
    moved = step.inputs if step.operator == "Concat" else step.inputs[:1]
    plain, negated = (
        move(
            program, step, [sign * numbered[it] if it in numbered else program.constants[it] for it in moved]
        )
        for sign in (1, -1)
    )
    for name, first, second in zip(step.outputs, plain, negated, strict=True):
        if first.shape != program.shapes[name]:
            raise step.refusal(
                "has another shape in onnxruntime than in the ONNX standard. Upgrade onnxruntime"
            )
        if not np.isfinite(first).all():
            raise step.refusal("adds infinite values, which cannot be bounded. Use a finite number")
        positions = np.where(first == second, 0, first).astype(np.int64) - 1
        results.append(functions.select(list(pieces.values()), positions, first))
    return results


def _resize(operands: Operands) -> list[Tensor]:
    if operands.attribute("mode", b"nearest") != b"nearest":
        raise operands.step.refusal('interpolates, which cannot be bounded. Use mode="nearest"')
    return _move(operands)


def _require_fixed_arguments(operands: Operands) -> None:
    if any(map(operands.varies, range(1, len(operands.step.inputs)))):
        raise operands.step.refusal(
            "takes its positions from the observation, which cannot be bounded. Make them constants, or make "
            "the observation one-hot in the environment"
        )


RULES: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(MOVES, _move),
    "Cast": _cast,
    "Resize": _resize,
    "Upsample": _resize,
}
