"""How far an attack within a budget can move the distribution of episodes.

Each class is a pair of distributions, clean and attacked, that is at least as easy to tell apart as any
real attack is from none. So its Neyman-Pearson curve and its divergences bound those of every attack.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Norm


def shift_per_step(radius: float, norm: Norm, errors: Floats, sigmas: Floats, horizon: int) -> float:
    """Theorem. If |d_t / errors| <= radius at each step, the episode's |d / sigmas| is at most this in l2.

    Let q = errors / sigmas. One step's |d_t / sigmas| is at most radius |q| in a linf ball, at any corner,
    and radius max(q) in an l2 ball. The policy sees at most `horizon` frames, and their squares add.
    """
    with np.errstate(over="ignore", divide="ignore"):
        ratios = radius * (errors[errors > 0] / sigmas[errors > 0])
    return math.sqrt(horizon) * (math.hypot(*ratios) if norm == "linf" else float(ratios.max()))


@dataclass(frozen=True)
class GaussianShift:
    """N(0, 1) against N(mu, 1), where mu is the episode's l2 budget over the noise's sigma."""

    mu: float

    def least_chance(self, clean: Floats) -> Floats:
        """The least attacked probability of an event with this clean probability."""
        return ndtr(ndtri(clean) - self.mu)

    def hockey_stick(self, order: float) -> float:
        """The most by which an event's attacked probability exceeds `order` times its clean one."""
        if self.mu == 0:
            return max(1 - order, 0)
        middle = -np.log(order) / self.mu
        return ndtr(middle + self.mu / 2) - order * ndtr(middle - self.mu / 2)

    def moment(self, order: float) -> float:
        """The clean mean of the likelihood ratio to the power `order`."""
        return np.exp(order * (order - 1) * np.square(self.mu) / 2)


@dataclass(frozen=True)
class RandomisedResponse:
    """`steps` independent draws from (likely, unlikely, rest) against (unlikely, likely, rest)."""

    likely: float
    unlikely: float
    steps: int

    @cached_property
    def _masses(self) -> Floats:
        """The clean masses, by rising likelihood ratio. Reversed, they are the attacked masses."""
        masses = np.ones(1)
        for _ in range(self.steps):
            masses = np.convolve(masses, [self.likely, self._rest, self.unlikely])
        return masses

    @property
    def _rest(self) -> float:
        return max(1 - self.likely - self.unlikely, 0)

    def least_chance(self, clean: Floats) -> Floats:
        corners, first = np.unique(np.append(0, self._masses.cumsum()), return_index=True)
        return np.interp(clean, corners, np.append(0, self._masses[::-1].cumsum())[first])

    def hockey_stick(self, order: float) -> float:
        return np.maximum(self._masses[::-1] - order * self._masses, 0).sum()

    def moment(self, order: float) -> float:
        ratio = np.float64(self.likely) / self.unlikely
        return (self.unlikely * ratio**order + self.likely * ratio**-order + self._rest) ** self.steps


Budget = GaussianShift | RandomisedResponse
NO_ATTACK = GaussianShift(0.0)
