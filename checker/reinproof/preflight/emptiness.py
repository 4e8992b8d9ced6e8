"""Finds predicates that no state at all can meet, such as `(and (> x 1) (< x 0))`."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.predicates import PROGRESS_STATES
from reinproof_spec.language.spec import Constant, Expression, Operation, State, Variable
from reinproof_verify.expressions import describe_expression

_MOST_POINTS = 100_000


def is_contradiction(predicate: Expression, states: Sequence[State]) -> bool:
    """True only if the predicate can never hold.

    A comparison of one value, or its magnitude, with a number changes its truth only at that number, so
    trying the points at and beside those numbers tries every state. Any other comparison may go either way.
    """
    types = {state.name: state.type for state in (*PROGRESS_STATES, *states)}
    points: dict[str, set[float]] = defaultdict(lambda: {0.0, 1.0})

    def simplified(expression: Expression) -> Expression:
        match expression:
            case Constant():
                return expression
            case Operation(operator="and" | "or" | "not" as operator, operands=operands):
                return Operation(operator, tuple(map(simplified, operands)))
            case Operation(operator, (side, Constant(float(number))) | (Constant(float(number)), side)):
                match side:
                    case (Variable() as variable) | Operation("abs", (Variable() as variable,)):
                        name = describe_expression(variable)
                        points[name] |= _points_around(number, is_whole=types[variable.name] == "Int")
                        scalar = Variable(name) if side is variable else Operation("abs", (Variable(name),))
                        operands = tuple(scalar if part is side else part for part in expression.operands)
                        return Operation(operator, operands)
        name = describe_expression(expression)
        points[name] |= set()
        return Variable(name)

    scalar_predicate = simplified(predicate)
    count = math.prod(len(values) for values in points.values())
    if count > _MOST_POINTS:
        return False
    grid = np.meshgrid(*(sorted(values) for values in points.values()))
    state = {name: axis.ravel() for name, axis in zip(points, grid, strict=True)}
    return not holds(scalar_predicate, state, count).any()


def _points_around(number: float, *, is_whole: bool) -> set[float]:
    beside = {math.nextafter(number, -math.inf), number, math.nextafter(number, math.inf)}
    if is_whole:
        beside = {float(rounded(point)) for point in beside for rounded in (np.floor, np.ceil)}
    return beside | {-point for point in beside}
