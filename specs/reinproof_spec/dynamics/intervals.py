"""Encloses a program's runs from boxes of inputs.

If the inputs lie in their intervals, every run that `program.py` allows has its outputs in the results,
provided that NumPy's functions are right to 4 units in the last place. An end is NaN where a run may be
undefined. A truth value that may go either way is [0, 1].
"""

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.dynamics.program import UNDERFLOW, Instruction, Program

Interval = tuple[Array, Array]

_OWN_ROUNDING = 2.0**-50


def enclose(program: Program, low: Array, high: Array) -> Interval:
    """From [rows, inputs] to [rows, outputs]."""

    def apply(instruction: Instruction, *operands: Interval) -> Interval:
        if instruction.operator == "constant":
            least = most = np.full(len(low), instruction.constant)
        else:
            least, most = _image(instruction.operator, *operands)
        if instruction.rounding:
            slack = (instruction.rounding + _OWN_ROUNDING) * np.maximum(abs(least), abs(most)) + UNDERFLOW
            least, most = least - slack, most + slack
        defined = np.isfinite(least + most)
        for operand in operands[: 1 if instruction.operator == "ite" else None]:
            defined &= ~np.isnan(operand[0])
        return np.where(defined, least, np.nan), np.where(defined, most, np.nan)

    with np.errstate(all="ignore"):
        inputs = list(zip(np.asarray(low, np.float64).T, np.asarray(high, np.float64).T, strict=True))
        lows, highs = zip(*program.interpret(inputs, apply), strict=True)
    return np.array(lows).T, np.array(highs).T


def _image(operator: str, *operands: Interval) -> Interval:
    if len(operands) == 1:
        return _unary(operator, *operands[0])
    if operator == "ite":
        (sure, possible), yes, no = operands
        first, second = (np.where(truth == 1, yes, no) for truth in (sure, possible))
        return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])
    (a, b), (c, d) = operands
    match operator:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "mul":
            return _hull(a * c, a * d, b * c, b * d)
        case "div":
            return _hull(a / c, a / d, b / c, np.where((c > 0) | (d < 0), b / d, np.nan))
        case "min" | "and":
            return np.minimum(a, c), np.minimum(b, d)
        case "max" | "or":
            return np.maximum(a, c), np.maximum(b, d)
        case "lt":
            return 1.0 * (b < c), 1.0 * (a < d)
        case "le":
            return 1.0 * (b <= c), 1.0 * (a <= d)
        case "eq":
            return 1.0 * ((a == d) & (b == c)), 1.0 * ((a <= d) & (c <= b))
    raise ValueError(f"unknown operator {operator}")


def _unary(operator: str, low: Floats, high: Floats) -> Interval:
    match operator:
        case "round":
            return low, high
        case "neg":
            return -high, -low
        case "not":
            return 1 - high, 1 - low
        case "abs" | "square":
            function = getattr(np, operator)
            return function(np.clip(0, low, high)), function(np.maximum(-low, high))
        case "sin" | "cos":  # the slope is at most 1
            least, most = _hull(getattr(np, operator)(low), getattr(np, operator)(high))
            return np.maximum(least - (high - low), -1), np.minimum(most + (high - low), 1)
        case "tan":  # on a short interval, tan(low) > tan(high) exactly when a pole lies inside
            rises = (high - low < 1) & (np.tan(low) <= np.tan(high))
            return np.where(rises, np.tan(low), np.nan), np.tan(high)
        case "exp" | "tanh" | "sqrt":
            return getattr(np, operator)(low), getattr(np, operator)(high)
    raise ValueError(f"unknown operator {operator}")


def _hull(*values: Floats) -> Interval:
    return np.min(values, axis=0), np.max(values, axis=0)
