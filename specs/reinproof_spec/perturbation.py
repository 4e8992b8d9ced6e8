"""The frame that an attacker shows the policy in place of an observation. Frames here are flat."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import PerSensor, Perturbation, Shape

if TYPE_CHECKING:
    from gymnasium.spaces import Box


def for_each_sensor(numbers: PerSensor | float, shape: Shape) -> Floats:
    """A flat array, from one number for all, a flat list, or a list of the observation's shape."""
    size = math.prod(shape)
    if not isinstance(numbers, PerSensor):
        return np.full(size, numbers)
    if numbers.shape not in (shape, (size,)):
        raise InputError(
            f"this list has length {len(numbers.values)} and shape {list(numbers.shape)}, "
            f"but the observation has length {size} and shape {list(shape)}",
            numbers.place,
        )
    return np.array(numbers.values)


def unit_radius(errors: PerSensor | None, sigma: PerSensor | float) -> float:
    """The largest radius at which an attack moves Gaussian noise by at most one standard deviation, in l2.

    Theorem. Let an attack d have |d / errors| <= r, in l2 or l1, over a frame or an episode. Then
    |d / sigma| <= r max(errors / sigma) in l2, with equality if all of it goes to that worst sensor.
    Dividing each sensor by its sigma makes the noise standard, so the bounds for one sigma apply.
    """
    sigmas, scales = np.broadcast_arrays(
        sigma.values if isinstance(sigma, PerSensor) else (sigma,), errors.values if errors else (1.0,)
    )
    return float((sigmas[scales > 0] / scales[scales > 0]).min())


def shift_of(radius: float, errors: PerSensor | None, sigma: PerSensor | float) -> float:
    """How many standard deviations an attack of this radius can move the noise."""
    unit = unit_radius(errors, sigma)
    return radius / unit if unit else math.inf if radius else 0.0


@dataclass(frozen=True, eq=False)
class FrameLimits:
    """`low` and `high` are the observation space for a `clipped` attacker, and no limit for any other.

    `errors` is how far each sensor can move at radius 1.
    """

    low: Floats
    high: Floats
    errors: Floats

    @classmethod
    def of(cls, perturbation: Perturbation, space: Box) -> FrameLimits:
        errors = for_each_sensor(perturbation.errors or 1.0, space.shape)
        if perturbation.clipped:
            return cls(space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel(), errors)
        return replace(cls.unlimited(space.shape), errors=errors)

    @classmethod
    def unlimited(cls, shape: Shape) -> FrameLimits:
        return cls(np.full(shape, -np.inf).ravel(), np.full(shape, np.inf).ravel(), np.ones(shape).ravel())

    def around(self, clean: Floats) -> tuple[Floats, Floats]:
        """The floor and the ceiling for these frames. An observation outside its space may stay as it is."""
        return np.minimum(self.low, clean), np.maximum(self.high, clean)

    def clip(self, clean: Floats, moved: Floats) -> Floats:
        return np.clip(moved, *self.around(clean))


def perturbed_frame(
    clean: Floats, scale: float, offset: Array, limits: FrameLimits, receive: Callable[[Floats], Floats]
) -> Floats:
    """`clean + scale * offset * errors`, clipped, then rounded by `receive` to the policy's input type.

    Rounding can take the frame past the radius or the limits, which the caller must check. A scale of 0 means
    that the frame is not attacked, and a sensor whose error is 0 stays exactly as it is.
    """
    if scale == 0:
        return clean
    with np.errstate(over="ignore"):
        moved = clean + scale * offset.astype(np.float64) * limits.errors
    return np.where(limits.errors > 0, receive(limits.clip(clean, moved)), clean)
