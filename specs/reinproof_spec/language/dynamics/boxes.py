"""Predicates that must be boxes: `(starts ...)` and `(all-starts ...)`."""

import math
from collections.abc import Callable, Iterator, Sequence

from reinproof_spec.dynamics.program import Box
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Constant, Expression, Operation, Variable

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}


def read_box(predicate: Expression, names: Sequence[str], coordinate: Callable[[Variable], int]) -> Box:
    """The float64 states that meet the predicate, which must be a bounded box that is not empty."""
    low, high = [-math.inf] * len(names), [math.inf] * len(names)
    for variable, operator, number in _bounds(predicate):
        i = coordinate(variable)
        if operator in (">", ">=", "=="):
            low[i] = max(low[i], math.nextafter(number, math.inf) if operator == ">" else number)
        if operator in ("<", "<=", "=="):
            high[i] = min(high[i], math.nextafter(number, -math.inf) if operator == "<" else number)
    for name, least, most in zip(names, low, high, strict=True):
        if least > most:
            raise InputError(f"no start meets this: the bounds on {name} leave nothing", predicate.place)
        if math.isinf(most - least):
            side = "lower" if math.isinf(least) else "upper" if math.isinf(most) else "usable"
            raise InputError(
                f"{name} has no {side} bound: bound every state from both sides, or fix it with ==",
                predicate.place,
            )
    return Box(tuple(low), tuple(high))


def _bounds(predicate: Expression) -> Iterator[tuple[Variable, str, float]]:
    match predicate:
        case Operation("and", operands):
            for operand in operands:
                yield from _bounds(operand)
        case Operation(operator, (Operation("-", (Constant(float(number)),)), other)) if (
            operator in _MIRRORED
        ):
            yield from _bounds(Operation(operator, (Constant(-number), other), place=predicate.place))
        case Operation(operator, (other, Operation("-", (Constant(float(number)),)))) if (
            operator in _MIRRORED
        ):
            yield from _bounds(Operation(operator, (other, Constant(-number)), place=predicate.place))
        case Operation(operator, (Constant() as left, Variable() | Operation() as right)) if (
            operator in _MIRRORED
        ):
            yield from _bounds(Operation(_MIRRORED[operator], (right, left), place=predicate.place))
        case Operation(operator, (Variable() as variable, Constant(float(number)))) if operator in _MIRRORED:
            yield variable, operator, number
        case Operation(
            "<" | "<=" as operator, (Operation("abs", (Variable() as variable,)), Constant(float(number)))
        ):
            yield variable, operator, number
            yield variable, _MIRRORED[operator], -number
        case _:
            raise InputError(
                "the starts must be a box: an `and` of bounds such as (>= x -1), (<= (abs x) 1) or (== v 0)",
                predicate.place,
            )
