"""A few episodes with no attack, within a budget of CPU time. Runs in a worker, and is never evidence."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reinproof.simulators import fast_adapter_for
from reinproof_spec.arrays import Array, Floats, States
from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.spec import Environment, Expression, SafetyQuery
from reinproof_spec.language.status import Status, judge, with_progress
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.simulators import Simulator, open_simulator
from reinproof_spec.simulators.trials import trial_actions

LONGEST_EPISODE = 1_000
_SECONDS = 2.0
_MOST_SENSORS_KEPT = 128


@dataclass
class Episode:
    seed: int
    rewards: list[float] = field(default_factory=list)
    observations: list[Array] = field(default_factory=list)  # unless they are large
    terminated: bool = False
    is_whole: bool = False  # false if the time ran out first
    first_hit: int | None = None  # the first step at which the predicate held
    status: Status = Status.GOING_ON  # under the requirement, if there is one


@dataclass
class DryRun:
    episodes: list[Episode]
    low: Floats  # the least and the greatest value of each coordinate of the observation
    high: Floats
    actions: set[bytes] = field(default_factory=set)
    simulator_seconds: float = 0.0
    policy_seconds: float = 0.0

    @property
    def steps(self) -> int:
        return sum(len(episode.rewards) for episode in self.episodes)

    @property
    def seconds_a_step(self) -> float:
        return self.simulator_seconds / max(self.steps, 1)

    @property
    def counted(self) -> list[Episode]:
        """The whole episodes, or else the one that was begun."""
        return [episode for episode in self.episodes if episode.is_whole] or self.episodes

    @property
    def mean_length(self) -> float:
        return float(np.mean([len(episode.rewards) for episode in self.counted]))

    @property
    def has_observations(self) -> bool:
        return self.low.size <= _MOST_SENSORS_KEPT

    @property
    def returns(self) -> Floats:
        return np.array([sum(episode.rewards) for episode in self.counted], np.float64)


def dry_run(
    environment: Environment,
    fitted: FittedPolicy | None,
    seeds: Sequence[int],
    steps: int,
    predicate: Expression | None,
    requirement: SafetyQuery | None = None,
) -> DryRun:
    """Play from each seed until the time is up. With no policy, actions are random or held, by turns.

    With a requirement, an episode stops once it has failed or is done.
    """
    simulator = open_simulator(environment, fast_adapter_for)
    shape = simulator.observation_space.shape
    record = DryRun([], np.full(shape, np.inf), np.full(shape, -np.inf))
    deadline = time.process_time() + _SECONDS
    for number, seed in enumerate(seeds):
        policy = fitted and Policy(fitted, FreshNoise(seed), in_float64=False)
        random_play = random_actions(simulator, number)
        record.episodes.append(episode := Episode(seed))
        latest = simulator.reset(seed)
        for step in itertools.count():
            record.low = np.minimum(record.low, latest.observation)
            record.high = np.maximum(record.high, latest.observation)
            if record.has_observations:
                episode.observations.append(np.array(latest.observation))
            state = {name: value[None] for name, value in latest.state.items()}
            values = with_progress(state, step, terminated := np.array([latest.terminated]))
            if predicate and episode.first_hit is None and holds(predicate, values, 1)[0]:
                episode.first_hit = step
            episode.terminated = latest.terminated
            if requirement:
                episode.status = Status(judge(requirement, state, step, terminated)[0])
            is_over = latest.terminated or latest.truncated or episode.status != Status.GOING_ON
            episode.is_whole = step == steps or is_over
            started = time.process_time()
            if episode.is_whole or (record.steps and started > deadline):
                break
            action = _act(policy, latest.observation, state) if policy else next(random_play)
            decided = time.process_time()
            latest = simulator.step(action)
            record.policy_seconds += decided - started
            record.simulator_seconds += time.process_time() - decided
            record.actions.add(np.asarray(action).tobytes())
            episode.rewards.append(latest.reward)
        if time.process_time() > deadline:
            break
    return record


def _act(policy: Policy, observation: Array, states: States) -> Array:
    return policy.decoder.for_simulator(policy.execute(policy.intend(observation[None], states)))[0]


def random_actions(simulator: Simulator, number: int) -> Iterator[Any]:
    """An action that is held reaches the edges of a state space, where random ones cancel out."""
    return itertools.cycle(trial_actions(simulator.action_space, 1 if number % 2 else 100, number))
