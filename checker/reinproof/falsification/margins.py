"""How near a predicate comes to holding, in the sense of signal temporal logic's robustness."""

from collections.abc import Mapping

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.language.evaluate import evaluate, holds
from reinproof_spec.language.predicates import variables
from reinproof_spec.language.spec import Expression, Operation


def margin(predicate: Expression, state: Mapping[str, Array], count: int) -> Floats:
    """Above 0 where it holds. A flag or a condition on `step` is infinite, since it has no near miss."""
    match predicate:
        case Operation(operator="not", operands=(inner,)):
            return -margin(inner, state, count)
        case Operation(operator="and" | "or" as operator, operands=operands):
            parts = [margin(operand, state, count) for operand in operands]
            return np.min(parts, axis=0) if operator == "and" else np.max(parts, axis=0)
        case Operation(operator="<" | "<=" | ">" | ">=" as operator, operands=(left, right)) if any(
            variable.name != "step" for variable in variables(predicate)
        ):
            excess = evaluate(left, state, count) - evaluate(right, state, count)
            return excess if operator.startswith(">") else -excess
    return np.where(holds(predicate, state, count), np.inf, -np.inf)
