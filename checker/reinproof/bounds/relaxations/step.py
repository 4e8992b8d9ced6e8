"""The result of a comparison.

Theorem. The step is 0 on an interval that ends at or below 0, 1 on one that starts at or above 0, and
between them elsewhere. It assumes that the argument is never exactly 0, which `graph.logic.exceeds` arranges.
"""

import torch
from torch import Tensor

from reinproof.bounds.activation_relaxation import ActivationRelaxation, ActiveLine, Lines


class Step(ActivationRelaxation):
    split_gain = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        return x.sign().relu() + 0 * x  # the last term keeps a NaN

    def derivative(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x)

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return []

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        greatest = self(upper)
        return greatest * (lower >= 0), greatest

    def unstable(self, lower: Tensor, upper: Tensor) -> Tensor:
        return (lower < 0) & (upper > 0)

    def lines(self, lower: Tensor, upper: Tensor, slope: Tensor | None = None) -> Lines:
        least, greatest = self.image(lower, upper)
        return Lines(torch.zeros_like(lower), least, torch.zeros_like(lower), greatest)

    def active_line(
        self, coefficient: Tensor, slope: Tensor, lower: Tensor, upper: Tensor, default: Lines
    ) -> ActiveLine:
        offset = torch.where(coefficient > 0, default.lower_offset, default.upper_offset)
        return ActiveLine(default.lower_slope, offset, torch.zeros_like)

    def split_point(self, lower: Tensor, upper: Tensor) -> Tensor:
        return torch.zeros_like(lower)
