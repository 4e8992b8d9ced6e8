"""Episodes side by side on the compiled step, one of which is compared with the library."""

import time
from collections.abc import Sequence

import numpy as np

from reinproof.simulators.highway.blueprint import BATCH_SIZE
from reinproof.simulators.highway.compiled import CompiledHighway, trace_at
from reinproof.simulators.highway.kernels.layout import Records
from reinproof.simulators.highway.observations import observe
from reinproof.simulators.mismatch import (
    SPOT_CHECK_SECONDS,
    Allowance,
    Trace,
    replay_on_library,
    require_same,
)
from reinproof_spec.arrays import Array, Booleans
from reinproof_spec.executors import worker_state
from reinproof_spec.simulators.batch import BatchSimulator, Steps
from reinproof_spec.simulators.simulator import Simulator, checked_actions


class CompiledBatch(BatchSimulator):
    preferred_size = BATCH_SIZE

    def __init__(self, simulator: Simulator, highway: CompiledHighway) -> None:
        super().__init__(simulator)
        self._environment, self._highway = simulator.adapter.environment, highway
        self._allowance = worker_state().cache.get("allowance", repr(self._environment), Allowance)
        self._random = np.random.default_rng()
        self.reset([])

    def reset(self, seeds: Sequence[int] | Array) -> Steps:
        self._began = time.monotonic()
        self._seeds, self._states = np.array(seeds, np.uint64), self._highway.reset(seeds)
        self._is_watched = np.arange(len(seeds)) == self._random.integers(max(len(seeds), 1))
        self._watched_seeds: list[int] = self._seeds[self._is_watched].tolist()
        self._actions: list[int] = []
        self._traces: list[Trace] = []
        return self._transitions()

    def step(self, actions: Array) -> Steps:
        self._highway.require_running(self._states, self._seeds, self._environment.id)
        actions = checked_actions(self.action_space, np.asarray(actions).reshape(len(self._seeds), 1))
        self._highway.step(self._states, actions)
        self._actions += actions[self._is_watched].tolist()
        return self._transitions()

    def keep(self, mask: Booleans) -> None:
        self._states = self._highway.take(self._states, mask)
        self._seeds, self._is_watched = self._seeds[mask], self._is_watched[mask]

    @property
    def cars(self) -> Records:
        return self._states["cars"]

    def draw(self, roads: Records) -> Array:
        return observe(self._highway.blueprint, roads, self._states["lanes_at_start"])

    def require_replay(self) -> None:
        """MismatchError if a random episode, up to a random step, is not the library's."""
        now, actions = time.monotonic(), self._actions[: self._random.integers(len(self._actions) + 1)]
        self._allowance.earn(now - self._began)
        for seed in self._watched_seeds if self._allowance.has_time else ():
            require_same(
                self._traces, replay_on_library(self._environment, seed, actions, SPOT_CHECK_SECONDS), seed
            )
            self._allowance.spend(time.monotonic() - now)

    def _transitions(self) -> Steps:
        steps = self._highway.transitions(self._states)
        for row in np.flatnonzero(self._is_watched).tolist():
            self._traces.append(trace_at(self._states, steps, row))
        return steps
