"""The smooth functions of one operand ("Curves" in docs/format/reach.md).

For any slope s, f(x) - s x takes its extremes on [lo, hi] at an end or where f' = s. So every slope is sound.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.dynamics.program import UNDERFLOW
from reinproof_verify.bounds.activations import FUNCTIONS, NARROW, offsets

_GREATEST_ANGLE = 2.0**30
_TURN = 2 * np.pi

Function = Callable[[Floats], Floats]


class Curve(NamedTuple):
    value: Function
    slope: Callable[[Floats, Floats], Floats]
    turning_points: Callable[[Floats, Floats, Floats], Sequence[Floats | float]]  # from s, lo and hi
    is_defined: Callable[[Floats, Floats], Array] = lambda lo, hi: np.asarray(True)

    def offsets(self, s: Floats, lo: Floats, hi: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest of f(x) - s x."""
        return offsets(self.value, s, lo, hi, self.turning_points(s, lo, hi))

    def image(self, lo: Floats, hi: Floats) -> tuple[Floats, Floats]:
        least, most = self.offsets(np.zeros(()), lo, hi)
        if self.value in (np.exp, np.square):  # a positive result can underflow to 0
            most = np.where((lo == 0) & (hi == 0), most, np.maximum(most, UNDERFLOW))
        return least, most


def _chord(value: Function, derivative: Function, lo: Floats, hi: Floats) -> Floats:
    return np.where(hi - lo > NARROW, (value(hi) - value(lo)) / (hi - lo), derivative((lo + hi) / 2))


def _wave_turns(phase: float, s: Floats, lo: Floats, hi: Floats) -> list[Floats]:
    """From one period to the next f(x) - s x changes by a constant, so the first and the last suffice."""
    angle = np.arccos(np.clip(s, -1, 1))
    return [
        x + _TURN * whole((end - x) / _TURN)
        for x in (phase - angle, phase + angle)
        for whole, end in ((np.ceil, lo), (np.floor, hi))
    ]


def _tan_turns(s: Floats, lo: Floats, hi: Floats) -> list[Floats]:
    root, angle = np.pi * np.round((lo + hi) / _TURN), np.arctan(np.sqrt(np.maximum(s - 1, 0)))
    return [root - angle, root + angle]


def _is_angle(lo: Floats, hi: Floats) -> Array:
    return np.maximum(-lo, hi) <= _GREATEST_ANGLE


def _activation(name: Literal["exp", "tanh"]) -> Curve:
    value, derivative, turning_points = FUNCTIONS[name]
    return Curve(value, partial(_chord, value, derivative), lambda s, *_: turning_points(s))


CURVES = {
    "square": Curve(np.square, np.add, lambda s, *_: [s / 2]),
    "reciprocal": Curve(
        np.reciprocal,
        lambda lo, hi: -1 / (lo * hi),
        lambda s, lo, _: [np.sign(lo) / np.sqrt(np.abs(s))],
        lambda lo, hi: (lo > 0) | (hi < 0),
    ),
    "sqrt": Curve(
        np.sqrt,
        lambda lo, hi: np.where(hi == 0, 0.0, 1 / (np.sqrt(lo) + np.sqrt(hi))),
        lambda s, *_: [1 / (4 * s * s)],
        lambda lo, hi: lo >= 0,
    ),
    "exp": _activation("exp"),
    "tanh": _activation("tanh"),
    "sin": Curve(np.sin, partial(_chord, np.sin, np.cos), partial(_wave_turns, 0.0), _is_angle),
    "cos": Curve(
        np.cos, partial(_chord, np.cos, lambda x: -np.sin(x)), partial(_wave_turns, -np.pi / 2), _is_angle
    ),
    "tan": Curve(
        np.tan,
        partial(_chord, np.tan, lambda x: 1 + np.tan(x) ** 2),
        _tan_turns,
        lambda lo, hi: _is_angle(lo, hi) & (hi - lo < 3) & (np.cos(lo) * np.cos(hi) > 0),
    ),
}
