"""How far an attacker's frames are from the observations, in rational arithmetic."""

import math
from fractions import Fraction

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Norm
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy


def least_radius(
    norm: Norm, limits: FrameLimits, policy: FittedPolicy, clean: Floats, frames: Floats
) -> float:
    """The least float64 that bounds each step's perturbation, in linf or l2.

    It is infinite if a frame is outside the limits, moves a sensor whose error is 0, or has a moved value
    that the policy's input type cannot hold, since rounding could move that further.
    """
    moved = frames != clean
    is_received = np.array_equal(policy.representable(frames[moved]), frames[moved])
    is_inside = np.array_equal(limits.clip(clean, frames), frames)
    if not (is_received and is_inside) or moved[:, limits.errors == 0].any():
        return math.inf
    join = sum if norm == "l2" else max
    squares = (
        join(((Fraction(frame[i]) - Fraction(x[i])) / Fraction(limits.errors[i])) ** 2 for i in sensors)
        for frame, x, sensors in zip(frames, clean, map(np.flatnonzero, moved), strict=True)
        if len(sensors)
    )
    return _root_rounded_up(Fraction(max(squares, default=0)))


def _root_rounded_up(square: Fraction) -> float:
    if square > 2**1000:
        return math.inf
    root = math.isqrt(square.numerator * 4**1100 // square.denominator) / 2**1100
    while Fraction(root) ** 2 < square:
        root = math.nextafter(root, math.inf)
    return root
