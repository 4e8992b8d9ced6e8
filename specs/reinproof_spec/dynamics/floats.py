"""Runs a program in floating point, on a batch. An undefined value is NaN."""

from collections.abc import Callable

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.dynamics.program import Instruction, Precision, Program

_TESTS: dict[str, Callable[..., Array]] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "round": np.positive,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    **{name: getattr(np, name) for name in ("abs", "square", "sin", "cos", "tan", "exp", "tanh", "sqrt")},
}
_ABSORB_INFINITY = ("div", "min", "max", "exp", "tanh")


def run(program: Program, inputs: Array, precision: Precision = "float64") -> Floats:
    """From [rows, inputs] to [rows, outputs]. No row's result depends on the others."""

    def apply(instruction: Instruction, *operands: Array) -> Array:
        operator = instruction.operator
        if operator == "constant":
            return np.full(len(inputs), instruction.constant, precision)
        if operator == "ite":
            return _where_defined(np.where(operands[0] != 0, operands[1], operands[2]), operands[0])
        if operator in _TESTS:
            return _where_defined(_TESTS[operator](*operands).astype(precision), *operands)
        result = FUNCTIONS[operator](*operands)
        return _where_defined(result, *operands) if operator in _ABSORB_INFINITY else result

    with np.errstate(all="ignore"):
        columns = np.ascontiguousarray(np.asarray(inputs).T, precision)
        outputs = np.array(program.interpret(list(columns), apply), np.float64).T
    return _where_defined(outputs, outputs)


def _where_defined(result: Array, *operands: Array) -> Array:
    for operand in operands:
        if not (finite := np.isfinite(operand)).all():
            result = np.where(finite, result, np.nan)
    return result
