"""Small simulators with each kind of space. Every worker imports this file, so it loads no torch."""

import gymnasium
import numpy as np
from gymnasium import spaces

VECTOR = spaces.Box(1, 5, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
SMALL_IMAGE = spaces.Box(0, 255, (7, 8, 3), np.uint8)
TORQUE = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))
CHOICE = spaces.Discrete(3)
WORLDS = {
    "Vector": (VECTOR, CHOICE),
    "Forced": (VECTOR, spaces.Discrete(2)),  # the mask mostly leaves one action
    "Torque": (VECTOR, TORQUE),
    "Table": (spaces.Box(1, 5, (2, 3), np.float32), CHOICE),
    "Image": (IMAGE, CHOICE),
    "SmallImage": (SMALL_IMAGE, CHOICE),
    "ChannelsFirst": (spaces.Box(0, 255, (1, 7, 8), np.uint8), CHOICE),
    "Cell": (spaces.Discrete(9), CHOICE),
    "Cells": (spaces.MultiDiscrete([3, 4]), CHOICE),
    "Dials": (VECTOR, spaces.MultiDiscrete([3, 2])),
    "Switches": (VECTOR, spaces.MultiBinary(2)),
    "Keys": (spaces.Dict(speed=VECTOR, gear=spaces.Discrete(4), goal=spaces.Box(0, 9, (2,))), CHOICE),
    "Camera": (spaces.Dict(view=IMAGE, speed=VECTOR), CHOICE),
}


class Draws(gymnasium.Env):
    """Twelve random observations, each with a mask that bars one of the first actions."""

    def __init__(self, kind):
        self.observation_space, self.action_space = WORLDS[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.crashed = False
        return self._observe(), {}

    def step(self, action):
        self.crashed = True
        return self._observe(), 0.0, False, False, {}

    def action_masks(self):
        scores = spaces.flatdim(self.action_space) * (1 + isinstance(self.action_space, spaces.MultiBinary))
        return np.arange(scores) != self.barred

    def _observe(self):
        self.barred = int(self.np_random.integers(3))
        return self._draw(self.observation_space)

    def _draw(self, space):
        match space:
            case spaces.Dict():
                return {key: self._draw(part) for key, part in space.items()}
            case spaces.Box():
                return self.np_random.uniform(space.low, space.high).astype(space.dtype)
        return self.np_random.integers(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n)


for kind in WORLDS:
    gymnasium.register(f"draws/{kind}-v0", Draws, max_episode_steps=12, kwargs={"kind": kind})
