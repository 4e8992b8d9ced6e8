"""Lines below and above each activation function on an interval.

For any slope s, f(x) - s x takes its extremes on [l, u] at an end or at a turning point, where f' = s
or f has its kink. The offsets are those extremes, so every slope is sound.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.graph.nodes import Function

SLOPE_STEPS = 250
NARROW = 2.0**-20


class ActivationFunction(NamedTuple):
    value: Callable[[Floats], Floats]
    derivative: Callable[[Floats], Floats]
    turning_points: Callable[[Floats], Sequence[Floats | float]]


class Lines(NamedTuple):
    lower_slope: Floats
    lower_offset: Floats
    upper_slope: Floats
    upper_offset: Floats


def _tanh_turning_points(slope: Floats) -> Sequence[Floats]:
    # Not atanh(sqrt(1 - s)), in which a tiny slope rounds away.
    point = np.arccosh(1 / np.sqrt(np.abs(np.clip(slope, 0, 1))))
    return -point, point


FUNCTIONS: dict[Function, ActivationFunction] = {
    "relu": ActivationFunction(
        lambda x: np.maximum(x, 0), lambda x: np.where(x > 0, 1.0, 0.0), lambda s: [0.0]
    ),
    "tanh": ActivationFunction(np.tanh, lambda x: 1 - np.tanh(x) ** 2, _tanh_turning_points),
    "exp": ActivationFunction(np.exp, np.exp, lambda s: [np.log(np.maximum(s, 0))]),
    "square": ActivationFunction(np.square, lambda x: 2 * x, lambda s: [s / 2]),
    "rsqrt": ActivationFunction(
        lambda x: x**-0.5, lambda x: -0.5 * x**-1.5, lambda s: [np.maximum(-2 * s, 0) ** (-2 / 3)]
    ),
}


def image(function: Function, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Each function is monotone on either side of 0."""
    values = [FUNCTIONS[function].value(x) for x in (lower, upper, np.minimum(np.maximum(lower, 0), upper))]
    return reduce(np.minimum, values), reduce(np.maximum, values)


def lines(
    function: Function, lower: Floats, upper: Floats, rounding_error: Floats, steps: Floats | None = None
) -> Lines:
    """Lines around the function, moved apart by `rounding_error`. A step of 0 or more picks a slope."""
    activation = FUNCTIONS[function]
    below, above = _default_slopes(function, lower, upper)
    if steps is not None:
        least, greatest = _slope_range(function, lower, upper)
        below = np.where(steps >= 0, least + (greatest - least) * steps / SLOPE_STEPS, below)
        above = above if function == "relu" else below
    bottom, top = offsets(activation.value, above, lower, upper, activation.turning_points(above))
    if below is not above:
        bottom, _ = offsets(activation.value, below, lower, upper, activation.turning_points(below))
    return Lines(below, bottom - rounding_error, above, top + rounding_error)


def offsets(
    value: Callable[[Floats], Floats],
    slope: Floats,
    lower: Floats,
    upper: Floats,
    turns: Sequence[Floats | float],
) -> tuple[Floats, Floats]:
    """The least and the greatest of f(x) - slope x, given its turning points."""
    inside = [np.minimum(np.maximum(x, lower), upper) for x in turns]
    gaps = [value(x) - slope * x for x in (lower, upper, *inside)]
    return reduce(np.minimum, gaps), reduce(np.maximum, gaps)


def _default_slopes(function: Function, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    if function == "relu":
        rise = np.maximum(upper, 0)
        chord = np.where(rise > 0, rise / (rise - np.minimum(lower, 0)), 0)
        return np.where(chord > 0.5 + NARROW, 1.0, 0.0), chord
    value, derivative, _ = FUNCTIONS[function]
    chord = (value(upper) - value(lower)) / (upper - lower)
    slope = np.where(upper - lower > NARROW, chord, derivative((lower + upper) / 2))
    return slope, slope


def _slope_range(function: Function, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    derivative = FUNCTIONS[function].derivative
    if function == "relu":
        return derivative(upper) * (lower >= 0), derivative(upper)
    if function == "tanh":
        return derivative(np.maximum(-lower, upper)), derivative(np.clip(0, lower, upper))
    return derivative(lower), derivative(upper)
