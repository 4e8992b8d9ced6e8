"""Comparisons and choices. A truth value is 0 or 1.

A runtime compares exactly, but it compares rounded values. Their allowances are in the step's argument, so a
bound covers both outcomes wherever rounding could flip one.
"""

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.graph.builder import Tensor, activate, combine
from reinproof_spec.graph.functions import product
from reinproof_spec.graph.rounding import UNDERFLOW

Value = Tensor | Floats

LARGE = 2.0**10
"""A greater constant, such as the -1e9 of a masked score, is kept out of sums in which it would cancel."""


def exact_sum(*parts: tuple[Value, float], bias: float = 0.0) -> Tensor:
    """The sum of each value times its factor, as a step of an identity. At least one must be a tensor."""
    constant = sum(factor * value for value, factor in parts if not isinstance(value, Tensor))
    tensors = [(value, factor) for value, factor in parts if isinstance(value, Tensor)]
    return combine(tensors, constant + bias, roundings=0)


def exceeds(a: Value, b: Value, margin: float = 0.0) -> Tensor:
    """Whether a > b + margin. The spare allowance lets a tie count as a difference just below 0."""
    difference = exact_sum((a, 1.0), (b, -1.0), bias=-margin)
    return activate(combine([(difference, 1.0)], roundings=0, absolute=UNDERFLOW), "step")


def negation(truth: Tensor) -> Tensor:
    return exact_sum((truth, -1.0), bias=1.0)


def choice(condition: Tensor, if_true: Value, if_false: Value) -> Tensor:
    """Both values stay in the graph, so a bound is known only where both are finite."""
    parts: list[tuple[Tensor, Floats | float]] = []
    for taken, value in ((condition, if_true), (negation(condition), if_false)):
        if isinstance(value, Tensor):
            parts.append((product(taken, value), 1.0))
        else:  # a step's 0 has no allowance for a large constant to multiply
            parts.append((exceeds(taken, np.array(0.5)) if np.abs(value).max() > LARGE else taken, value))
    return combine(parts, roundings=0)
