"""Operators that read an integer as an index, as a network on a Discrete observation does.

Theorem. For whole numbers x and k, relu(1 - |x - k|) is 1 if they are equal, and else 0. The operands have an
integer type, so a runtime gives them no other values.
"""

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor, affine, combine
from reinproof_spec.graph.nodes import Dense
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.lowering import layout
from reinproof_spec.models.lowering.operands import Operands, Rule


def _equals(x: Tensor, numbers: Array) -> Tensor:
    distance = functions.absolute_value(combine([(x, 1.0)], -numbers, roundings=0))
    return functions.relu(combine([(distance, -1.0)], 1.0, roundings=0))


def _integers(operands: Operands, position: int, copies: int) -> Tensor:
    if operands.program.dtypes[operands.step.inputs[position]].kind not in "iu":
        raise operands.step.refusal("can be bounded only on integers. Export the model with an int64 input")
    if operands.tensor(position).index.size * copies > MAX_TENSOR_SIZE:
        raise operands.step.refusal(
            f"makes more than {MAX_TENSOR_SIZE:,} comparisons, too many to be bounded"
        )
    return operands.tensor(position)


def _one_hot_rows(operands: Operands, position: int, depth: int) -> Tensor:
    """On a new last axis. From opset 11 a negative index counts from the end, and Gather's always does."""
    x = _integers(operands, position, 2 * depth)
    wraps = operands.program.opset >= 11 or operands.step.operator == "Gather"
    hits = _equals(x.reshape(*x.shape, 1, 1), np.arange(-depth * wraps, depth).reshape(-1, depth))
    return combine([(hits.view(half), 1.0) for half in np.moveaxis(hits.index, -2, 0)], roundings=0)


def _one_hot(operands: Operands) -> Tensor:
    off, on = operands.weights(2).ravel()
    rows = _one_hot_rows(operands, 0, int(operands.weights(1).item()))
    moved = rows.view(np.moveaxis(rows.index, -1, operands.attribute("axis", -1)))
    return combine([(moved, on - off)], off, roundings=0)


def equal(operands: Operands) -> Tensor:
    position = int(not operands.varies(0))
    numbers = operands.weights(1 - position)
    return _equals(_integers(operands, position, numbers.size), numbers)


def _gather(operands: Operands) -> Tensor | list[Tensor]:
    """One row of a constant table, or else values at constant positions."""
    if operands.varies(0) or operands.attribute("axis", 0) or operands.tensor(1).index.size > 1:
        return layout.RULES["Gather"](operands)
    table = operands.weights(0)
    row = _one_hot_rows(operands, 1, len(table)).packed()
    return affine([(row, Dense(table.reshape(len(table), -1).T.copy()))], operands.result_shape, roundings=0)


RULES: dict[str, Rule] = {"OneHot": _one_hot, "Equal": equal, "Gather": _gather}
