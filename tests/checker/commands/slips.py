"""Simulators with the slips that make a verdict mislead. Action 1 is a crash."""

import random
from typing import Literal

import gymnasium
import numpy as np
from gymnasium import spaces


def _torch_draw(_):
    import torch

    return float(torch.rand(1))


DRAWS = {
    "none": lambda env: 0.0,
    "np.random": lambda env: np.random.random(),
    "random": lambda env: random.random(),
    "torch": _torch_draw,
    "own": lambda env: env.np_random.random(),
    "nested": lambda env: env.wind["gusts"].random(),
}
Draw = Literal[*DRAWS]


class Ledge(gymnasium.Env):
    """Shows a number that is uniform in (0, 1). From step 60, which no trial reaches, it draws as told."""

    observation_space = spaces.Box(-9, 9, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, draw: Draw = "none", last=1000, seeds_wind=True):
        if draw == "torch":
            import torch  # noqa: F401
        self.draw, self.last, self.seeds_wind = draw, last, seeds_wind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps, self.crashed = self.np_random.random(), 0, False
        self.wind = {"gusts": np.random.default_rng(seed if self.seeds_wind else None)}
        return self.observe(), {}

    def step(self, action):
        self.steps, self.crashed = self.steps + 1, bool(action)
        if self.steps >= 60:
            DRAWS[self.draw](self)
        return self.observe(), 1.0 - self.crashed, self.crashed or self.steps >= self.last, False, {}

    def observe(self):
        return np.float32([self.x])


class Camera(Ledge):
    observation_space = spaces.Box(0, 255, (2, 2), np.uint8)

    def observe(self):
        return np.full((2, 2), 4, np.uint8)


gymnasium.register("slips/Ledge-v0", Ledge, max_episode_steps=100)
gymnasium.register("slips/Camera-v0", Camera, max_episode_steps=100)
