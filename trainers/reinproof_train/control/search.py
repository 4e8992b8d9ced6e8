"""Search for the linear policy whose certificate is highest.

The score of a candidate is the checker's own bound on the checker's own episodes. A bound at a large
budget turns on failures that are too rare to see in a few hundred episodes, so candidates are scored
under `harder` times the spec's noise, where they can be told apart.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reinproof.receps.bands import exact_bound
from reinproof.receps.budgets import budget_at
from reinproof_spec.arrays import Floats
from reinproof_spec.episodes.rollout import Rollouts
from reinproof_spec.episodes.streams import Stream
from reinproof_spec.language.spec import GaussianNoise, Network, RandomAction, RewardQuery, Stage
from reinproof_train import config
from reinproof_train.control.actor import Actor, Window
from reinproof_train.experience import Columns, Experience
from reinproof_train.method import Figures, Method, Round, Task

_COVARIANCE_RATE = 0.12


@dataclass(frozen=True)
class _Linear:
    """A candidate, with as much of a Model as a rollout uses."""

    window: Window
    weight: Floats
    bias: Floats

    def run(self, inputs: Floats) -> Floats:
        return self.window.unpadded(inputs) @ self.weight.T + self.bias

    run_precisely = run


class Search(Method):
    """The cross-entropy method, with the full covariance and the rank-mu update of CMA-ES."""

    mean: Tensor
    covariance: Tensor

    def __init__(self, settings: config.Search, task: Task, query: RewardQuery, actor: Actor) -> None:
        super().__init__()
        self.settings, self.task, self.query, self.actor = settings, task, query, actor
        # Adding one number to every score changes no choice, so the first action's score stays 0.
        self._free_outputs = task.rule.size - (task.rule.choices is not None)
        self._basis = np.kron(_filters(actor.window.frames, settings.filters), np.eye(actor.window.slot))
        size = self._free_outputs * (len(self._basis) + 1)
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("covariance", torch.eye(size, dtype=torch.float64))
        self._ranked_steps = np.empty((0, size))

    def play(self, this: Round) -> tuple[Columns, Figures]:
        settings, query, rule, seed = self.settings, self.query, self.task.rule, this.seed
        spec = replace(
            self.task.spec, policy=tuple(_harder(stage, settings.harder) for stage in self.task.spec.policy)
        )
        name = next(stage.name for stage in spec.policy if isinstance(stage, Network))

        def score(candidate: Any) -> tuple[float, float]:
            rollouts = Rollouts(spec, query, {name: candidate}, rule, None, seed)
            returns = rollouts.play(Stream.MAIN, np.arange(settings.episodes), None)
            budget = budget_at(spec, query.radius, rule.choices)
            return exact_bound(returns, query.return_range, query.confidence, budget), float(returns.mean())

        mean, covariance = self.mean.cpu().numpy(), self.covariance.cpu().numpy()
        draws = np.random.default_rng(seed).standard_normal((settings.population // 2, len(mean)))
        steps = np.concatenate([draws, -draws]) @ np.linalg.cholesky(covariance).T
        scores = list(this.workers.map(score, (self._candidate(mean + step) for step in steps)))
        self._ranked_steps = steps[sorted(range(len(steps)), key=scores.__getitem__, reverse=True)]
        return {}, {"return": float(np.median([mean_return for _, mean_return in scores]))}

    @torch.no_grad()
    def learn(self, experience: Experience, this: Round) -> Figures:
        elite = self.mean.new_tensor(self._ranked_steps[: len(self._ranked_steps) // 2])
        weights = ((len(elite) + 0.5) / self.mean.new_tensor(range(1, len(elite) + 1))).log()
        weights /= weights.sum()
        # Shorter steps late in the phase average out the noise of the scores.
        self.mean += min(1, 2.2 - 2 * this.share()) * weights @ elite
        self.covariance.lerp_(elite.T * weights @ elite, _COVARIANCE_RATE)
        best = self._candidate(self.mean.cpu().numpy())
        self.actor.layers.load_state_dict(
            {"0.weight": torch.tensor(best.weight), "0.bias": torch.tensor(best.bias)}
        )
        return {}

    def _candidate(self, parameters: Floats) -> _Linear:
        fixed = self.task.rule.size - self._free_outputs
        rows = np.pad(parameters.reshape(self._free_outputs, -1), ((fixed, 0), (0, 0)))
        return _Linear(self.actor.window, rows[:, 1:] @ self._basis, rows[:, 0])


def _filters(frames: int, count: int) -> Floats:
    """Orthonormal weightings of the frames, oldest first, that span short and long averages."""
    if count >= frames:
        return np.eye(frames)
    ages = np.arange(frames)[::-1, None]
    basis, triangle = np.linalg.qr(np.exp(-ages / np.geomspace(frames / 2, 1, count)))
    return (basis * np.sign(np.diag(triangle))).T


def _harder(stage: Stage, factor: float) -> Stage:
    match stage:
        case GaussianNoise():
            return replace(stage, sigma=stage.sigma * factor)
        case RandomAction():
            odds = factor * stage.probability
            return replace(stage, probability=odds / (odds + 1 - stage.probability))
    return stage
