"""The smooth activation functions ("Lines" in docs/format/bounds.md).

For any slope s, f(x) - s x takes its extremes on [l, u] at an end or at a turning point, where f' = s.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Floats

NARROW = 2.0**-20
GREATEST_ANGLE = 2.0**30
TURN = 2 * np.pi
_TABLE_END, _TABLE_SPACING = 48, 2.0**-12
_GELU_SCALE, _GELU_CUBIC = (2 / np.pi) ** 0.5, 0.044715

Elementwise = Callable[[Floats], Floats]
Points = Sequence[Floats | float]
Interval = tuple[Floats, Floats]


def extremes(function: Elementwise, lower: Floats, upper: Floats, points: Points) -> Interval:
    """The least and the greatest value at the ends, and at the points, clipped to the interval."""
    inside = [np.minimum(np.maximum(x, lower), upper) for x in points]
    values = [function(x) for x in (lower, upper, *inside)]
    return reduce(np.minimum, values), reduce(np.maximum, values)


class Smooth(NamedTuple):
    value: Elementwise
    derivative: Elementwise
    turning_points: Callable[[Floats, Floats, Floats], Points]  # from s, l and u
    inflections: Callable[[Floats, Floats], Points] = lambda lower, upper: ()
    is_rectifier: bool = False  # like a ReLU, it has a lower line with a slope of its own

    def offsets(self, slope: Floats, lower: Floats, upper: Floats) -> Interval:
        """The least and the greatest of f(x) - slope x."""
        points = self.turning_points(slope, lower, upper)
        least, greatest = extremes(lambda x: self.value(x) - slope * x, lower, upper, points)
        if self.value in (np.sin, np.cos) and (far := np.maximum(-lower, upper) > GREATEST_ANGLE).any():
            # There float64 cannot place the turning points.
            low, high = extremes(lambda x: -slope * x, lower, upper, ())
            return np.where(far, low - 1, least), np.where(far, high + 1, greatest)
        return least, greatest

    def chord(self, lower: Floats, upper: Floats) -> Floats:
        slope = (self.value(upper) - self.value(lower)) / (upper - lower)
        return np.where(upper - lower > NARROW, slope, self.derivative((lower + upper) / 2))

    def slope_range(self, lower: Floats, upper: Floats) -> Interval:
        return extremes(self.derivative, lower, upper, self.inflections(lower, upper))


def _either_sign(point: Floats) -> Points:
    return -point, point


def _wave_points(phase: float, slope: Floats, lower: Floats, upper: Floats) -> Points:
    """From one period to the next f(x) - s x changes by a constant, so the first and the last suffice."""
    angle = np.arccos(np.clip(slope, -1, 1))
    return [
        x + TURN * whole((end - x) / TURN)
        for x in (phase - angle, phase + angle)
        for whole, end in ((np.ceil, lower), (np.floor, upper))
    ]


def _wave(value: Elementwise, derivative: Elementwise, phase: float) -> Smooth:
    inflections = partial(_wave_points, phase - np.pi / 2, np.zeros(()))
    return Smooth(value, derivative, partial(_wave_points, phase), inflections)


def _gated(gate: Elementwise, gate_derivative: Elementwise, p: float, q: float) -> Smooth:
    """x g(x), whose derivative falls up to p, rises from p to q, and falls after q."""

    def derivative(x: Floats) -> Floats:
        return gate(x) + x * gate_derivative(x)

    @cache
    def tables() -> list[tuple[Floats, Floats]]:
        """For each part, rising values of f' and where it takes them."""
        parts = [(p, -_TABLE_END), (p, q), (_TABLE_END, q)]
        grids = [np.linspace(start, end, int(abs(end - start) / _TABLE_SPACING)) for start, end in parts]
        return [(np.maximum.accumulate(derivative(grid)), grid) for grid in grids]

    return Smooth(
        lambda x: x * gate(x),
        derivative,
        lambda s, *_: [np.interp(s, *table) for table in tables()],
        lambda *_: (p, q),
        is_rectifier=True,
    )


def _sigmoid(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x))


def _sigmoid_derivative(x: Floats) -> Floats:
    small = np.exp(-np.abs(x))
    return small / (1 + small) ** 2


def _softplus(x: Floats) -> Floats:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _normal_cdf(x: Floats) -> Floats:
    from scipy.special import ndtr  # slow to import

    return np.asarray(ndtr(x))


def _gelu_logit(x: Floats) -> Floats:
    return 2 * _GELU_SCALE * x * (1 + _GELU_CUBIC * x * x)


SMOOTH: dict[str, Smooth] = {
    "square": Smooth(np.square, lambda x: 2 * x, lambda s, *_: [s / 2]),
    "cube": Smooth(
        lambda x: x * x * x,
        lambda x: 3 * x * x,
        lambda s, *_: _either_sign(np.sqrt(np.maximum(s, 0) / 3)),
        lambda *_: [0.0],
    ),
    "reciprocal": Smooth(
        np.reciprocal, lambda x: -1 / (x * x), lambda s, lower, _: [np.copysign(np.abs(s) ** -0.5, lower)]
    ),
    "rsqrt": Smooth(
        lambda x: x**-0.5, lambda x: -0.5 * x**-1.5, lambda s, *_: [np.maximum(-2 * s, 0) ** (-2 / 3)]
    ),
    "exp": Smooth(np.exp, np.exp, lambda s, *_: [np.log(np.maximum(s, 0))]),
    "tanh": Smooth(
        np.tanh,
        lambda x: 1 - np.tanh(x) ** 2,
        # Not atanh(sqrt(1 - s)), in which a tiny slope rounds away.
        lambda s, *_: _either_sign(np.arccosh(1 / np.sqrt(np.abs(np.clip(s, 0, 1))))),
        lambda *_: [0.0],
    ),
    "sin": _wave(np.sin, np.cos, 0.0),
    "cos": _wave(np.cos, lambda x: -np.sin(x), -np.pi / 2),
    "softplus": Smooth(
        _softplus,
        _sigmoid,
        lambda s, *_: [np.log(np.clip(s, 0, 1)) - np.log(np.clip(1 - s, 0, 1))],
        is_rectifier=True,
    ),
    "silu": _gated(_sigmoid, _sigmoid_derivative, -2.399357280515, 2.399357280515),
    "gelu": _gated(_normal_cdf, lambda x: np.exp(-x * x / 2) / TURN**0.5, -1.414213562373, 1.414213562373),
    "gelu_tanh": _gated(
        lambda x: _sigmoid(_gelu_logit(x)),
        lambda x: _sigmoid_derivative(_gelu_logit(x)) * 2 * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x),
        -1.418504008791,
        1.418504008791,
    ),
    "mish": _gated(
        lambda x: np.tanh(_softplus(x)),
        lambda x: _sigmoid(x) / np.cosh(_softplus(x)) ** 2,
        -2.256376396361,
        1.490571179485,
    ),
}
