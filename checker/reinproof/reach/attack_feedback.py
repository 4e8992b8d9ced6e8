"""Attackers that are feedback laws, and their evolution.

A law has few parameters however long the run is, and the simplest are the strong attacks on a control loop:
a constant bias, which makes it drift, and a push with or against a velocity, which adds energy or takes it
away. Each pushes as hard as it may, in a direction that is linear in the state. That direction is either the
sensors' own, or one in the policy's outputs, which the policy's gradient turns into a perturbation.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reinproof.reach.attack_loop import BatchLoop
from reinproof_spec.arrays import Booleans, Floats, Integers

_NEWCOMERS = 0.25  # of each generation


@dataclass(frozen=True, eq=False)
class Features:
    """A constant, the time, the state, its offset from the start and its last change, scaled to about 1."""

    spread: Floats
    pace: Floats
    duration: int

    @property
    def count(self) -> int:
        return 2 + 3 * len(self.spread)

    def of(self, step: int, first: Floats, previous: Floats, states: Floats) -> Floats:
        clock = np.broadcast_to([1, min(step / self.duration, 1)], (len(states), 2))
        parts = states / self.spread, (states - first) / self.spread, (states - previous) / self.pace
        return np.concatenate([clock, *parts], axis=1)


@dataclass(frozen=True, eq=False)
class FeedbackLaws:
    loop: BatchLoop
    features: Features
    starts: Floats  # [laws, coordinates]
    weights: Floats  # [laws, features, sensors + disturbances + outputs]
    steers: Booleans  # [laws]: whether its direction is one in the outputs

    @classmethod
    def random(cls, loop: BatchLoop, features: Features, count: int, generator: np.random.Generator) -> Self:
        outputs = loop.decoder.choices or loop.decoder.size
        channels = loop.sensors + len(loop.dynamics.disturbances) + outputs
        weights = generator.normal(size=(count, features.count, channels))
        weights *= 10 ** generator.uniform(-1, 1, (count, features.count, 1))
        used = generator.random((count, features.count)) < generator.choice([0, 0, 0.15, 1], (count, 1))
        used[np.arange(count), generator.integers(features.count, size=count)] = True
        used[generator.random(count) < 1 / 3] = np.arange(features.count) == 0
        spread = generator.choice([1.0, 2.0, 1e9], (count, 1))  # inside, on faces, and at corners
        starts = np.clip(spread * generator.uniform(-1, 1, (count, len(features.spread))), -1, 1)
        return cls(loop, features, starts, weights * used[..., None], generator.random(count) < 0.5)

    def take(self, rows: Integers) -> Self:
        return replace(self, starts=self.starts[rows], weights=self.weights[rows], steers=self.steers[rows])

    def joined(self, other: Self) -> Self:
        return replace(
            self,
            starts=np.concatenate([self.starts, other.starts]),
            weights=np.concatenate([self.weights, other.weights]),
            steers=np.concatenate([self.steers, other.steers]),
        )

    def moves(
        self, step: int, first: Floats, previous: Floats, states: Floats, observations: Floats
    ) -> Floats:
        loop = self.loop
        directions = (self.features.of(step, first, previous, states)[:, None] @ self.weights)[:, 0]
        directions, wanted = np.split(directions, [loop.sensors + len(loop.dynamics.disturbances)], axis=1)
        if self.steers.any():
            directions[self.steers, : loop.sensors] = self._steer(
                observations[self.steers], wanted[self.steers]
            )
        directions = np.nan_to_num(directions)
        moves = np.sign(directions)
        if loop.is_l2:
            part = directions[:, : loop.sensors]
            moves[:, : loop.sensors] = part / np.maximum(np.linalg.norm(part, axis=1, keepdims=True), 1e-300)
        return moves

    def _steer(self, observations: Floats, wanted: Floats) -> Floats:
        values = self.loop.policy.values(observations)
        if self.loop.decoder.choices:  # raise the wanted action's score over its best rival's
            unit = np.eye(wanted.shape[1])
            target = unit[wanted.argmax(axis=1)]
            wanted = target - unit[np.where(target, -np.inf, values[-1]).argmax(axis=1)]
        return self.loop.policy.gradient(values, wanted) * self.loop.errors

    def next_generation(self, fitness: Floats, count: int, generator: np.random.Generator) -> Self:
        """The best for each objective, their mutants, and newcomers."""
        each = max(1, count // (10 * len(fitness)))
        best = np.unique(np.argsort(-fitness, axis=1, kind="stable")[:, :each])
        newcomers = self.random(self.loop, self.features, int(_NEWCOMERS * count), generator)
        parents = generator.choice(best, max(1, count - len(best) - len(newcomers.starts)))
        return self.take(best).joined(self.take(parents)._mutated(generator)).joined(newcomers)

    def _mutated(self, generator: np.random.Generator) -> Self:
        count, shape = len(self.starts), self.weights.shape
        strength = 10 ** generator.uniform(-2, 0.3, (count, 1, 1))
        size = np.abs(self.weights).max(axis=1, keepdims=True)
        touched = generator.random(shape) < generator.choice([0, 1 / shape[1], 0.5], (count, 1, 1))
        weights = self.weights + touched * strength * size * generator.normal(size=shape)
        stride = 10 ** generator.uniform(-3, 0.5, (count, 1)) * (generator.random((count, 1)) < 0.6)
        starts = np.clip(self.starts + stride * generator.normal(size=self.starts.shape), -1, 1)
        return replace(self, starts=starts, weights=weights)
