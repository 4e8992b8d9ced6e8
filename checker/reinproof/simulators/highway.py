"""highway-env, with its slow parts replaced after each reset."""

from typing import Any

import gymnasium

from reinproof.simulators.highway_kinematics import use_numpy_observer
from reinproof_spec.simulators.adapters.generic import Env
from reinproof_spec.simulators.adapters.highway import HighwayAdapter


class FastHighwayAdapter(HighwayAdapter):
    def make(self, arguments: dict[str, Any]) -> Env:
        return _Accelerated(super().make(arguments))


class _Accelerated(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        use_numpy_observer(self.unwrapped, observation)
        return observation, info
