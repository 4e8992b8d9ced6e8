"""Search for the linear policy with the highest certified reward.

A candidate's score is the checker's reward bound on its episodes. At a large budget that bound depends on
failures too rare to see in a few hundred episodes. So candidates are scored under `harder` times the spec's
noise, which makes failures common enough to rank them.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reinproof.receps.bands import exact_bound
from reinproof.receps.budgets import budget_at
from reinproof.simulators import fast_adapter_for
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.episodes.rollout import Rollouts
from reinproof_spec.episodes.streams import Stream
from reinproof_spec.language.spec import GaussianNoise, Network, PerSensor, RandomAction, RewardQuery, Stage
from reinproof_spec.models import ModelInput
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy
from reinproof_train import config
from reinproof_train.control.actor import Actor, InputLayout, play
from reinproof_train.loop import derive_seed
from reinproof_train.method import Figures, Method, Round, Task
from reinproof_train.networks import frozen_copy
from reinproof_train.replay_buffer import Columns, ReplayBuffer

_COVARIANCE_RATE = 0.12
_FILTER_RATE = 0.1
_FILTER_EPISODES = 256
_FILTER_EXPLORATION = 0.02


@dataclass(frozen=True)
class _Linear:
    """A candidate policy, with the methods of a `Model` that a rollout calls."""

    layout: InputLayout
    weight: Floats
    bias: Floats

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.weight.shape[1:]

    @property
    def input_size(self) -> int:
        return self.weight.shape[1]

    @property
    def inputs(self) -> tuple[ModelInput, ...]:
        return (ModelInput("input", self.input_shape, self.weight.dtype, None),)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.bias.shape

    def run(self, inputs: Floats) -> Floats:
        return self.layout.zero_padding(inputs) @ self.weight.T + self.bias

    run_precisely = run


class _Evolution(Method):
    """The cross-entropy method, with the full covariance and the rank-mu update of CMA-ES.

    A candidate gives a weight to each of the features that the rows of `basis` take from the input.
    On these noisy scores it reaches higher bounds than the `cmaes` package does (docs/training.md).
    """

    basis: Tensor
    mean: Tensor
    covariance: Tensor

    def __init__(
        self, settings: config.Evolution, task: Task, query: RewardQuery, actor: Actor, basis: Array
    ) -> None:
        super().__init__()
        policy = tuple(_with_more_noise(stage, settings.harder) for stage in task.spec.policy)
        self.task = replace(task, spec=replace(task.spec, policy=policy))
        self.settings, self.query, self.actor = settings, query, actor
        # Adding one number to every score changes no choice, so the first action's score stays 0.
        self._free_outputs = task.decoder.size - (task.decoder.choices is not None)
        size = self._free_outputs * (len(basis) + 1)
        self.register_buffer("basis", torch.tensor(basis))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("covariance", torch.eye(size, dtype=torch.float64))
        self._ranked_steps = np.empty((0, size))

    def play(self, current: Round) -> tuple[Columns, Figures]:
        settings, query, seed = self.settings, self.query, current.seed
        spec, decoder = self.task.spec, self.task.decoder
        name = next(stage.name for stage in spec.policy if isinstance(stage, Network))
        shape = self.task.observation_shape
        limits = FrameLimits.unlimited(shape)

        def score(candidate: Any) -> tuple[float, float]:
            policy = FittedPolicy.of(spec.policy, {name: candidate}, shape, decoder)
            rollouts = Rollouts(spec, query, policy, limits, seed, fast_adapter_for)
            returns = rollouts.play(Stream.MAIN, np.arange(settings.episodes), None)
            budget = budget_at(spec, query.radius, decoder.choices, int(np.prod(shape)))
            return exact_bound(returns, query.return_range, query.confidence, budget), float(returns.mean())

        mean, covariance = self.mean.cpu().numpy(), self.covariance.cpu().numpy()
        draws = np.random.default_rng(seed).standard_normal((settings.population // 2, len(mean)))
        steps = np.concatenate([draws, -draws]) @ np.linalg.cholesky(covariance).T
        scores = list(current.workers.map(score, (self._candidate(mean + step) for step in steps)))
        self._ranked_steps = steps[sorted(range(len(steps)), key=scores.__getitem__, reverse=True)]
        return {}, {"return": float(np.median([mean_return for _, mean_return in scores]))}

    @torch.no_grad()
    def learn(self, buffer: ReplayBuffer, current: Round) -> Figures:
        elite = self.mean.new_tensor(self._ranked_steps[: len(self._ranked_steps) // 2])
        weights = ((len(elite) + 0.5) / self.mean.new_tensor(range(1, len(elite) + 1))).log()
        weights /= weights.sum()
        # Shorter steps late in the phase average out the noise of the scores.
        self.mean += min(1, 2.2 - 2 * current.fraction()) * weights @ elite
        self.covariance.lerp_(elite.T * weights @ elite, _COVARIANCE_RATE)
        best = self._candidate(self.mean.cpu().numpy())
        self.actor.layers.load_state_dict(
            {"0.weight": torch.tensor(best.weight), "0.bias": torch.tensor(best.bias)}
        )
        return {}

    def _candidate(self, parameters: Floats) -> _Linear:
        fixed = self.task.decoder.size - self._free_outputs
        rows = np.pad(parameters.reshape(self._free_outputs, -1), ((fixed, 0), (0, 0)))
        return _Linear(self.actor.layout, rows[:, 1:] @ self.basis.cpu().numpy(), rows[:, 0])


class Search(_Evolution):
    """The features are a few fixed averages, over time, of each input."""

    def __init__(self, settings: config.Search, task: Task, query: RewardQuery, actor: Actor) -> None:
        basis = np.kron(_filters(actor.layout.frames, settings.filters), np.eye(actor.layout.slot))
        super().__init__(settings, task, query, actor, basis)


class FilterSearch(_Evolution):
    """The features are the least-squares estimate of the clean observation from the noisy history.

    The estimate acts as a Kalman filter learnt from the policy's episodes, and leaves few gains to search.
    """

    moments: Tensor

    def __init__(self, settings: config.FilterSearch, task: Task, query: RewardQuery, actor: Actor) -> None:
        observed = math.prod(task.observation_shape)
        super().__init__(settings, task, query, actor, np.zeros((observed, actor.size)))
        self.register_buffer("moments", torch.zeros(2 * [actor.size + observed], dtype=torch.float64))

    def play(self, current: Round) -> tuple[Columns, Figures]:
        seeds = [derive_seed(current.seed, episode) for episode in range(_FILTER_EPISODES)]
        latest = current.workers.submit(_moments, self.task, frozen_copy(self.actor).cpu(), seeds).result()
        self.moments.lerp_(self.moments.new_tensor(latest), _FILTER_RATE)
        size, moments = self.actor.size, self.moments.cpu().numpy()
        estimator = np.linalg.lstsq(moments[:size, :size], moments[:size, size:], rcond=1e-9)[0]
        # Scaling each coordinate by its root mean square makes all the gains about 1.
        spreads = np.sqrt(np.diag(moments)[size:]).clip(min=1e-9)
        self.basis.copy_(torch.from_numpy((estimator / spreads).T))
        return super().play(current)


def _moments(task: Task, actor: Actor, seeds: list[int]) -> Floats:
    """The mean products of the network's inputs and the clean observation, over these episodes."""
    played = play(task, actor, seeds, _FILTER_EXPLORATION)
    rows = np.hstack([actor.layout.zero_padding(played["state"]), played["observation"]], dtype=np.float64)
    return rows.T @ rows / len(rows)


def _filters(frames: int, count: int) -> Floats:
    """Orthonormal weightings of the frames, oldest first, that span short and long averages."""
    if count >= frames:
        return np.eye(frames)
    ages = np.arange(frames)[::-1, None]
    basis, triangle = np.linalg.qr(np.exp(-ages / np.geomspace(frames / 2, 1, count)))
    return (basis * np.sign(np.diag(triangle))).T


def _with_more_noise(stage: Stage, factor: float) -> Stage:
    match stage:
        case GaussianNoise(sigma=PerSensor() as listed):
            return replace(stage, sigma=replace(listed, values=tuple(it * factor for it in listed.values)))
        case GaussianNoise(sigma=float(sigma)):
            return replace(stage, sigma=sigma * factor)
        case RandomAction():
            odds = factor * stage.probability
            return replace(stage, probability=odds / (odds + 1 - stage.probability))
    return stage
