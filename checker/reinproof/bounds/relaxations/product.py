"""The product of two variables, between planes (McCormick, 1976).

Theorem. For any slopes s and t, a b - s a - t b is linear in each factor, so its extremes on a box lie at the
corners. The neurons of a and of b each take their own slope and half of each extreme. Their lines then sum to
planes below and above a b. It assumes that both neurons have the same coefficient, as the graph form ensures.
"""

import torch
from torch import Tensor

from reinproof.bounds.activation_relaxation import ActivationRelaxation


def _partners(x: Tensor) -> Tensor:
    return x.roll(x.shape[-1] // 2, -1)


class Product(ActivationRelaxation):
    split_gain = 0.5

    def __call__(self, x: Tensor) -> Tensor:
        return x * _partners(x) / 2

    def derivative(self, x: Tensor) -> Tensor:
        """Return the derivative of each pair's sum."""
        return _partners(x)

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return []

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return self.extremes(lower, upper)

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return _partners(lower), _partners(upper)

    def default_slope(self, lower: Tensor, upper: Tensor) -> Tensor:
        return _partners((lower + upper) / 2)

    def candidates(self, slope: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        (a_lower, b_lower), (a_upper, b_upper) = lower.chunk(2, -1), upper.chunk(2, -1)
        corners = torch.stack(
            [lower, upper, torch.cat([a_lower, b_upper], -1), torch.cat([a_upper, b_lower], -1)]
        )
        linear = slope * corners
        return corners, self(corners) - (linear + _partners(linear)) / 2
