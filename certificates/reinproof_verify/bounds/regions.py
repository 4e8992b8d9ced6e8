"""Sets of inputs, and lower bounds on a linear function over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_verify.bounds.rows import Rows

_FEW_INPUTS = 12


@dataclass(frozen=True, eq=False)
class Ball:
    """Each frame lies within `radius` of the center's, in l2, with each coordinate divided by its error."""

    center: Floats  # [regions, inputs]
    radius: Floats  # [regions]
    frames: Floats  # [inputs, frames]: the square of its error, where the input belongs to the frame; else 0

    def norm(self, rows: Rows) -> Floats:
        """By Cauchy-Schwarz in each frame, a row moves by at most the radius times this."""
        squares = np.square(rows.entries)
        return np.sum([np.sqrt(rows.dot(squares, frame[None])) for frame in self.frames.T], axis=0)


@dataclass(frozen=True, eq=False)
class Regions:
    """A batch of boxes, each perhaps within a ball, and perhaps cut by `a x + d <= 0`."""

    lower: Floats  # [regions, inputs]
    upper: Floats
    ball: Ball | None = None
    cut: tuple[Floats, Floats] | None = None

    @staticmethod
    def join(parts: "Sequence[Regions]") -> "Regions":
        """One batch of uncut regions of one kind."""
        balls = [part.ball for part in parts if part.ball]
        ball = None
        if balls:
            centers, radii = [ball.center for ball in balls], [ball.radius for ball in balls]
            ball = Ball(np.concatenate(centers), np.concatenate(radii), balls[0].frames)
        return Regions(
            np.concatenate([p.lower for p in parts]), np.concatenate([p.upper for p in parts]), ball
        )

    def select(self, chosen: Integers) -> "Regions":
        ball = self.ball and Ball(self.ball.center[chosen], self.ball.radius[chosen], self.ball.frames)
        cut = self.cut and (self.cut[0][chosen], self.cut[1][chosen])
        return Regions(self.lower[chosen], self.upper[chosen], ball, cut)

    def with_cut(self, a: Floats, d: Floats) -> "Regions":
        """The regions within `a x + d <= 0`, with each box shrunk to the smallest that holds that part."""
        room = np.maximum(-d - Regions(self.lower, self.upper).least(a, np.arange(len(d))), 0)[:, None]
        lower = np.where(a < 0, np.maximum(self.lower, self.upper + room / a), self.lower)
        upper = np.where(a > 0, np.minimum(self.upper, self.lower + room / a), self.upper)
        return replace(self, lower=lower, upper=upper, cut=(a, d))

    def least(self, matrix: Floats, owners: Integers) -> Floats:
        return self.least_of(Rows(matrix[None], owners))[0]

    def least_of(self, rows: Rows) -> Floats:
        """A lower bound on each row times x, over its owner's region.

        Within a cut, A x >= A x + m (a x + d) for any m >= 0, so the choice of m needs no trust.
        """
        uncut, owners = self._least_uncut(rows), rows.owners
        if self.cut is None:
            return uncut
        matrix, a, d = rows.dense(), self.cut[0][owners], self.cut[1][owners]
        if self.ball:
            multiplier = _ball_multiplier(matrix, a, d, self.ball, owners)
        else:
            multiplier = _box_multiplier(matrix, a, d, *(each[owners] for each in self._middle_and_radius))
        multiplier = np.maximum(multiplier, 0)
        within = self._least_uncut(Rows(matrix + multiplier[..., None] * a, owners)) + multiplier * d
        return np.where(np.isfinite(within), np.maximum(uncut, within), uncut)

    @cached_property
    def _middle_and_radius(self) -> tuple[Floats, Floats]:
        return (self.upper + self.lower) / 2, (self.upper - self.lower) / 2

    def _least_uncut(self, rows: Rows) -> Floats:
        middle, radius = self._middle_and_radius
        least = rows.dot(rows.entries, middle) - rows.dot(np.abs(rows.entries), radius)
        if self.ball is None:
            return least
        reach = self.ball.radius[rows.owners] * self.ball.norm(rows)
        return np.maximum(least, rows.dot(rows.entries, self.ball.center) - reach)


def _box_multiplier(matrix: Floats, a: Floats, d: Floats, middle: Floats, radius: Floats) -> Floats:
    weights = np.abs(a) * radius
    goal = (np.vecdot(a, middle) + d + weights.sum(axis=1)) / 2
    kinks = matrix * np.where(weights == 0, 0, -1 / a)
    if a.shape[1] <= _FEW_INPUTS:
        # Comparing every pair is quicker than sorting many short rows.
        kinks = np.ascontiguousarray(kinks.transpose(2, 0, 1))
        running = sum((kink <= kinks) * weight for kink, weight in zip(kinks, weights.T.copy(), strict=True))
        return np.asarray(np.where(running >= goal, kinks, kinks.max(axis=0)).min(axis=0))
    order = np.argsort(kinks)
    running = np.take_along_axis(weights[None], order, axis=2).cumsum(axis=2)
    first = (running[..., :-1] < goal[:, None]).sum(axis=2, keepdims=True)
    return np.take_along_axis(kinks, np.take_along_axis(order, first, axis=2), axis=2)[..., 0]


def _ball_multiplier(matrix: Floats, a: Floats, d: Floats, ball: Ball, owners: Integers) -> Floats:
    weights = ball.frames.sum(axis=1)
    length = np.sqrt(np.vecdot(a * weights, a))
    along = np.vecdot(matrix * weights, a) / length
    across = np.sqrt(np.maximum(np.vecdot(matrix * weights, matrix) - along**2, 0))
    distance = -(np.vecdot(a, ball.center[owners]) + d) / length
    chord = np.sqrt(ball.frames.shape[1] * ball.radius[owners] ** 2 - distance**2)
    return (-along - distance * across / chord) / length
