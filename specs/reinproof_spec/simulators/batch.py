"""Many episodes side by side. Row i is, bit for bit, the episode that `reset(seed=seeds[i])` begins."""

import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.errors import RunError
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import EQUATIONS_ID, Environment
from reinproof_spec.simulators.adapters import Adapter, AdapterFactory, adapter_for
from reinproof_spec.simulators.dynamics import DYNAMICS, Dynamics, Equations
from reinproof_spec.simulators.generators import no_global_draws
from reinproof_spec.simulators.seeding import first_uniforms
from reinproof_spec.simulators.simulator import (
    Position,
    Simulator,
    Step,
    Transition,
    checked_actions,
)
from reinproof_spec.simulators.trials import irreproducible, play, trial_actions

Steps = Transition[Floats, Booleans]

_SELF_CHECK_SEEDS = (0, 1, 2**32 + 2, 2**64 - 1)
_SELF_CHECK_STEPS = 24


class BatchSimulator(ABC):
    """Never resets by itself. Stepping a row that has terminated or been truncated is a RunError.

    So drop terminated rows with `keep`, and leave truncated ones in: an episode that the simulator
    cuts short of the horizon is then an error, and never a result.
    """

    preferred_size: int

    def __init__(self, simulator: Simulator) -> None:
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space

    @abstractmethod
    def reset(self, seeds: Sequence[int] | Array) -> Steps:
        """Begin one episode for each seed, which is below 2**64."""

    @abstractmethod
    def step(self, actions: Array) -> Steps:
        """Take one action in each row."""

    @abstractmethod
    def keep(self, mask: Booleans) -> None:
        """Go on with only these rows, in their order."""

    @abstractmethod
    def require_replay(self) -> None:
        """Once the episodes are over: replay the first alone, on a new instance. RunError if it differs.

        A user's simulator may depend on outside state only late in an episode, which a short trial misses.
        """


def open_batch(
    environment: Environment, adapt: AdapterFactory = adapter_for, *, array_dynamics: bool = True
) -> BatchSimulator:
    """Array dynamics, if allowed and they match the installed Gymnasium; else a list of simulators.

    Work units open the same batch over and over, so a worker recycles a stock simulator's instances.
    """
    adapter = adapt(environment)
    key = (adapt, repr(environment), repr(adapter.registration)) if adapter.is_stock else object()
    pool = worker_state().cache.get("env pool", key, lambda: EnvPool(adapter))
    if copy := adapter.own_batch(pool.model):
        return copy
    return VectorBatch(pool.model, pool.dynamics) if array_dynamics and pool.dynamics else ListedBatch(pool)


class EnvPool:
    """The instances of one environment that no batch is using, and its array dynamics if they agree."""

    def __init__(self, adapter: Adapter) -> None:
        self.model = Simulator(adapter)
        self.spare = [self.model]
        self.dynamics = None
        if kind := _array_dynamics(adapter):
            dynamics = kind(self.model.env.unwrapped, adapter.configuration())
            self.dynamics = dynamics if _agrees(dynamics, self.model) else None

    def take(self) -> Simulator:
        return self.spare.pop() if self.spare else Simulator(self.model.adapter)


class ListedBatch(BatchSimulator):
    """Simulators are opened as they are first needed, and reused by later resets."""

    def __init__(self, pool: EnvPool) -> None:
        super().__init__(pool.model)
        self.preferred_size = pool.model.adapter.batch_size
        self._pool = pool
        self._opened: list[Simulator] = []
        self.running: list[Simulator] = []
        self._first_actions: list[Any] = []
        self._first_steps: list[int] = []  # checksums, since images would fill the memory
        weakref.finalize(self, pool.spare.extend, self._opened)

    def reset(self, seeds: Sequence[int] | Array) -> Steps:
        self._opened += [self._pool.take() for _ in range(len(seeds) - len(self._opened))]
        self.running = self._opened[: len(seeds)]
        self._first_actions, self._first_steps = [], []
        with no_global_draws(self._pool.model.adapter.environment.id):
            return self._stack([row.reset(seed) for row, seed in zip(self.running, seeds, strict=True)])

    def step(self, actions: Array) -> Steps:
        if self._records_first:
            self._first_actions.append(np.array(actions[0]))
        with no_global_draws(self._pool.model.adapter.environment.id):
            return self._stack([row.step(action) for row, action in zip(self.running, actions, strict=True)])

    def keep(self, mask: Booleans) -> None:
        self.running = [row for row, kept in zip(self.running, mask, strict=True) if kept]

    def require_replay(self) -> None:
        if self._first_steps:
            adapter, seed = self._pool.model.adapter, self._opened[0].position.seed
            for step, replayed in enumerate(play(Simulator(adapter), seed, self._first_actions)):
                if zlib.crc32(replayed.to_bytes()) != self._first_steps[step]:
                    raise irreproducible(adapter.environment.id, f"seed {seed}, step {step}, in a batch")

    @property
    def _records_first(self) -> bool:
        is_running = bool(self.running) and self.running[0] is self._opened[0]
        return is_running and not self._pool.model.adapter.is_stock

    def _stack(self, rows: list[Step]) -> Steps:
        if self._records_first:
            self._first_steps.append(zlib.crc32(rows[0].to_bytes()))
        space, states = self.observation_space, self._pool.model.adapter.environment.states
        return Transition(
            np.array([row.observation for row in rows], space.dtype).reshape(len(rows), *space.shape),
            np.array([row.reward for row in rows], np.float64),
            np.array([row.terminated for row in rows], np.bool_),
            np.array([row.truncated for row in rows], np.bool_),
            {state.name: np.array([row.state[state.name] for row in rows]) for state in states},
        )


class VectorBatch(BatchSimulator):
    preferred_size = 4096  # enough to hide NumPy's overhead, and few enough to stay in the cache

    def __init__(self, simulator: Simulator, dynamics: Dynamics) -> None:
        super().__init__(simulator)
        self._dynamics = dynamics
        self._environment = simulator.adapter.environment
        self._time_limit = simulator.adapter.time_limit(simulator.env)
        self._action_size = int(np.prod(self.action_space.shape or ()))
        self.reset([])

    def reset(self, seeds: Sequence[int] | Array) -> Steps:
        self._seeds = np.array(seeds, np.uint64)
        low, high = np.array(self._dynamics.start_box).T[..., None]
        self._state = np.zeros((self._dynamics.coordinates, len(seeds)))
        self._state[: len(low)] = low + (high - low) * first_uniforms(self._seeds, len(low))
        self._steps = 0
        self._terminated = np.zeros(len(seeds), np.bool_)
        return self._transition(np.zeros(len(seeds)))

    def step(self, actions: Array) -> Steps:
        if len(self._seeds):
            row = self._terminated.argmax()
            position = Position(self._seeds[row], self._steps, self._terminated[row], self._is_truncated())
            position.require_running(self._environment.id)
        actions = checked_actions(
            self.action_space, np.asarray(actions).reshape(len(self._seeds), self._action_size)
        )
        with np.errstate(all="ignore"):
            self._state, rewards, self._terminated = self._dynamics.step(self._state, actions)
        self._steps += 1
        if not (np.isfinite(self._state).all() and np.isfinite(rewards).all()):
            raise RunError(
                f"{self._environment.id} returned a number that is not finite (step {self._steps})"
            )
        return self._transition(rewards)

    def keep(self, mask: Booleans) -> None:
        self._state = self._state.compress(mask, axis=1)
        self._seeds, self._terminated = self._seeds[mask], self._terminated[mask]

    def require_replay(self) -> None:
        """The arrays are the whole state, so an episode always replays."""

    @property
    def true_states(self) -> Array:
        return self._state.T

    def _is_truncated(self) -> bool:
        return self._time_limit is not None and self._steps >= self._time_limit

    def _transition(self, rewards: Floats) -> Steps:
        observation = self._dynamics.observe(self._state)
        sources = self._dynamics.sources(self._state) | {"observation": observation}
        state = {s.name: sources[s.source].astype(np.float64) for s in self._environment.states}
        truncated = np.full(len(rewards), self._is_truncated())
        return Transition(observation, rewards, self._terminated.copy(), truncated, state)


def _array_dynamics(adapter: Adapter) -> type[Dynamics] | None:
    environment = adapter.environment
    if environment.id == EQUATIONS_ID and environment.dynamics:
        return None if environment.dynamics.disturbances else Equations
    is_readable = all(state.source in ("state", "observation") for state in environment.states)
    return DYNAMICS.get(adapter.creator) if adapter.is_stock and is_readable else None


def _agrees(dynamics: Dynamics, real: Simulator) -> bool:
    """Whether a few episodes are bit-equal, in the float64 state as well as the float32 observation."""
    vector = VectorBatch(real, dynamics)
    # A spec's equations are the same program on both sides, and random actions may make them overflow.
    steps = real.adapter.trial_steps if isinstance(dynamics, Equations) else _SELF_CHECK_STEPS
    for seed in _SELF_CHECK_SEEDS:
        actions = trial_actions(real.action_space, steps, seed)
        for step, theirs in enumerate(play(real, seed, actions)):
            ours = vector.step(np.array([actions[step - 1]] * 2)) if step else vector.reset([seed] * 2)
            for own, other in (
                (ours.observation, theirs.observation),
                (ours.reward, theirs.reward),
                (ours.terminated, theirs.terminated),
                (ours.truncated, theirs.truncated),
                (vector.true_states, dynamics.core.state),
            ):
                if not np.array_equal(own[0], other):
                    return False
    return True
