"""Sets of inputs, and lower bounds on a linear function over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.graph.matrices import Matrix
from reinproof_verify.bounds.rows import Rows, dense


@dataclass(frozen=True, eq=False)
class Ball:
    """Each frame lies within `radius` of the center's, in l2, with each coordinate divided by its error."""

    center: Floats  # [regions, inputs]
    radius: Floats  # [regions]
    frames: Floats  # [inputs, frames]: the square of its error, where the input belongs to the frame; else 0

    def norm(self, matrix: Matrix) -> Floats:
        """By Cauchy-Schwarz in each frame, a row moves by at most the radius times this."""
        return np.sqrt((matrix * matrix) @ self.frames).sum(axis=1)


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

    def least(self, matrix: Matrix, owners: Integers) -> Floats:
        """A lower bound on each row times x, over its owner's region.

        Within a cut, A x >= A x + m (a x + d) for any m >= 0, so the choice of m needs no trust.
        """
        uncut = self._least_uncut(matrix, owners)
        if self.cut is None:
            return uncut
        matrix, a, d = dense(matrix), self.cut[0][owners], self.cut[1][owners]
        if self.ball:
            multiplier = _ball_multiplier(matrix, a, d, self.ball, owners)
        else:
            multiplier = _box_multiplier(matrix, a, d, self.lower[owners], self.upper[owners])
        multiplier = np.maximum(multiplier, 0)
        within = self._least_uncut(matrix + multiplier[:, None] * a, owners) + multiplier * d
        return np.where(np.isfinite(within), np.maximum(uncut, within), uncut)

    def _least_uncut(self, matrix: Matrix, owners: Integers) -> Floats:
        rows = Rows(matrix, owners)
        corner = np.where(rows.entries > 0, rows.beside(self.lower), rows.beside(self.upper))
        least = rows.dot(rows.entries, corner)
        if self.ball is None:
            return least
        at_center = rows.dot(rows.entries, rows.beside(self.ball.center))
        return np.maximum(least, at_center - self.ball.radius[owners] * self.ball.norm(matrix))


def _box_multiplier(matrix: Floats, a: Floats, d: Floats, lower: Floats, upper: Floats) -> Floats:
    weights = np.abs(a) * (upper - lower) / 2
    kinks = np.where(weights == 0, 0, -matrix / a)
    order = np.argsort(kinks, axis=1)
    running = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    goal = np.vecdot(a, (upper + lower) / 2) + d + running[:, -1]
    row, first = np.arange(len(a)), (2 * running[:, :-1] < goal[:, None]).sum(axis=1)
    return kinks[row, order[row, first]]


def _ball_multiplier(matrix: Floats, a: Floats, d: Floats, ball: Ball, owners: Integers) -> Floats:
    weights = ball.frames.sum(axis=1)
    length = np.sqrt(np.vecdot(a * weights, a))
    along = np.vecdot(matrix * weights, a) / length
    across = np.sqrt(np.maximum(np.vecdot(matrix * weights, matrix) - along**2, 0))
    distance = -(np.vecdot(a, ball.center[owners]) + d) / length
    chord = np.sqrt(ball.frames.shape[1] * ball.radius[owners] ** 2 - distance**2)
    return (-along - distance * across / chord) / length
