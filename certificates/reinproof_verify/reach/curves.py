"""The smooth functions of one operand ("Curves" in docs/format/reach.md).

For any slope s, f(x) - s x takes its extremes on [lo, hi] at an end or where f' = s. So every slope is sound.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.dynamics.program import UNDERFLOW
from reinproof_verify.bounds.functions import GREATEST_ANGLE, SMOOTH, TURN, Elementwise, Smooth, extremes


class Curve(NamedTuple):
    value: Elementwise
    slope: Callable[[Floats, Floats], Floats]
    turning_points: Callable[[Floats, Floats, Floats], Sequence[Floats | float]]  # from s, lo and hi
    is_defined: Callable[[Floats, Floats], Array] = lambda lo, hi: np.asarray(True)

    def offsets(self, s: Floats, lo: Floats, hi: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest of f(x) - s x."""
        return extremes(lambda x: self.value(x) - s * x, lo, hi, self.turning_points(s, lo, hi))

    def image(self, lo: Floats, hi: Floats) -> tuple[Floats, Floats]:
        least, most = self.offsets(np.zeros(()), lo, hi)
        if self.value in (np.exp, np.square):  # a positive result can underflow to 0
            most = np.where((lo == 0) & (hi == 0), most, np.maximum(most, UNDERFLOW))
        return least, most


def _tan_turns(s: Floats, lo: Floats, hi: Floats) -> list[Floats]:
    root, angle = np.pi * np.round((lo + hi) / TURN), np.arctan(np.sqrt(np.maximum(s - 1, 0)))
    return [root - angle, root + angle]


def _is_angle(lo: Floats, hi: Floats) -> Array:
    return np.maximum(-lo, hi) <= GREATEST_ANGLE


def _on_chord(function: Smooth) -> Curve:
    return Curve(function.value, function.chord, function.turning_points)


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
    "exp": _on_chord(SMOOTH["exp"]),
    "tanh": _on_chord(SMOOTH["tanh"]),
    "sin": _on_chord(SMOOTH["sin"])._replace(is_defined=_is_angle),
    "cos": _on_chord(SMOOTH["cos"])._replace(is_defined=_is_angle),
    "tan": _on_chord(Smooth(np.tan, lambda x: 1 + np.tan(x) ** 2, _tan_turns))._replace(
        is_defined=lambda lo, hi: _is_angle(lo, hi) & (hi - lo < 3) & (np.cos(lo) * np.cos(hi) > 0)
    ),
}
