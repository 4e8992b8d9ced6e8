"""highway-env's own step for the paper's TASC, with two savings that any careful user would make.

A node is stepped from a snapshot of its parent, and the kinematic table is built without pandas, which takes
a fifth of a step.
"""

import numpy as np
from highway_env import utils
from highway_env.envs.common.observation import KinematicObservation

from reinproof_spec.simulators import open_simulator
from reinproof_spec.simulators.snapshots import capture, restore


class HighwayTree:
    """The states that one seed leads to, each under its actions."""

    def __init__(self, environment, seed):
        self._simulator = simulator = open_simulator(environment)
        first, core = simulator.reset(seed), simulator.env.unwrapped
        if type(core.observation_type) is KinematicObservation:
            core.observation_type = _NumpyKinematics(core.observation_type)
            if not np.array_equal(core.observation_type.observe(), first.observation):
                raise RuntimeError("the NumPy table differs from the library's")
        self.steps, self._snapshots, self._here = {(): first}, {(): capture(simulator, first)[0]}, ()

    def visit(self, path):
        if path not in self.steps:
            if path[:-1] != self._here:
                restore(self._simulator, self._snapshots[path[:-1]])
            self.steps[path], self._here = self._simulator.step(path[-1]), path
            self._snapshots[path], _ = capture(self._simulator, self.steps[path])
        return self.steps[path]


class _NumpyKinematics(KinematicObservation):
    """For the default options: relative, normalised and clipped."""

    def __init__(self, stock):
        self.__dict__ = dict(vars(stock))

    def observe(self):
        ego = self.observer_vehicle
        others = self.env.road.close_objects_to(
            ego, self.env.PERCEPTION_DISTANCE, count=self.vehicles_count - 1, see_behind=self.see_behind
        )
        records = [ego.to_dict(), *(other.to_dict(ego, self.observe_intentions) for other in others)]
        table = np.array([[record[name] for name in self.features] for record in records], float)
        for name, column in zip(self.features, table.T, strict=True):
            if name in self.features_range:
                column[:] = utils.lmap(column, self.features_range[name], [-1, 1]).clip(-1, 1)
        observation = np.zeros((self.vehicles_count, len(self.features)), np.float32)
        observation[: len(table)] = table
        return observation
