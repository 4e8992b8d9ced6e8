"""Reads a few nodes of arithmetic as a polynomial, so that a pattern is found however it was bracketed.

Every coefficient on the way is positive and moderate. So nothing cancels or overflows unseen, and the nodes
round by about as much as any other way of writing the polynomial does.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from reinproof_spec.graph.rounding import UNIT
from reinproof_spec.models.lowering.constants import roundings_if_corrected
from reinproof_spec.models.program import Program

Polynomial = dict[tuple[str, ...], float]
"""The coefficient of each product of tensors, whose names are sorted."""

_ARITHMETIC = frozenset({"Add", "Div", "Identity", "Mul", "Pow"})
_DEPTH = 6
_ROUNDINGS_OF_A_CONSTANT = 3
_LEAST, _GREATEST = 1 / 32, 8


def ancestors(program: Program, name: str) -> list[str]:
    """The tensor, and those that a little arithmetic makes it from, nearest first."""
    found, level = {name: None}, [name]
    for _ in range(_DEPTH):
        steps = [step for it in level if (step := program.producers.get(it)) and step.operator in _ARITHMETIC]
        level = list(dict.fromkeys(it for step in steps for it in step.inputs if program.varies(it)))
        found |= dict.fromkeys(level)
    return list(found)


def polynomial(program: Program, name: str, variables: Sequence[str], depth: int = _DEPTH) -> Polynomial:
    """The tensor in terms of the variables, which have its shape. It is empty if there is no such form."""
    if name in variables:
        return {(name,): 1.0}
    if not program.varies(name):
        constant = program.constants[name]
        is_firm = constant.size == 1 and roundings_if_corrected(constant) <= _ROUNDINGS_OF_A_CONSTANT
        return {(): float(constant.item())} if is_firm else {}
    step = program.producers.get(name)
    if not (depth and step and step.operator in _ARITHMETIC and program.dtypes[name].kind == "f"):
        return {}
    parts = [polynomial(program, it, variables, depth - 1) for it in step.inputs]
    if not all(parts) or any(value <= 0 for part in parts for value in part.values()):
        return {}
    result = _applied(step.operator, parts[0], parts[-1])
    return result if len(result) <= 2 and all(_LEAST <= it <= _GREATEST for it in result.values()) else {}


def is_close(found: Polynomial, wanted: Polynomial) -> bool:
    """Whether they differ only as constants do that were rounded to float32."""
    return found.keys() == wanted.keys() and all(
        math.isclose(found[it], wanted[it], rel_tol=_ROUNDINGS_OF_A_CONSTANT * UNIT) for it in wanted
    )


def _applied(operator: str, first: Polynomial, last: Polynomial) -> Polynomial:
    match operator:
        case "Identity":
            return first
        case "Add":
            return {term: first.get(term, 0) + last.get(term, 0) for term in first | last}
        case "Mul":
            return _times(first, last)
        case "Div" if last.keys() == {()}:
            return _times(first, {(): 1 / last[()]})
        case "Pow" if last == {(): 2}:
            return _times(first, first)
        case "Pow" if last == {(): 3}:
            return _times(first, _times(first, first))
    return {}


def _times(first: Polynomial, second: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for term, coefficient in first.items():
        for other, factor in second.items():
            result[tuple(sorted(term + other))] += coefficient * factor
    return dict(result)
