"""How far an attacker's budget can move the distribution of episodes.

Each budget is a pair of distributions, clean and attacked, that no adaptive attacker can make easier to tell
apart (Kumar, Levine and Feizi, "Policy Smoothing for Provably Robust Reinforcement Learning", for Gaussian
noise; composition of trade-off functions in general).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from reinproof_spec.arrays import Floats
from reinproof_spec.language.dispatch import is_smoothed
from reinproof_spec.language.spec import GaussianNoise, PerSensor, RandomAction, RewardQuery, Spec
from reinproof_spec.perturbation import unit_radius


@dataclass(frozen=True)
class GaussianBudget:
    """N(0, 1) against N(shift, 1), for the worst ratio of radius to sigma over the sensors."""

    shift: float

    def least_probability(self, clean: Floats) -> Floats:
        """The Neyman-Pearson curve g: the least attacked probability of an event with this clean one."""
        return ndtr(ndtri(clean) - min(self.shift, 1e300))

    def hockey_stick(self, slope: float) -> float:
        """The greatest Q(S) - slope P(S) over events S."""
        if self.shift == 0:
            return max(1 - slope, 0)
        middle, half = math.log(slope) / self.shift, self.shift / 2
        return max(float(ndtr(half - middle) - slope * ndtr(-half - middle)), 0)

    def moment(self, order: float) -> float:
        """The clean mean of (dQ/dP)^order."""
        with np.errstate(over="ignore"):
            return float(np.exp(order * (order - 1) * np.square(self.shift) / 2))


@dataclass(frozen=True)
class ActionBudget:
    """The product of `changes` randomised responses among `actions` actions.

    The likelihood ratio depends only on how often the clean intention was executed less how often the
    attacker's was, so both distributions live on -changes..changes, and each mirrors the other.
    """

    changes: int
    probability: float
    actions: int

    @property
    def _step(self) -> tuple[float, float, float]:
        rarer, likelier = sorted((1 - self.probability, self.probability / (self.actions - 1)))
        return likelier, self.probability * (self.actions - 2) / (self.actions - 1), rarer

    @cached_property
    def _clean(self) -> Floats:
        """The clean masses, from the outcome that most favours the clean side."""
        masses = np.ones(1)
        for _ in range(self.changes):
            masses = np.convolve(masses, self._step)
        return masses

    def least_probability(self, clean: Floats) -> Floats:
        """The Neyman-Pearson curve g: the least attacked probability of an event with this clean one."""
        occurs = self._clean > 0
        own, attacked = self._clean[occurs], self._clean[::-1][occurs]
        return np.interp(clean, np.cumsum([0, *own]), np.cumsum([0, *attacked]))

    def hockey_stick(self, slope: float) -> float:
        """The greatest Q(S) - slope P(S) over events S."""
        return float(np.maximum(self._clean[::-1] - slope * self._clean, 0).sum())

    def moment(self, order: float) -> float:
        """The clean mean of (dQ/dP)^order."""
        x, neutral, y = np.array(self._step)
        with np.errstate(all="ignore"):
            return float(
                (x**order * y ** (1 - order) + y**order * x ** (1 - order) + neutral) ** self.changes
            )


Budget = GaussianBudget | ActionBudget


def budget_at(spec: Spec, radius: float, actions: int | None, sensors: int) -> Budget:
    """The budget that `radius` buys against the spec's noise. `actions` counts the discrete actions."""
    match spec.perturbation.target, spec.policy, spec.query:
        case _ if radius == 0:
            return GaussianBudget(0.0)
        case "observation", (GaussianNoise() as noise, *_), _:
            unit = _radius_of_one_sigma(spec, noise, sensors)
            return GaussianBudget(radius / unit if unit else math.inf)
        case "action", (*_, RandomAction(probability=probability)), RewardQuery(horizon=horizon) if actions:
            return ActionBudget(math.floor(min(radius, horizon)), probability, actions)
    raise ValueError("the policy has no noise that answers this perturbation")


def curve_radii(spec: Spec, query: RewardQuery, sensors: int) -> Floats:
    """The budgets of a certificate's curve: the spec's own, and a grid that runs to where little is left."""
    if not is_smoothed(spec.perturbation, spec.policy):
        return np.zeros(1)
    if isinstance(noise := spec.policy[0], GaussianNoise) and spec.perturbation.target == "observation":
        grid = np.arange(101) * max(4 * _radius_of_one_sigma(spec, noise, sensors), 1.25 * query.radius) / 100
        grid = grid[~np.isclose(grid, query.radius, atol=0)]
    else:
        grid = np.rint(np.linspace(0, min(query.horizon, max(8, 2 * query.radius)), 33))
    return np.union1d(grid, [query.radius])


def _radius_of_one_sigma(spec: Spec, noise: GaussianNoise, sensors: int) -> float:
    """The largest radius at which a whole episode's attack moves the noise by one standard deviation, in l2.

    Theorem. Over T steps, an attack within r at each step lies in the episode's l2 ball of radius r sqrt(T).
    Under linf every sensor moves at once, so each adds its share of the worst one's shift, in squares.
    An attack that uses the whole radius at every step attains both.
    """
    attacker = spec.perturbation
    worst = unit_radius(attacker.errors, noise.sigma)
    if attacker.scope == "per-episode" or not 0 < worst < math.inf:
        return worst
    moving = 1.0
    if attacker.norm == "linf":
        errors, sigmas = (
            np.array(it.values) if isinstance(it, PerSensor) else np.full(sensors, it)
            for it in (attacker.errors or 1.0, noise.sigma)
        )
        moving = float(np.square(worst / (sigmas[errors > 0] / errors[errors > 0])).sum())
    return worst / math.sqrt(spec.query.horizon * moving)
