"""Smooth functions of a ReLU's shape. As for a ReLU, only the lower line's slope is free.

A gated function's turning points have no closed form, so they are interpolated in a table of its derivative.
An offset is flat at its turning point, so it errs by less than 2^-40, which the node's absolute error covers.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from reinproof.bounds.activation_relaxation import ActivationRelaxation, ActiveLine, Lines

TABLE_END = 48.0  # beyond this a gated function is a ReLU to within 2^-60
TABLE_SPACING = 2.0**-11


class _Rectifier(ActivationRelaxation):
    split_gain = 0.5

    def lines(self, lower: Tensor, upper: Tensor, slope: Tensor | None = None) -> Lines:
        """The default lower line is the tangent at the middle, which has the least area if it is convex."""
        chord = self.default_slope(lower, upper)
        if slope is None:
            slope = self.derivative((lower + upper) / 2).clamp(chord.clamp(max=0), chord.clamp(min=1))
        offsets = self.candidates(
            torch.stack([slope, chord]), *(end.expand(2, *end.shape) for end in (lower, upper))
        )[1]
        return Lines(slope, offsets[:, 0].amin(0), chord, offsets[:, 1].amax(0))

    def parallel_lines(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        lines = super().lines(lower, upper)
        return lines.upper_slope, lines.lower_offset, lines.upper_offset

    def active_line(
        self, coefficient: Tensor, slope: Tensor, lower: Tensor, upper: Tensor, default: Lines
    ) -> ActiveLine:
        below, positive = (
            super().active_line(coefficient.relu(), slope, lower, upper, default),
            coefficient > 0,
        )
        return ActiveLine(
            slope.where(positive, default.upper_slope),
            below.offset.where(positive, default.upper_offset),
            below.slope_gradient,
        )

    def uses_slope(self, coefficient: Tensor) -> Tensor:
        return coefficient > 0

    def split_point(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Split near 0, where the function bends most, but never at the very end of the interval."""
        return torch.zeros_like(lower).clamp(lower.lerp(upper, 0.25), lower.lerp(upper, 0.75))


def _softplus(x: Tensor) -> Tensor:
    return functional.softplus(x, threshold=TABLE_END)


class Softplus(_Rectifier):
    def __call__(self, x: Tensor) -> Tensor:
        return _softplus(x)

    def derivative(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [slope.detach().clamp(0, 1).logit()]


class _Gated(_Rectifier):
    """x times a gate. It is convex between its two inflections, and concave outside them."""

    inflections: tuple[float, float]
    least_at: float

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        wanted, points = slope.detach().contiguous(), []
        for slopes, arguments in _inverse_tables(self, slope.dtype, slope.device):
            after = torch.searchsorted(slopes, wanted).clamp_(1, len(slopes) - 1)
            before = after - 1
            start = slopes.take(before)
            fraction = ((wanted - start) / (slopes.take(after) - start)).nan_to_num_(0).clamp_(0, 1)
            points.append(arguments.take(before).lerp_(arguments.take(after), fraction))
        return points

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return self(torch.full_like(lower, self.least_at).clamp(lower, upper)), self(lower).maximum(
            self(upper)
        )

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        inner = (torch.full_like(lower, point).clamp(lower, upper) for point in self.inflections)
        slopes = self.derivative(torch.stack([lower, upper, *inner]))
        return slopes.amin(0), slopes.amax(0)


@cache
def _inverse_tables(
    function: _Gated, dtype: torch.dtype, device: torch.device
) -> list[tuple[Tensor, Tensor]]:
    """Return rising slopes and the points that have them: for the convex part, then for the concave ones.

    The concave parts share a table, since one has slopes below 0 and the other above 1.
    """

    def grid(start: float, end: float) -> Tensor:
        return torch.linspace(
            start, end, math.ceil(abs(end - start) / TABLE_SPACING) + 1, dtype=torch.float64
        )

    left, right = function.inflections
    parts = [grid(left, right), torch.cat([grid(left, -TABLE_END), grid(TABLE_END, right)])]
    return [(function.derivative(x).cummax(0).values.to(device, dtype), x.to(device, dtype)) for x in parts]


class Silu(_Gated):
    inflections, least_at = (-2.399357280515, 2.399357280515), -1.278464542761

    def __call__(self, x: Tensor) -> Tensor:
        return functional.silu(x)

    def derivative(self, x: Tensor) -> Tensor:
        return x.sigmoid() * (1 + x * (-x).sigmoid())


class Gelu(_Gated):
    inflections, least_at = (-math.sqrt(2), math.sqrt(2)), -0.7517915246936

    def __call__(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def derivative(self, x: Tensor) -> Tensor:
        return (x * -math.sqrt(0.5)).erfc() / 2 + x * (x.square() / -2).exp() / math.sqrt(math.tau)


class TanhGelu(_Gated):
    inflections, least_at = (-1.418504008791, 1.418504008791), -0.752461422071

    def __call__(self, x: Tensor) -> Tensor:
        return functional.gelu(x, approximate="tanh")

    def derivative(self, x: Tensor) -> Tensor:
        x = x.clamp(-TABLE_END, TABLE_END)  # so that the cube cannot overflow
        linear, cubic = math.sqrt(8 / math.pi) * x, 0.044715 * x.square()
        logit = linear * (1 + cubic)
        return logit.sigmoid() * (1 + (-logit).sigmoid() * linear * (1 + 3 * cubic))


class Mish(_Gated):
    inflections, least_at = (-2.256376396361, 1.490571179485), -1.192431214515

    def __call__(self, x: Tensor) -> Tensor:
        return functional.mish(x)

    def derivative(self, x: Tensor) -> Tensor:
        gate = _softplus(x).tanh()
        return gate + x * x.sigmoid() * (1 - gate.square())
