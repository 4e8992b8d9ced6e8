"""Opens a simulator in a worker, tests it, and reports what the rest of a run needs to know."""

import hashlib
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from reinproof_spec.errors import InputError, Place, RunError
from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.adapters import Adapter, adapter_for
from reinproof_spec.simulators.adapters.generic import SNAPSHOT_OPT_IN, RewardFloor
from reinproof_spec.simulators.batch import VectorBatch, open_batch
from reinproof_spec.simulators.equations.agreement import Comparison, describes_simulator
from reinproof_spec.simulators.libraries import modules_that_run
from reinproof_spec.simulators.record import SimulatorRecord
from reinproof_spec.simulators.simulator import Simulator, Step
from reinproof_spec.simulators.trials import Trial, first_episode, irreproducible, play, trial_actions

_GRACE_SECONDS = 10.0
_POLL_SECONDS = 0.1
_MOST_SHORT_EPISODES = 8


@dataclass(frozen=True)
class SimulatorFacts:
    record: SimulatorRecord
    observation_space: spaces.Box
    action_space: spaces.Space[Any]  # a Box, or a Discrete that starts at 0
    time_limit: int | None
    step_is_random: bool
    preferred_batch_size: int
    reward_floor: RewardFloor | None = None
    obstacle_to_snapshots: str | None = None
    """Why a tree search must replay every node from its seed, and cannot merge any; None if it need not."""
    snapshots_rest_on_author: bool = False
    """Whether snapshots rely on `keeps_state_in_attributes`, and not on an adapter's knowledge."""
    first_episode: bytes = field(default=b"", repr=False)
    """A digest, which another process must reproduce."""
    has_array_dynamics: bool = False
    """Whether `open_batch` steps our own copy of its equations, unless told not to."""

    def return_floor(self, horizon: int, discount: float) -> float | None:
        """No episode returns less, whatever its actions within the action space. None if we do not know."""
        return None if self.reward_floor is None else self.reward_floor.of_return(horizon, discount)

    def require_horizon(self, horizon: int, place: Place | None) -> None:
        if self.time_limit is not None and horizon > self.time_limit:
            limit = f"{self.record.id} cuts every episode off after {self.time_limit} steps"
            raise InputError(f"the horizon is {horizon}, but {limit}", place)


def inspect_simulator(
    environment: Environment, workers: Executor, should_stop: Callable[[], bool] = lambda: False
) -> SimulatorFacts:
    """InputError for a bad id, option or state, or blank images; RunError if it fails or does not replay.

    Even an `unknown` verdict needs the facts, so once `should_stop` holds they get ten more seconds.
    """
    slot = f"facts of {environment!r}"  # by its text, since 1 and true are equal as values
    return workers.cache.get(slot, None, lambda: _inspect(environment, workers, should_stop))


def _inspect(environment: Environment, workers: Executor, should_stop: Callable[[], bool]) -> SimulatorFacts:
    inspection = workers.submit(examine, environment)
    # A second process must play the same first episode.
    digests = [workers.submit(_digest_of_first_episode, environment) for _ in range(workers.count > 1)]
    futures: list[Future[Any]] = [inspection, *digests]
    seconds_left = _GRACE_SECONDS
    while wait(futures, _POLL_SECONDS).not_done:
        seconds_left -= _POLL_SECONDS * should_stop()
        if seconds_left < 0:
            raise RunError(
                f"the run was stopped while {environment.id} still had not finished a short episode"
            )
    facts = inspection.result()
    if any(digest.result() != facts.first_episode for digest in digests):
        raise irreproducible(environment.id, "seed 0, in two processes")
    return facts


def examine(environment: Environment, episodes: int = 1, length: int | None = None) -> SimulatorFacts:
    """Runs the trials, in a worker. If the episodes end early, it plays a few more."""
    simulator = Simulator(adapter_for(environment))
    adapter, core = simulator.adapter, simulator.env.unwrapped
    if (named := environment.sensors) and len(named) != (size := simulator.observation_space.low.size):
        raise InputError(f"this names {len(named)} sensors, but the observation has {size}", named[0].place)
    other, length = Simulator(adapter), length or adapter.trial_steps
    trials: list[Trial] = []
    obstacle = None
    for seed in range(max(episodes, _MOST_SHORT_EPISODES)):
        if seed >= episodes and sum(len(trial.steps) for trial in trials) > length:
            break
        trials.append(trial := Trial(simulator, seed, length))
        trial.require_picture()
        trial.require_replay(other)
        if not adapter.is_stock:
            trial.require_clean_reset()
            trial.require_seeded_generators(other)
        obstacle = obstacle or trial.obstacle_to_snapshots(other)
    if not (obstacle or adapter.is_stock or adapter.opts_in_to_snapshots):
        obstacle = f"its class does not set `{SNAPSHOT_OPT_IN} = True`"
    if describes_simulator(environment):
        Comparison(other).from_resets()
    batch = open_batch(environment)
    return SimulatorFacts(
        adapter.record(simulator.env, modules_that_run(lambda: _first_step(adapter))),
        simulator.observation_space,
        simulator.action_space,
        adapter.time_limit(simulator.env),
        any(trial.draws_in_step for trial in trials) or adapter.has_hidden_randomness(core),
        batch.preferred_size,
        adapter.reward_floor(core) if adapter.is_stock else None,
        obstacle,
        obstacle is None and not adapter.is_stock,
        _digest(trials[0].steps),
        isinstance(batch, VectorBatch),
    )


def _first_step(adapter: Adapter) -> list[Step]:
    simulator = Simulator(adapter)
    return list(play(simulator, 0, trial_actions(simulator.action_space, adapter.trial_steps, 0)[:1]))


def _digest_of_first_episode(environment: Environment) -> bytes:
    return _digest(first_episode(Simulator(adapter_for(environment))))


def _digest(steps: list[Step]) -> bytes:
    return hashlib.sha256(b"".join(step.to_bytes() for step in steps)).digest()
