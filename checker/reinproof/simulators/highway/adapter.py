"""highway-env on the compiled step, for those who open a batch or a single environment."""

from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np

from reinproof.simulators.highway import library
from reinproof.simulators.highway.allow_list import ROADS
from reinproof.simulators.highway.batch import CompiledBatch
from reinproof.simulators.highway.blueprint import Blueprint, Images, Kinematics, Specimen
from reinproof.simulators.highway.compiled import CompiledHighway
from reinproof.simulators.highway.observations import observe
from reinproof.simulators.mismatch import MismatchError
from reinproof_spec.arrays import Array
from reinproof_spec.executors import worker_state
from reinproof_spec.simulators.adapters import Adapter
from reinproof_spec.simulators.adapters.generic import Env
from reinproof_spec.simulators.adapters.highway import HighwayAdapter
from reinproof_spec.simulators.simulator import Simulator
from reinproof_spec.simulators.trials import trial_actions


def specimen_of(adapter: Adapter) -> Specimen | str | None:
    """Why the compiled step does not match, if it does not. None for a road that it does not have."""
    key = (repr(adapter.environment), repr(adapter.registration))
    return worker_state().cache.get("compiled highway", key, partial(_examine, adapter))


def _examine(adapter: Adapter) -> Specimen | str | None:
    simulator = Simulator(adapter)
    if not isinstance(simulator.env.unwrapped, tuple(ROADS)):
        return None
    seed, actions = 0, list(map(int, trial_actions(simulator.action_space, adapter.trial_steps, 0)))
    simulator.reset(seed)
    try:
        blueprint = library.blueprint_of(simulator)
        traces = list(library.traces(simulator, seed, actions))
        CompiledHighway(blueprint).require_episode(seed, actions, traces)
    except MismatchError as error:
        return str(error)
    return Specimen(blueprint, seed, actions, traces)


class CompiledAdapter(HighwayAdapter):
    def __init__(self, stock: Adapter, blueprint: Blueprint) -> None:
        super().__init__(stock.environment, stock.registration, stock.creator)
        self._highway = CompiledHighway(blueprint)

    def make(self, arguments: dict[str, Any]) -> Env:
        return _Accelerated(super().make(arguments), self._highway)

    def own_batch(self, simulator: Simulator) -> CompiledBatch:
        return CompiledBatch(simulator, self._highway)

    def static_objects(self, core: Any) -> None:
        """No snapshots: a search uses flat states instead."""


class _Accelerated(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The library's objects hold the state, so all of it can be read or set. Only the slow parts are ours."""

    def __init__(self, env: Env, highway: CompiledHighway) -> None:
        super().__init__(env)
        self._highway, self._core = highway, cast(Any, env.unwrapped)
        self._core._simulate = self._simulate

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        outcome, core = self.env.reset(**arguments), self._core
        self._lanes_at_start = np.array([len(core.road.network.all_side_lanes(core.vehicle.lane_index))])
        is_image = isinstance(self._highway.blueprint.view, Images)
        setattr(core.observation_type, "_render_to_grayscale" if is_image else "observe", self._observe)
        return outcome

    def _simulate(self, action: int) -> None:
        roads = library.read_cars(self._core)[None]
        self._highway.advance(roads, np.array([action]))
        library.write_cars(self._core, roads[0])
        self._core.steps += int(self._highway.blueprint.rules["frames"][0])

    def _observe(self) -> Array:
        blueprint = self._highway.blueprint
        observation = observe(blueprint, library.read_cars(self._core)[None], self._lanes_at_start)[0]
        if isinstance(blueprint.view, Kinematics) and blueprint.view.shuffles:
            self._core.np_random.shuffle(observation[1:])
        return observation
