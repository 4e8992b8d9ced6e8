"""The smooth functions of a plant's equations, and two parallel lines around each on an interval.

Theorem. For any slope s, the extremes of f(x) - s x on an interval lie at an end or where f' = s. Where f is
not defined on the whole interval, they are NaN. Callers widen them for rounding.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Floats

_MIN_CHORD_WIDTH = 2.0**-20
_LARGEST_ANGLE = 2.0**30
_TURN = 2 * np.pi


class Curve(NamedTuple):
    value: Callable[[Floats], Floats]
    slope: Callable[[Floats, Floats], Floats]
    turning_points: Callable[[Floats, Floats, Floats], Sequence[Floats]]
    """For a slope and an interval, points that include all those where f(x) - slope x turns."""
    is_defined: Callable[[Floats, Floats], Array | bool] = lambda lower, upper: True

    def offsets(self, slope: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest of f(x) - slope x."""
        points = np.array([lower, upper, *self.turning_points(slope, lower, upper)]).clip(lower, upper)
        gaps = np.where(self.is_defined(lower, upper), self.value(points) - slope * points, np.nan)
        return gaps.min(axis=0), gaps.max(axis=0)


def _chord(
    value: Callable[[Floats], Floats], derivative: Callable[[Floats], Floats]
) -> Callable[[Floats, Floats], Floats]:
    def slope(lower: Floats, upper: Floats) -> Floats:
        chord = (value(upper) - value(lower)) / (upper - lower)
        return np.where(upper - lower > _MIN_CHORD_WIDTH, chord, derivative((lower + upper) / 2))

    return slope


def _both_signs(point: Floats, center: Floats | float = 0.0) -> list[Floats]:
    return [center - point, center + point]


def _wave_turns(phase: float) -> Callable[[Floats, Floats, Floats], list[Floats]]:
    """The gap is monotone along each family of turning points, so its first and its last suffice."""

    def turns(slope: Floats, lower: Floats, upper: Floats) -> list[Floats]:
        points = np.array(_both_signs(np.arccos(np.clip(slope, -1, 1)), phase))
        first, last = np.ceil((lower - points) / _TURN), np.floor((upper - points) / _TURN)
        return [*(points + _TURN * first), *(points + _TURN * last)]

    return turns


def _is_angle(lower: Floats, upper: Floats) -> Array:
    return np.maximum(-lower, upper) <= _LARGEST_ANGLE


def _tan_turns(slope: Floats, lower: Floats, upper: Floats) -> list[Floats]:
    center = np.pi * np.rint((lower + upper) / _TURN)
    return _both_signs(np.arctan(np.sqrt(np.maximum(slope - 1, 0))), center)


CURVES = {
    "square": Curve(np.square, np.add, lambda s, *_: [s / 2]),
    "reciprocal": Curve(
        lambda x: 1 / x,
        lambda lower, upper: -1 / (lower * upper),
        lambda s, *_: _both_signs(1 / np.sqrt(np.abs(s))),
        lambda lower, upper: (lower > 0) | (upper < 0),
    ),
    "sqrt": Curve(
        np.sqrt,
        lambda lower, upper: np.where(upper > 0, 1 / (np.sqrt(lower) + np.sqrt(upper)), 0),
        lambda s, *_: [1 / (4 * s * s)],
    ),
    "exp": Curve(np.exp, _chord(np.exp, np.exp), lambda s, *_: [np.log(np.maximum(s, 0))]),
    "tanh": Curve(
        np.tanh,
        _chord(np.tanh, lambda x: 1 - np.tanh(x) ** 2),
        lambda s, *_: _both_signs(np.arccosh(1 / np.sqrt(np.clip(s, 0, 1)))),
    ),
    "sin": Curve(np.sin, _chord(np.sin, np.cos), _wave_turns(0.0), _is_angle),
    "cos": Curve(np.cos, _chord(np.cos, lambda x: -np.sin(x)), _wave_turns(-np.pi / 2), _is_angle),
    "tan": Curve(
        np.tan,
        _chord(np.tan, lambda x: 1 + np.tan(x) ** 2),
        _tan_turns,
        lambda lower, upper: (
            _is_angle(lower, upper) & (upper - lower < 3) & (np.cos(lower) * np.cos(upper) > 0)
        ),
    ),
}
