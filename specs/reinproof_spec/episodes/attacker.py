"""An adaptive attacker that keeps to its budget, and is blind to the noise, whatever its parameters are.

It waits for steps at which the policy's best and worst actions are far apart in score (the timing of Lin et
al., "Tactics of Adversarial Attack on Deep Reinforcement Learning Agents"). Then it pushes the observation
along the gradient of that gap or, under l0, swaps in the worst action. The checker tunes the parameters, and
the verifier replays them.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, Integers, States
from reinproof_spec.language.spec import Perturbation
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy.actions import DiscreteDecoder, first_best, float32_margin, nearly_tied
from reinproof_spec.policy.pipeline import Policy

_INSIDE = 1 - 2.0**-20  # so that rounding cannot take an attack past its budget


@dataclass(frozen=True, eq=False)
class Attack:
    """`slopes` is [scores, observation size], with no columns under l0.

    At most `attack_steps` steps are attacked. An episode's budget is divided among them.
    """

    slopes: Floats
    attack_steps: int
    threshold: float


@dataclass(frozen=True, eq=False)
class AttackBatch:
    """An attack with its own budget and timing for each episode of a batch."""

    slopes: Floats
    radii: Floats
    attack_steps: Integers
    thresholds: Floats

    def __getitem__(self, rows: Array | slice) -> "AttackBatch":
        return AttackBatch(self.slopes, self.radii[rows], self.attack_steps[rows], self.thresholds[rows])


class Adversary(Protocol):
    """What a batch of episodes asks of an attacker."""

    def perturb(self, observations: Array, states: States = None) -> Array: ...

    def redirect(self, intended: Array) -> Array: ...

    def watch(self, executed: Array) -> None: ...

    def keep(self, mask: Booleans) -> None: ...


class Attacker:
    """Attacks a batch of episodes. `noiseless_policy` is its model of the policy."""

    def __init__(
        self, plan: AttackBatch, perturbation: Perturbation, noiseless_policy: Policy, limits: FrameLimits
    ) -> None:
        self._plan, self._noiseless_policy, self._limits = plan, noiseless_policy, limits
        self._norm, self._is_per_step = perturbation.norm, perturbation.scope == "per-step"
        self._left = np.floor(plan.radii) if self._norm == "l0" else plan.attack_steps * (plan.radii > 0)
        self._attacked_rows = self._worst = np.zeros(0, np.int64)

    def perturb(self, observations: Array, states: States = None) -> Array:
        self._attacked_rows = self._worst = np.zeros(0, np.int64)
        if not self._left.any():
            return observations
        scores = self._noiseless_policy.decoder.scores(
            self._noiseless_policy.outputs(observations, self._near_tie, states)
        )
        rows = np.flatnonzero((np.ptp(scores, axis=1) >= self._plan.thresholds) & (self._left > 0))
        self._left[rows] -= 1
        if self._norm == "l0" and isinstance(decoder := self._noiseless_policy.decoder, DiscreteDecoder):
            self._attacked_rows, self._worst = rows, decoder.best(-scores[rows])
            return observations
        best, worst = first_best(scores[rows]), first_best(-scores[rows])
        frames = np.array(observations, np.float64).reshape(len(observations), -1)
        clean = frames[rows]
        frames[rows] = self._limits.clip(clean, clean + self._pushes(self._plan[rows], best, worst))
        return frames

    def redirect(self, intended: Array) -> Array:
        if len(self._attacked_rows):
            intended = intended.copy()
            intended[self._attacked_rows] = self._worst
        return intended

    def watch(self, executed: Array) -> None:
        self._noiseless_policy.execute(executed)

    def keep(self, mask: Booleans) -> None:
        self._plan, self._left = self._plan[mask], self._left[mask]
        self._noiseless_policy.keep(mask)

    def _near_tie(self, outputs: Floats, error: float) -> Booleans:
        scores = self._noiseless_policy.decoder.scores(outputs)
        excess = np.ptp(scores, axis=1) - self._plan.thresholds
        slack = 2 * float32_margin(np.abs(outputs).max(axis=1), error)
        tied = nearly_tied(scores, error) | nearly_tied(-scores, error)
        return (self._left > 0) & (excess >= -slack) & (tied | (excess <= slack))

    def _pushes(self, plan: AttackBatch, best: Integers, worst: Integers) -> Floats:
        # Halving, and scaling by the peak, keep extreme slopes from overflowing or underflowing the norm.
        errors = self._limits.errors
        toward = (plan.slopes[worst] / 2 - plan.slopes[best] / 2) * (errors / errors.max())
        peaks = np.abs(toward).max(axis=1, keepdims=True)
        toward /= np.where(peaks > 0, peaks, 1)
        if self._norm == "l1":
            toward *= np.arange(toward.shape[1]) == np.abs(toward).argmax(axis=1, keepdims=True)
            return errors * toward * (_INSIDE * plan.radii / plan.attack_steps)[:, None]
        if self._norm == "linf":
            return errors * np.sign(toward) * (_INSIDE * plan.radii)[:, None]
        lengths = np.maximum(np.linalg.norm(toward, axis=1), 1)
        shares = 1 if self._is_per_step else np.sqrt(plan.attack_steps)
        return errors * toward * (_INSIDE * plan.radii / shares / lengths)[:, None]
