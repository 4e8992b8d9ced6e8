"""A whole sequence of perturbations, from a few parameters.

A strategy chooses which way to push the action: by a schedule over time, and by feedback on the observation
and on the policy's own action. The policy's gradient turns that into the direction in the ball that moves the
action most. A constant bias on the sensors is added, for where the gradient is flat.
"""

import math
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Floats, States
from reinproof_spec.language.spec import Norm
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.pipeline import FreshNoise, Policy

_MOST_GROUPS = 32
_INSIDE = 1 - 2.0**-20  # so that float64 rounding cannot take a frame past the radius
_FLOAT32_SPACING = 2.0**-23


@dataclass(frozen=True, eq=False)
class Envelope:
    """Of each sensor, over runs with no attack."""

    low: Floats
    high: Floats
    mean: Floats
    spread: Floats  # above 0

    @classmethod
    def of(cls, observations: Floats) -> "Envelope":
        spread = observations.std(axis=0)
        low, high, mean = observations.min(axis=0), observations.max(axis=0), observations.mean(axis=0)
        return cls(low, high, mean, np.where(spread > 0, spread, 1))

    def excess(self, observations: Floats) -> Floats:
        """How far each row is outside it."""
        outside = (observations - np.clip(observations, self.low, self.high)) / self.spread
        return np.linalg.norm(outside, axis=1)


@dataclass(frozen=True)
class Layout:
    """A row of parameters holds the schedule, the gains on sensors, those on actions, and the bias."""

    sensors: int
    actions: int
    knots: int

    @property
    def groups(self) -> int:
        """Neighbouring sensors of a large observation move together."""
        return min(self.sensors, _MOST_GROUPS)

    @property
    def blocks(self) -> tuple[int, int, int, int]:
        return self.knots * self.actions, self.groups * self.actions, self.actions**2, self.groups


@dataclass(frozen=True, eq=False)
class Strategies:
    layout: Layout
    rows: Floats  # [strategies, parameters]

    def __getitem__(self, chosen: np.typing.ArrayLike) -> "Strategies":
        return Strategies(self.layout, self.rows[np.asarray(chosen)])


class Perturber:
    """Turns strategies into perturbed frames. To estimate gradients it fills any history with one frame."""

    def __init__(self, policy: FittedPolicy, norm: Norm, limits: FrameLimits, envelope: Envelope) -> None:
        self._fitted, self._norm, self._limits, self._envelope = policy, norm, limits, envelope
        self._probe = Policy(policy, FreshNoise(), in_float64=False)
        size = len(limits.errors)
        groups = min(size, _MOST_GROUPS)
        self._members = 1.0 * (np.arange(size) * groups // size == np.arange(groups)[:, None])

    def frames(
        self, strategies: Strategies, radii: Floats, time: float, clean: Floats, states: States
    ) -> Floats:
        """`time` runs from 0 to 1 over the horizon."""
        layout, count = strategies.layout, len(clean)
        schedule, on_sensors, on_actions, bias = np.split(
            strategies.rows, np.cumsum(layout.blocks[:-1]), axis=1
        )
        outputs, slopes = self._linearise(clean, radii, states)
        features = ((clean - self._envelope.mean) / self._envelope.spread) @ self._members.T
        nearness = np.maximum(1 - np.abs(np.arange(layout.knots) - time * (layout.knots - 1)), 0)
        wanted = sum(
            np.einsum("nf,nfa->na", inputs, gains.reshape(count, -1, layout.actions))
            for inputs, gains in (
                (np.broadcast_to(nearness, (count, layout.knots)), schedule),
                (features / self._members.sum(axis=1), on_sensors),
                (np.tanh(outputs), on_actions),
            )
        )
        toward = (_unit(np.einsum("nga,na->ng", slopes, wanted)) + bias) @ self._members
        toward *= self._limits.errors > 0
        direction = np.sign(toward) if self._norm == "linf" else _unit(toward)
        return self._moved(clean, _INSIDE * radii[:, None] * direction * self._limits.errors)

    def _linearise(self, clean: Floats, radii: Floats, states: States) -> tuple[Floats, Floats]:
        """The outputs, and their central differences as wide as the ball: [rows, groups, outputs]."""
        pushes = radii[:, None, None] * (self._members * self._limits.errors)
        probes = clean[:, None] + np.concatenate([pushes, -pushes], axis=1)
        repeated = {name: np.repeat(value, probes.shape[1], axis=0) for name, value in (states or {}).items()}
        self._probe.restart()
        outputs = self._probe.outputs(probes.reshape(-1, clean.shape[1]), states=repeated)
        outputs = outputs.reshape(len(clean), 2, len(self._members), -1)
        return outputs.mean(axis=(1, 2)), outputs[:, 0] - outputs[:, 1]

    def _moved(self, clean: Floats, push: Floats) -> Floats:
        """Each push is shortened by as much as rounding to the network's input could add."""
        push = self._limits.clip(clean, clean + push) - clean
        size = np.abs(push)
        if self._fitted.takes_integers:
            size = np.floor(size + 2.0**-10)  # undoes the shrinking by `_INSIDE`; replay checks the radius
        else:
            size -= _FLOAT32_SPACING * (np.abs(clean) + size)
        return np.where(size > 0, self._fitted.representable(clean + np.copysign(size, push)), clean)


def random_strategies(layout: Layout, count: int, random: np.random.Generator) -> Floats:
    """Sparse random parameters: many blocks and gains are 0, since simple attacks often work."""
    blocks = [random.standard_normal((count, size)) for size in layout.blocks]
    blocks[0] += np.tile(random.standard_normal((count, layout.actions)), layout.knots)
    for block in blocks[1:3]:
        block *= random.random(block.shape) < random.choice([1, 2 / block.shape[1]], (count, 1))
    used = random.random((count, 4)) < (0.5, 0.5, 0.3, 0.2)
    used[~used.any(axis=1), 0] = True
    blocks[3] /= math.sqrt(layout.groups)
    return np.hstack([block * used[:, index, None] for index, block in enumerate(blocks)])


def _unit(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
