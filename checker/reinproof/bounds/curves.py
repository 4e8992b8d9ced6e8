"""The activation functions, and the lines that bound them on an interval.

Theorem. For any slope s, the extremes of f(x) - s x over [lower, upper] lie at an end or at a turning point
(where f' = s, or at a kink). Taking those extremes as offsets gives lines below and above f, so the choice of
slope affects only how tight a bound is, never whether it holds.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof_spec.graph.nodes import Function

# Moves the choice between a ReLU's two lower lines off the exact tie, where last bits would decide it.
TIE_BREAK = 2.0**-20
# Below this width a chord's slope is mostly rounding error, and the derivative serves in its place.
NARROW = 2.0**-20


class Lines(NamedTuple):
    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor


class Curve(ABC):
    """An activation function that is differentiable and, unless it says otherwise, monotone."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def derivative(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def turning_points(self, slope: Tensor) -> list[Tensor]:
        """Return points that include every x where f(x) - slope * x turns."""

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        first, last = self(lower), self(upper)
        return torch.minimum(first, last), torch.maximum(first, last)

    def bends(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Say where the function is not linear on the interval, so that tighter ends would pay."""
        return torch.ones_like(lower, dtype=torch.bool)

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and greatest derivative on the interval. This default suits convex functions."""
        return self.derivative(lower), self.derivative(upper)

    def default_slopes(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slopes of the lower and upper lines. Parallel to the chord, they are closest together."""
        wide = upper - lower > NARROW
        chord = (self(upper) - self(lower)) / torch.where(wide, upper - lower, 1.0)
        slope = torch.where(wide, chord, self.derivative((lower + upper) / 2))
        return slope, slope

    def candidates(self, slope: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Stack the points where f(x) - slope * x may be extreme, and its values there."""
        inner = [point.clamp(lower, upper) for point in self.turning_points(slope)]
        points = torch.stack([lower, upper, *inner])
        return points, self(points) - slope * points

    def lines(self, lower: Tensor, upper: Tensor) -> Lines:
        below, above = self.default_slopes(lower, upper)
        under = self.candidates(below, lower, upper)[1]
        over = under if above is below else self.candidates(above, lower, upper)[1]
        return Lines(below, under.amin(0), above, over.amax(0))

    def split_point(self, lower: Tensor, upper: Tensor) -> Tensor:
        return (lower + upper) / 2


class Relu(Curve):
    def __call__(self, x: Tensor) -> Tensor:
        return x.relu()

    def derivative(self, x: Tensor) -> Tensor:
        return (x > 0).to(x.dtype)

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [torch.zeros_like(slope)]

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return lower.relu(), upper.relu()

    def bends(self, lower: Tensor, upper: Tensor) -> Tensor:
        return (lower < 0) & (upper > 0)

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        greatest = self.derivative(upper)
        return greatest * (lower >= 0), greatest

    def default_slopes(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Return CROWN's: the chord above, and below whichever of 0 and 1 leaves the smaller area."""
        rise = upper.relu()
        chord = rise / (rise - lower.clamp(max=0)).clamp(min=torch.finfo(lower.dtype).tiny)
        return (chord > 0.5 + TIE_BREAK).to(chord.dtype), chord

    def lines(self, lower: Tensor, upper: Tensor) -> Lines:
        below, above = self.default_slopes(lower, upper)
        return Lines(below, torch.zeros_like(below), above, -above * lower.clamp(max=0))

    def split_point(self, lower: Tensor, upper: Tensor) -> Tensor:
        return torch.zeros_like(lower)


class Tanh(Curve):
    def __call__(self, x: Tensor) -> Tensor:
        return x.tanh()

    def derivative(self, x: Tensor) -> Tensor:
        return 1 - x.tanh().square()

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        point = (1 - slope).clamp(0, 1).sqrt().atanh()
        return [-point, point]

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        farthest, nearest = torch.maximum(-lower, upper), torch.zeros_like(lower).clamp(lower, upper)
        return self.derivative(farthest), self.derivative(nearest)


class Exp(Curve):
    def __call__(self, x: Tensor) -> Tensor:
        return x.exp()

    def derivative(self, x: Tensor) -> Tensor:
        return x.exp()

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [slope.clamp(min=0).log()]


class Square(Curve):
    def __call__(self, x: Tensor) -> Tensor:
        return x.square()

    def derivative(self, x: Tensor) -> Tensor:
        return 2 * x

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [slope / 2]

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(lower).clamp(lower, upper).square(), torch.maximum(-lower, upper).square()


class ReciprocalRoot(Curve):
    """Where an interval reaches zero its image is infinite or NaN, which ends as possible overflow."""

    def __call__(self, x: Tensor) -> Tensor:
        return x.rsqrt()

    def derivative(self, x: Tensor) -> Tensor:
        return -0.5 * x.pow(-1.5)

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [(-2 * slope).clamp(min=0).pow(-2 / 3)]


CURVES: dict[Function, Curve] = {
    "relu": Relu(),
    "tanh": Tanh(),
    "exp": Exp(),
    "square": Square(),
    "rsqrt": ReciprocalRoot(),
}
