"""What the engine needs of an activation function, and the ReLU. The others are in `relaxations`.

Theorem. For any slope s, the extremes of f(x) - s x over [lower, upper] lie at an end or at a turning point
(where f' = s, or at a kink). Taking those extremes as offsets gives lines below and above f, so the choice of
slope affects only how tight a bound is, never whether it holds.

It assumes that f is continuous on the interval, and real arithmetic: callers widen the lines for rounding.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# Moves the choice between a ReLU's two lower lines off the exact tie, where last bits would decide it.
TIE_BREAK = 2.0**-20
# Below this width a chord's slope is mostly rounding error, so the derivative is used.
MIN_CHORD_WIDTH = 2.0**-20
# With its slope optimised, a ReLU's lower line loses about this fraction of what its chord would.
LOWER_LINE_LOSS = 0.02


class Lines(NamedTuple):
    """A lower and an upper line for each neuron: [batch, neurons] each."""

    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor

    def of(self, neurons: slice) -> "Lines":
        return Lines(*(side[:, neurons] for side in self))

    def shifted(self, bias: Tensor, rounding_error: Tensor) -> "Lines":
        """Return lines in x that bound f(x + bias + e) wherever |e| <= rounding_error."""
        below = self.lower_offset + self.lower_slope * bias - self.lower_slope.abs() * rounding_error
        above = self.upper_offset + self.upper_slope * bias + self.upper_slope.abs() * rounding_error
        return Lines(self.lower_slope, below, self.upper_slope, above)

    def widened(self, rounding_error: Tensor) -> "Lines":
        return Lines(
            self.lower_slope,
            self.lower_offset - rounding_error,
            self.upper_slope,
            self.upper_offset + rounding_error,
        )


class ActiveLine(NamedTuple):
    """The line that a lower bound uses: the lower one for a positive coefficient, else the upper."""

    slope: Tensor
    offset: Tensor
    slope_gradient: Callable[[Tensor], Tensor]
    """Maps the neuron's value to the derivative of coefficient * line by the chosen slope."""


class ActivationRelaxation(ABC):
    """An activation function and the lines that enclose it. The default `image` needs it monotone.

    Tensors may be float32 or float64. Their last axis is a whole node, since a product pairs its neurons.
    """

    split_gain = 0.25  # the fraction of a neuron's loss that splitting it recovers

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

    def unstable(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Say which neurons are not linear on their intervals, so that tighter intervals would help."""
        return torch.ones_like(lower, dtype=torch.bool)

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and greatest derivative on the interval. This default suits convex functions."""
        return self.derivative(lower), self.derivative(upper)

    def default_slope(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Return the chord's slope, at which two parallel lines are closest together."""
        wide = upper - lower > MIN_CHORD_WIDTH
        chord = (self(upper) - self(lower)) / torch.where(wide, upper - lower, 1.0)
        return torch.where(wide, chord, self.derivative((lower + upper) / 2))

    def candidates(self, slope: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Stack the points where f(x) - slope * x may be extreme, and its values there."""
        inner = [point.clamp(lower, upper) for point in self.turning_points(slope.detach())]
        points = torch.stack([lower, upper, *inner])
        return points, self(points) - slope * points

    def lines(self, lower: Tensor, upper: Tensor, slope: Tensor | None = None) -> Lines:
        """Return the lines of the given slope, or of the default one."""
        slope = self.default_slope(lower, upper) if slope is None else slope
        offsets = self.candidates(slope, lower, upper)[1]
        return Lines(slope, offsets.amin(0), slope, offsets.amax(0))

    def extremes(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image of a function that need not be monotone."""
        values = self.candidates(torch.zeros_like(lower), lower, upper)[1]
        return values.amin(0), values.amax(0)

    def parallel_lines(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the default upper line's slope, and the offsets of both lines of that slope."""
        lines = self.lines(lower, upper)  # a ReLU's lower offset is 0 at its chord's slope too
        return lines.upper_slope, lines.lower_offset, lines.upper_offset

    def active_line(
        self, coefficient: Tensor, slope: Tensor, lower: Tensor, upper: Tensor, default: Lines
    ) -> ActiveLine:
        points, offsets = self.candidates(slope, lower, upper)
        touch, offset = points[0], offsets[0]
        for point, other in zip(points[1:], offsets[1:], strict=True):
            better = (coefficient * (offset - other)).sign().relu()
            touch, offset = touch.lerp(point, better), offset.lerp(other, better)
        return ActiveLine(slope, offset, lambda value: coefficient * (value - touch))

    def uses_slope(self, coefficient: Tensor) -> Tensor:
        """Say where the active line for this coefficient depends on the chosen slope."""
        return coefficient != 0

    def split_point(self, lower: Tensor, upper: Tensor) -> Tensor:
        return (lower + upper) / 2

    def loss(self, coefficient: Tensor, default: Lines) -> Tensor:
        """Estimate by how much relaxing each neuron lowers the bound."""
        return coefficient.abs() * (default.upper_offset - default.lower_offset) / 2


class Relu(ActivationRelaxation):
    """Only the lower line's slope is free, since the chord is the tightest upper line."""

    split_gain = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        return x.relu()

    def derivative(self, x: Tensor) -> Tensor:
        return (x > 0).to(x.dtype)

    def turning_points(self, slope: Tensor) -> list[Tensor]:
        return [torch.zeros_like(slope)]

    def image(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return lower.relu(), upper.relu()

    def unstable(self, lower: Tensor, upper: Tensor) -> Tensor:
        return (lower < 0) & (upper > 0)

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        greatest = self.derivative(upper)
        return greatest * (lower >= 0), greatest

    def lines(self, lower: Tensor, upper: Tensor, slope: Tensor | None = None) -> Lines:
        """Return CROWN's lines: the chord above, and below by default the slope, 0 or 1, of smaller area.

        A given slope must lie in `slope_range`, where the lower line passes through the origin.
        """
        rise, run = upper.relu(), (-lower).relu()
        chord = rise / (rise + run).clamp(min=torch.finfo(lower.dtype).tiny)
        below = (chord > 0.5 + TIE_BREAK).to(chord.dtype) if slope is None else slope
        return Lines(below, torch.zeros_like(below), chord, chord * run)

    def active_line(
        self, coefficient: Tensor, slope: Tensor, lower: Tensor, upper: Tensor, default: Lines
    ) -> ActiveLine:
        positive = coefficient.relu()
        above = 1 - positive.sign()
        return ActiveLine(slope.lerp(default.upper_slope, above), default.upper_offset * above, positive.mul)

    def uses_slope(self, coefficient: Tensor) -> Tensor:
        return coefficient > 0

    def split_point(self, lower: Tensor, upper: Tensor) -> Tensor:
        return torch.zeros_like(lower)

    def loss(self, coefficient: Tensor, default: Lines) -> Tensor:
        return ((-coefficient).relu() + LOWER_LINE_LOSS * coefficient.abs()) * default.upper_offset
