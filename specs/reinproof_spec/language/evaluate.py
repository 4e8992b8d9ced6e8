"""Predicates, evaluated in float64 on a batch of states.

Every operand is evaluated, even where another already settles an `and` or an `or`, so that a NaN or a
division by zero is an error wherever it stands and can never read as "safe". Only `ite` skips the branch
that it does not choose.
"""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np

from reinproof_spec.arrays import Array, Booleans
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import Constant, Expression, Operation, Variable

_UNARY: dict[str, Callable[[Array], Array]] = {
    "not": np.logical_not,
    "abs": np.abs,
    "-": np.negative,
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "exp", "tanh", "sqrt")},
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}


def holds(expression: Expression, state: Mapping[str, Array], count: int) -> Booleans:
    """Whether the predicate holds in each of `count` states. Each value of `state` is [count, *shape]."""
    with np.errstate(over="raise", invalid="raise", under="ignore"):
        return evaluate(expression, state, count).astype(np.bool_)


def evaluate(expression: Expression, state: Mapping[str, Array], count: int) -> Array:
    match expression:
        case Constant(value=value):
            return np.full(count, value)
        case Variable():
            return _read(expression, state, count)
        case Operation(operator="ite", operands=(condition, *branches)):
            chosen, result = evaluate(condition, state, count).astype(np.bool_), np.empty(count)
            for rows, branch in zip((chosen, ~chosen), branches, strict=True):
                part = {name: np.asarray(value)[rows] for name, value in state.items()}
                result[rows] = evaluate(branch, part, int(rows.sum()))
            return result
        case Operation():
            return _apply(expression, [evaluate(operand, state, count) for operand in expression.operands])


def _read(variable: Variable, state: Mapping[str, Array], count: int) -> Array:
    rows: tuple[slice | int, ...] = (slice(None), *variable.index)
    # In float32, NumPy would round the other operand too; in uint8, a difference would wrap.
    column = np.asarray(state[variable.name])[rows].astype(np.float64)
    if column.shape != (count,):
        raise _failure(variable, f"the state {variable.name!r} does not have its declared shape")
    if np.isnan(column).any():
        raise _failure(variable, f"the simulator gave NaN for the state {variable.name!r}")
    return column


def _apply(operation: Operation, operands: list[Array]) -> Array:
    operator = operation.operator
    if operator == "/" and not operands[1].all():
        raise _failure(operation, "division by zero in a state that was reached; multiply the divisor out")
    try:
        if len(operands) == 1 and operator in _UNARY:
            return _UNARY[operator](operands[0])
        if operator == "clip":
            return np.clip(operands[0], operands[1], operands[2])
        return reduce(_BINARY[operator], operands)
    except FloatingPointError as error:
        raise _failure(
            operation, f"({operator} ...) overflowed or gave NaN in a state that was reached"
        ) from error


def _failure(expression: Expression, message: str) -> RunError:
    return RunError(f"{expression.place}: {message}" if expression.place else message)
