"""Batches of input sets: boxes, optionally narrowed by an l2 ball on each frame and by a half-space."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof_spec.arrays import Array

Values = Tensor | Array | float


class LinearForm(NamedTuple):
    """The functions `coefficients @ x + constant` of the input."""

    coefficients: Tensor
    constant: Tensor


@dataclass(frozen=True)
class Ball:
    """The input is `frames` equal slices, each `center + scales * z` for a z no longer than the radius."""

    center: Tensor  # [batch, inputs]
    radius: Tensor  # [batch]
    frames: int
    scales: Tensor  # [inputs]

    def frame_norms(self, vectors: Tensor) -> Tensor:
        return (vectors * self.scales).unflatten(-1, (self.frames, -1)).norm(dim=-1)

    def unit(self, vectors: Tensor) -> Tensor:
        """The z of length 1, in each frame, that most raises these linear functions."""
        lengths = self.frame_norms(vectors).clamp(min=torch.finfo(vectors.dtype).tiny)
        return ((vectors * self.scales).unflatten(-1, (self.frames, -1)) / lengths.unsqueeze(-1)).flatten(-2)

    def pull_in(self, points: Tensor) -> Tensor:
        """Move each frame that is outside straight towards the center, as far as the surface."""
        z = torch.where(self.scales > 0, (points - self.center) / self.scales, 0.0)
        z = z.unflatten(-1, (self.frames, -1))
        lengths = z.norm(dim=-1, keepdim=True).clamp(min=torch.finfo(z.dtype).tiny)
        return self.center + self.scales * (
            z / lengths * lengths.minimum(self.radius.view(-1, 1, 1))
        ).flatten(-2)

    def minimum(self, coefficients: Tensor) -> Tensor:
        half_width = self.radius.unsqueeze(-1) * self.frame_norms(coefficients).sum(-1)
        return dot(coefficients, self.center) - half_width

    def best_multiplier(self, coefficients: Tensor, cut: LinearForm) -> Tensor:
        """Return the cut's optimal Lagrange multiplier on the ball, in closed form."""
        normal = cut.coefficients * self.scales
        length = normal.norm(dim=-1, keepdim=True)
        along = dot(coefficients, normal * self.scales) / length
        across = (coefficients.square() @ self.scales.square() - along.square()).relu().sqrt()
        height = -((cut.coefficients * self.center).sum(-1) + cut.constant).unsqueeze(-1) / length
        rim = (self.frames * self.radius.unsqueeze(-1).square() - height.square()).sqrt()
        return (-along - height * across / rim) / length


@dataclass(frozen=True)
class Region:
    lower: Tensor  # [batch, inputs]
    upper: Tensor
    l2: Ball | None = None
    cut: LinearForm | None = None  # the region keeps the inputs where this is at most 0

    @staticmethod
    def box(lower: Tensor | Array, upper: Tensor | Array) -> "Region":
        return Region(torch.as_tensor(lower), torch.as_tensor(upper))

    @staticmethod
    def ball(
        center: Tensor | Array,
        radius: Values,
        norm: str,
        *,
        frames: int = 1,
        scales: Tensor | Array | None = None,
        floor: Values | None = None,
        ceiling: Values | None = None,
    ) -> "Region":
        """Return the balls around `center`, in its type and on its device.

        `scales` stretches the ball along each coordinate, and one of 0 does not vary. `floor` and `ceiling`
        clip the ball, but never cut off its center, so the region is never empty.
        """
        if norm not in ("linf", "l2"):
            raise ValueError(f"no bounds over {norm} balls")
        middle = torch.as_tensor(center)

        def like_center(values: Values) -> Tensor:
            return torch.as_tensor(values, dtype=middle.dtype, device=middle.device)

        radii = like_center(radius).expand(len(middle))
        stretch = middle.new_ones(middle.shape[1]) if scales is None else like_center(scales)
        half_width = radii.unsqueeze(-1) * stretch
        lower, upper = middle - half_width, middle + half_width
        if floor is not None:
            lower = lower.maximum(like_center(floor)).minimum(middle)
        if ceiling is not None:
            upper = upper.minimum(like_center(ceiling)).maximum(middle)
        return Region(lower, upper, Ball(middle, radii, frames, stretch) if norm == "l2" else None)

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, index: Tensor | slice) -> "Region":
        ball = self.l2 and replace(self.l2, center=self.l2.center[index], radius=self.l2.radius[index])
        cut = self.cut and LinearForm(self.cut.coefficients[index], self.cut.constant[index])
        return Region(self.lower[index], self.upper[index], ball, cut)

    def to(self, dtype: torch.dtype) -> "Region":
        """Convert the type for a heuristic search. The cut is dropped, which only enlarges a region."""
        ball = self.l2
        if ball is not None:
            ball = Ball(ball.center.to(dtype), ball.radius.to(dtype), ball.frames, ball.scales.to(dtype))
        return Region(self.lower.to(dtype), self.upper.to(dtype), ball)

    def minimum(self, coefficients: Tensor) -> Tensor:
        """Bound each of [batch, rows, inputs] linear functions from below.

        Theorem. The result is at most the function at every input of the region, in real arithmetic: by
        Hoelder's inequality on the box and on the ball, and for the cut by weak duality, which holds for any
        multiplier of at least 0.
        """
        minimum = self._uncut_minimum(coefficients)
        if self.cut is None:
            return minimum
        solve = self._best_multiplier if self.l2 is None else self.l2.best_multiplier
        multiplier = solve(coefficients, self.cut).nan_to_num(0, 0, 0).relu()
        lagrangian = coefficients.addcmul(multiplier.unsqueeze(-1), self.cut.coefficients.unsqueeze(1))
        return minimum.maximum(self._uncut_minimum(lagrangian) + multiplier * self.cut.constant.unsqueeze(-1))

    def box_within(self, cut: LinearForm) -> tuple[Tensor, Tensor]:
        """Return the least box that holds all of this one's inputs at which `cut` is at most 0."""
        normal = cut.coefficients
        least = self._box_minimum(normal.unsqueeze(1)) + cut.constant.unsqueeze(-1)
        travel = (-least).relu() / normal
        return (
            torch.where(normal < 0, self.lower.maximum(self.upper + travel), self.lower),
            torch.where(normal > 0, self.upper.minimum(self.lower + travel), self.upper),
        )

    def minimizer(self, coefficients: Tensor) -> Tensor:
        """Return where a linear function [batch, inputs] attains the `minimum`, ignoring the cut."""
        corner = torch.where(coefficients > 0, self.lower, self.upper)
        if self.l2 is None:
            return corner
        on_sphere = self.l2.center - self.l2.radius.unsqueeze(-1) * self.l2.scales * self.l2.unit(
            coefficients
        )
        return torch.where((coefficients * (on_sphere - corner)).sum(-1, keepdim=True) > 0, on_sphere, corner)

    def project(self, points: Tensor) -> Tensor:
        """Move [..., batch, inputs] points into the region."""
        if self.l2 is not None:
            points = self.l2.pull_in(points)
        return points.clamp(self.lower, self.upper)

    def _uncut_minimum(self, coefficients: Tensor) -> Tensor:
        over_box = self._box_minimum(coefficients)
        return over_box if self.l2 is None else over_box.maximum(self.l2.minimum(coefficients))

    def _best_multiplier(self, coefficients: Tensor, cut: LinearForm) -> Tensor:
        """Return the cut's optimal Lagrange multiplier on the box, by solving a fractional knapsack."""
        normal = cut.coefficients
        weights = normal.abs() * (self.upper - self.lower)
        excess = (normal * torch.where(normal > 0, self.upper, self.lower)).sum(-1) + cut.constant
        kinks, order = (coefficients * torch.where(weights > 0, -1 / normal, 0.0).unsqueeze(1)).sort(-1)
        running = weights.unsqueeze(1).expand_as(order).gather(-1, order).cumsum(-1)
        first = (running[..., :-1] < excess.view(-1, 1, 1)).sum(-1, keepdim=True)
        return kinks.gather(-1, first).squeeze(-1)

    def _box_minimum(self, coefficients: Tensor) -> Tensor:
        middle, half_width = (self.upper + self.lower) / 2, (self.upper - self.lower) / 2
        return dot(coefficients, middle) - dot(coefficients.abs(), half_width)


def dot(coefficients: Tensor, vectors: Tensor) -> Tensor:
    """Multiply [batch, rows, size] coefficients by [batch, size] vectors."""
    return (vectors.unsqueeze(-2) @ coefficients.mT).squeeze(-2)
