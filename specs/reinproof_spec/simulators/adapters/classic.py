"""Gymnasium's classic control problems."""

import math
from typing import Any

from gymnasium.envs import classic_control

from reinproof_spec.simulators.adapters.generic import Adapter, RewardFloor

# From the worst start, a pole pushed the wrong way at every step is at 0.19 rad after seven steps
# and 0.23 after eight; it falls at 0.209.
_SHORTEST_CARTPOLE_EPISODE = 8


class ClassicAdapter(Adapter):
    def reward_floor(self, core: Any) -> RewardFloor | None:
        match core:
            case classic_control.CartPoleEnv() if self.configuration()["sutton_barto_reward"]:
                return RewardFloor(0.0, -1.0, _SHORTEST_CARTPOLE_EPISODE)
            case classic_control.CartPoleEnv():
                return RewardFloor(1.0, 0.0, _SHORTEST_CARTPOLE_EPISODE)
            case classic_control.MountainCarEnv() | classic_control.AcrobotEnv():
                return RewardFloor(-1.0)
            case classic_control.Continuous_MountainCarEnv():
                return RewardFloor(-0.1)  # a policy's action is clipped to [-1, 1]
            case classic_control.PendulumEnv():
                # The torque's share is rounded up, because Gymnasium works it out in float32.
                return RewardFloor(-(math.pi**2 + 0.1 * core.max_speed**2 + 0.001001 * core.max_torque**2))
        return None
