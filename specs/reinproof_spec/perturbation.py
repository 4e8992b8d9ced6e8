"""The frame that an attacker shows the policy in place of an observation. Frames here are flat."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.language.spec import Perturbation, Shape

if TYPE_CHECKING:
    from gymnasium.spaces import Box


@dataclass(frozen=True, eq=False)
class FrameLimits:
    """The observation space for a `clipped` attacker, and no limit for any other."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, perturbation: Perturbation, space: Box) -> FrameLimits:
        if perturbation.clipped:
            return cls(space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel())
        return cls.unlimited(space.shape)

    @classmethod
    def unlimited(cls, shape: Shape) -> FrameLimits:
        return cls(np.full(shape, -np.inf).ravel(), np.full(shape, np.inf).ravel())

    def around(self, clean: Floats) -> tuple[Floats, Floats]:
        """The floor and the ceiling for these frames. An observation outside its space may stay as it is."""
        return np.minimum(self.low, clean), np.maximum(self.high, clean)

    def clip(self, clean: Floats, moved: Floats) -> Floats:
        return np.clip(moved, *self.around(clean))


def perturbed_frame(
    clean: Floats, scale: float, offset: Array, limits: FrameLimits, receive: Callable[[Floats], Floats]
) -> Floats:
    """`clean + scale * offset`, clipped to the limits, then rounded by `receive` to the policy's input type.

    Rounding can take the frame past the radius or the limits, which the caller must check. A scale of 0 means
    that the frame is not attacked.
    """
    if scale == 0:
        return clean
    with np.errstate(over="ignore"):
        moved = clean + scale * offset.astype(np.float64)
    return receive(limits.clip(clean, moved))
