"""highway-env's kinematic observations without pandas, which takes a fifth of a step to build 25 numbers."""

from typing import Any

import numpy as np
from highway_env import utils
from highway_env.envs.common.observation import ExitObservation, KinematicObservation

from reinproof_spec.arrays import Array

_RELATIVE_FEATURES = ("x", "y", "vx", "vy")


def use_numpy_observer(core: Any, first_observation: Any) -> None:
    """After a reset, switch to `NumpyKinematics` if it reproduces the library's first observation."""
    stock = core.observation_type
    if type(stock) in (KinematicObservation, ExitObservation) and stock.order == "sorted":
        observer = NumpyKinematics(stock)
        if observer.observe().tobytes() == np.asarray(first_observation).tobytes():
            core.observation_type = observer


class NumpyKinematics(KinematicObservation):  # type: ignore[misc]
    """The library still chooses and measures the vehicles; only the table is NumPy's."""

    def __init__(self, stock: Any) -> None:
        self.__dict__ = vars(stock) | {"is_exit": type(stock) is ExitObservation}

    def observe(self) -> Array:
        ego, road = self.observer_vehicle, self.env.road
        others = road.close_objects_to(
            ego,
            self.env.PERCEPTION_DISTANCE,
            count=self.vehicles_count - 1,
            see_behind=self.see_behind,
            vehicles_only=self.is_exit or not self.include_obstacles,
        )
        records = [ego.to_dict(), *(other.to_dict(None, self.observe_intentions) for other in others)]
        table = np.array([[record.get(name, np.nan) for name in self.features] for record in records], float)
        for name, column in zip(self.features, table.T, strict=True):
            if name in _RELATIVE_FEATURES and not self.absolute:
                column[1:] -= column[0]
            if name == "x" and self.is_exit:
                column[0] = road.network.get_lane(("1", "2", -1)).local_coordinates(ego.position)[0]
            if self.normalize and name in self.features_range:
                scaled = utils.lmap(column, self.features_range[name], [-1, 1])
                column[:] = scaled.clip(-1, 1) if self.clip else scaled
        observation = np.zeros((self.vehicles_count, len(self.features)), np.float32)
        observation[: len(table)] = table
        return observation
