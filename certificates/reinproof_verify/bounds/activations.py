"""Lines below and above each activation on an interval ("Lines" in docs/format/bounds.md).

Theorem. A line's offset is an extreme of f(x) - s x on the interval, so every slope s is sound. The lines of
a product hold as a sum over each pair of neurons, which suffices because its readers weight both alike.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Booleans, Floats
from reinproof_spec.graph.nodes import Function
from reinproof_verify.bounds.functions import NARROW, SMOOTH, Interval

SLOPE_STEPS = 250


class Lines(NamedTuple):
    lower_slope: Floats
    lower_offset: Floats
    upper_slope: Floats
    upper_offset: Floats


def partner(values: Floats) -> Floats:
    """For each neuron of a product, the value of the other in its pair."""
    return np.roll(values, values.shape[-1] // 2, axis=-1)


def bends(function: Function, lower: Floats, upper: Floats) -> Booleans:
    return (lower < 0) & (upper > 0) if function in ("relu", "step") else np.ones(lower.shape, bool)


def image(function: Function, lower: Floats, upper: Floats) -> Interval:
    if function == "relu":
        return np.maximum(lower, 0), np.maximum(upper, 0)
    least, greatest = offsets(function, np.zeros(()), lower, upper)
    if function == "reciprocal":
        return np.where((lower > 0) | (upper < 0), least, np.nan), greatest
    return least, greatest


def upper_slope(function: Function, lower: Floats, upper: Floats) -> Floats:
    """The default slope of the upper line."""
    if function == "relu":
        rise = np.maximum(upper, 0)
        return np.fmax(rise / (rise - np.minimum(lower, 0)), 0)  # 0/0 gives 0
    if function == "step":
        return np.zeros(lower.shape)
    return partner(lower + upper) / 2 if function == "product" else SMOOTH[function].chord(lower, upper)


def offsets(function: Function, slope: Floats, lower: Floats, upper: Floats) -> Interval:
    """The offsets of two lines of one slope, which for `relu` must be `upper_slope`."""
    if function == "relu":
        return np.zeros(()), -slope * np.minimum(lower, 0)
    if function == "step":
        return _step_image(lower, upper)
    if function == "product":
        other_slope, others = partner(slope) if slope.ndim else slope, (partner(lower), partner(upper))
        corners = [(a * b - (slope * a + other_slope * b)) / 2 for a in (lower, upper) for b in others]
        return reduce(np.minimum, corners), reduce(np.maximum, corners)
    return SMOOTH[function].offsets(slope, lower, upper)


def lines(
    function: Function, lower: Floats, upper: Floats, rounding_error: Floats, steps: Floats | None = None
) -> Lines:
    """Lines around the function, moved apart by `rounding_error`. A step of 0 or more picks a slope."""
    above = below = upper_slope(function, lower, upper)
    is_rectifier = function in SMOOTH and SMOOTH[function].is_rectifier
    if function == "relu":
        below = (above > 0.5 + NARROW).astype(np.float64)
    elif is_rectifier:
        tangent = SMOOTH[function].derivative((lower + upper) / 2)
        below = np.clip(tangent, np.minimum(above, 0), np.maximum(above, 1))
    if steps is not None:
        least, greatest = _slope_range(function, lower, upper)
        below = np.where(steps >= 0, least + (greatest - least) * steps / SLOPE_STEPS, below)
        above = above if function == "relu" or is_rectifier else below
    # Any line through 0 with a slope in a ReLU's range lies below it.
    bottom, top = offsets(function, above, lower, upper)
    if is_rectifier:
        bottom, _ = offsets(function, below, lower, upper)
    return Lines(below, bottom - rounding_error, above, top + rounding_error)


def _step_image(lower: Floats, upper: Floats) -> Interval:
    return ((upper > 0) & (lower >= 0)).astype(np.float64), (upper > 0).astype(np.float64)


def _slope_range(function: Function, lower: Floats, upper: Floats) -> Interval:
    if function == "relu":
        return _step_image(lower, upper)
    if function == "step":
        return np.zeros(()), np.zeros(())
    if function == "product":
        return partner(lower), partner(upper)
    return SMOOTH[function].slope_range(lower, upper)
