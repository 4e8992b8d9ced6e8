"""Batches of input sets: boxes, optionally cut down to an l2 ball on each frame."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from reinproof_spec.arrays import Array

Values = Tensor | Array | float


@dataclass(frozen=True)
class Ball:
    """The input is `frames` equal slices, and the movable part of each lies within the radius of the center."""

    center: Tensor  # [batch, inputs]
    radius: Tensor  # [batch]
    frames: int
    movable: Tensor  # [inputs]

    def frame_norms(self, vectors: Tensor) -> Tensor:
        return (vectors * self.movable).unflatten(-1, (self.frames, -1)).norm(dim=-1)

    def unit(self, vectors: Tensor) -> Tensor:
        """Scale the movable part of each frame to length 1."""
        lengths = self.frame_norms(vectors).clamp(min=torch.finfo(vectors.dtype).tiny)
        return ((vectors * self.movable).unflatten(-1, (self.frames, -1)) / lengths.unsqueeze(-1)).flatten(-2)

    def minimum(self, coefficients: Tensor) -> Tensor:
        reach = self.radius.unsqueeze(-1) * self.frame_norms(coefficients).sum(-1)
        return dot(coefficients, self.center) - reach


@dataclass(frozen=True)
class Region:
    lower: Tensor  # [batch, inputs]
    upper: Tensor
    l2: Ball | None = None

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
        movable: Tensor | Array | None = None,
        floor: Values | None = None,
        ceiling: Values | None = None,
    ) -> "Region":
        """Return the balls around `center`, in its type and on its device.

        Only `movable` coordinates vary. `floor` and `ceiling` clip the ball, but never cut off its center,
        so the region is never empty.
        """
        if norm not in ("linf", "l2"):
            raise ValueError(f"no bounds over {norm} balls")
        middle = torch.as_tensor(center)

        def like_center(values: Values) -> Tensor:
            return torch.as_tensor(values, dtype=middle.dtype, device=middle.device)

        radii = like_center(radius).expand(len(middle))
        mask = middle.new_ones(middle.shape[1]) if movable is None else like_center(movable)
        reach = radii.unsqueeze(-1) * mask
        lower, upper = middle - reach, middle + reach
        if floor is not None:
            lower = lower.maximum(like_center(floor)).minimum(middle)
        if ceiling is not None:
            upper = upper.minimum(like_center(ceiling)).maximum(middle)
        return Region(lower, upper, Ball(middle, radii, frames, mask) if norm == "l2" else None)

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, index: Tensor | slice) -> "Region":
        ball = self.l2 and replace(self.l2, center=self.l2.center[index], radius=self.l2.radius[index])
        return Region(self.lower[index], self.upper[index], ball)

    def to(self, dtype: torch.dtype) -> "Region":
        ball = self.l2
        if ball is not None:
            ball = Ball(ball.center.to(dtype), ball.radius.to(dtype), ball.frames, ball.movable.to(dtype))
        return Region(self.lower.to(dtype), self.upper.to(dtype), ball)

    def minimum(self, coefficients: Tensor) -> Tensor:
        """Bound each of [batch, rows, inputs] linear functions from below: Hoelder on the box and on the ball."""
        over_box = self._box_minimum(coefficients)
        return over_box if self.l2 is None else over_box.maximum(self.l2.minimum(coefficients))

    def minimizer(self, coefficients: Tensor) -> Tensor:
        """Return the point at which one linear function [batch, inputs] takes the value that `minimum` gives."""
        corner = torch.where(coefficients > 0, self.lower, self.upper)
        if self.l2 is None:
            return corner
        pole = self.l2.center - self.l2.radius.unsqueeze(-1) * self.l2.unit(coefficients)
        return torch.where((coefficients * (pole - corner)).sum(-1, keepdim=True) > 0, pole, corner)

    def project(self, points: Tensor) -> Tensor:
        """Move [..., batch, inputs] points into the region."""
        if self.l2 is not None:
            offsets = points - self.l2.center
            lengths = self.l2.frame_norms(offsets).minimum(self.l2.radius.unsqueeze(-1))
            stretch = lengths.repeat_interleave(points.shape[-1] // self.l2.frames, dim=-1)
            points = self.l2.center + self.l2.unit(offsets) * stretch
        return points.clamp(self.lower, self.upper)

    def _box_minimum(self, coefficients: Tensor) -> Tensor:
        middle, reach = (self.upper + self.lower) / 2, (self.upper - self.lower) / 2
        return dot(coefficients, middle) - dot(coefficients.abs(), reach)


def dot(coefficients: Tensor, vectors: Tensor) -> Tensor:
    """Multiply [batch, rows, size] coefficients by [batch, size] vectors."""
    return (vectors.unsqueeze(-2) @ coefficients.mT).squeeze(-2)
