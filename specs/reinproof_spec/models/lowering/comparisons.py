"""Comparisons, the logic on their results, and Where."""

import numpy as np

from reinproof_spec.graph import functions, logic
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.graph.logic import exact_sum, negation
from reinproof_spec.graph.rounding import LARGEST
from reinproof_spec.models.lowering import indices
from reinproof_spec.models.lowering.operands import Operands, Rule


def _is_real(operands: Operands) -> bool:
    return operands.program.dtypes[operands.step.inputs[0]].kind == "f"


def _exceeds(operands: Operands, greater: int) -> Tensor:
    """Whole numbers differ by at least 1, so a margin keeps their ties clear of the step."""
    return logic.exceeds(
        operands.value(greater), operands.value(1 - greater), 0 if _is_real(operands) else 0.5
    )


def _equal(operands: Operands) -> Tensor:
    if operands.program.dtypes[operands.step.inputs[0]].kind in "iu" and operands.varies(
        0
    ) != operands.varies(1):
        return indices.equal(operands)
    return exact_sum((_exceeds(operands, 0), -1.0), (_exceeds(operands, 1), -1.0), bias=1.0)


def _sum(operands: Operands, first: float, second: float, bias: float) -> Tensor:
    return exact_sum((operands.value(0), first), (operands.value(1), second), bias=bias)


def _sign(operands: Operands) -> Tensor:
    x, zero = operands.x, np.zeros(())
    return exact_sum((logic.exceeds(x, zero), 1.0), (logic.exceeds(zero, x), -1.0))


def _where(operands: Operands) -> Tensor:
    values = operands.value(1), operands.value(2)
    if any(np.abs(value).max() > LARGEST for value in values if not isinstance(value, Tensor)):
        raise operands.step.refusal(
            f"may give a number beyond {LARGEST:.0e}, which cannot be bounded. Mask with -1e9 instead"
        )
    if operands.varies(0):
        return logic.choice(operands.x, *values)
    parts = list(zip(values, (operands.weights(0), 1 - operands.weights(0)), strict=True))
    constant = sum(value * taken for value, taken in parts if not isinstance(value, Tensor))
    return combine([(it, taken) for it, taken in parts if isinstance(it, Tensor)], constant, roundings=0)


TRUTH_RULES: dict[str, Rule] = {
    "And": lambda o: functions.relu(_sum(o, 1, 1, -1)),
    "Equal": _equal,
    "Greater": lambda o: _exceeds(o, 0),
    "GreaterOrEqual": lambda o: negation(_exceeds(o, 1)),
    "Less": lambda o: _exceeds(o, 1),
    "LessOrEqual": lambda o: negation(_exceeds(o, 0)),
    "Not": lambda o: negation(o.x),
    "Or": lambda o: negation(functions.relu(_sum(o, -1, -1, 1))),
    "Xor": lambda o: functions.absolute_value(_sum(o, 1, -1, 0)),
}
RULES: dict[str, Rule] = TRUTH_RULES | {"Sign": _sign, "Where": _where}
