"""Functions whose turning points have a closed form, and whose default lines are parallel."""

import math

import torch
from torch import Tensor

from reinproof.bounds.activation_relaxation import ActivationRelaxation


class Tanh(ActivationRelaxation):
    def __call__(self, x: Tensor) -> Tensor:
        return x.tanh()

    def derivative(self, x: Tensor) -> Tensor:
        return 1 - x.tanh().square()

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        point = slope.clamp(0, 1).abs().rsqrt().acosh()  # in 1 - slope, a tiny slope would round away
        return [-point, point]

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        farthest, nearest = torch.maximum(-lower, upper), torch.zeros_like(lower).clamp(lower, upper)
        return self.derivative(farthest), self.derivative(nearest)


class Exp(ActivationRelaxation):
    def __call__(self, x: Tensor) -> Tensor:
        return x.exp()

    def derivative(self, x: Tensor) -> Tensor:
        return x.exp()

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [slope.clamp(min=0).log()]


class Square(ActivationRelaxation):
    def __call__(self, x: Tensor) -> Tensor:
        return x.square()

    def derivative(self, x: Tensor) -> Tensor:
        return 2 * x

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [slope / 2]

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(lower).clamp(lower, upper).square(), torch.maximum(-lower, upper).square()


class ReciprocalRoot(ActivationRelaxation):
    """An interval that reaches zero has an infinite or NaN image, which is treated as overflow."""

    def __call__(self, x: Tensor) -> Tensor:
        return x.rsqrt()

    def derivative(self, x: Tensor) -> Tensor:
        return -0.5 * x.pow(-1.5)

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [(-2 * slope).clamp(min=0).pow(-2 / 3)]


class Reciprocal(ActivationRelaxation):
    """An interval that holds zero has a NaN image, which is treated as overflow."""

    def __call__(self, x: Tensor) -> Tensor:
        return x.reciprocal()

    def derivative(self, x: Tensor) -> Tensor:
        return -x.pow(-2)

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        point = slope.abs().rsqrt()
        return [-point, point]

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        has_sign = (lower > 0) | (upper < 0)
        return self(upper).where(has_sign, torch.nan), self(lower).where(has_sign, torch.nan)

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        first, last = self.derivative(lower), self.derivative(upper)
        return first.minimum(last), first.maximum(last)


class Cube(ActivationRelaxation):
    def __call__(self, x: Tensor) -> Tensor:
        return x.pow(3)

    def derivative(self, x: Tensor) -> Tensor:
        return 3 * x.square()

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        point = (slope.clamp(min=0) / 3).sqrt()
        return [-point, point]

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        farthest, nearest = torch.maximum(-lower, upper), torch.zeros_like(lower).clamp(lower, upper)
        return self.derivative(nearest), self.derivative(farthest)


class _Wave(ActivationRelaxation):
    """sin(x - phase). The node's `argument_error` covers the float64 rounding at large arguments."""

    phase: float

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        """Return those of one period."""
        angle = slope.clamp(-1, 1).acos()
        return [self.phase - angle, self.phase + angle]

    def candidates(self, slope: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """From period to period a turning point's value changes evenly, so its first and last suffice."""
        turns = torch.stack(self.turning_points(slope))
        periods = torch.cat([((lower - turns) / math.tau).ceil(), ((upper - turns) / math.tau).floor()])
        inner = (torch.cat([turns, turns]) + math.tau * periods).clamp(lower, upper)
        points = torch.cat([torch.stack([lower, upper]), inner])
        return points, self(points) - slope * points

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return self.extremes(lower, upper)


class Sin(_Wave):
    phase = 0.0

    def __call__(self, x: Tensor) -> Tensor:
        return x.sin()

    def derivative(self, x: Tensor) -> Tensor:
        return x.cos()

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return Cos().image(lower, upper)


class Cos(_Wave):
    phase = -math.pi / 2

    def __call__(self, x: Tensor) -> Tensor:
        return x.cos()

    def derivative(self, x: Tensor) -> Tensor:
        return -x.sin()

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return Sin().image(-upper, -lower)
