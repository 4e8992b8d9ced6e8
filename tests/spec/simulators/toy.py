"""Small environments for tests. Importing this module registers them.

Workers find them if the test has imported this module, or with `--import tests.spec.simulators.toy`.
"""

import ctypes
import os
import signal
import time
from typing import Literal

import gymnasium
import numpy as np
from gymnasium import spaces

Fault = Literal["none", "raise", "exit", "kill", "hang", "nan-observation", "inf-reward", "nan-state",
                "truncate", "wrong-shape", "print"]  # fmt: skip


class Line(gymnasium.Env):
    """A walk on a line, observed exactly. The actions 0, 1 and 2 move by -1, 0 and +1 times `stride`.

    `position` starts at `start` plus a uniform draw within `spread`, and `wind` is the standard deviation
    of a push at each step. A step earns 1 if it ends within `edge` of 0; if not, it earns 0 and terminates.
    """

    def __init__(self, start=0.0, spread=0.0, stride=1.0, wind=0.0, edge=100.0):
        self.start, self.spread, self.stride, self.wind, self.edge = start, spread, stride, wind, edge
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.start + self.spread * self.np_random.uniform(-1, 1)
        self.steps = 0
        return self.observe(), {"fallen": False}

    def step(self, action):
        self.position += self.move(action) + (self.np_random.normal(0, self.wind) if self.wind else 0.0)
        self.steps += 1
        fallen = bool(abs(self.position) > self.edge)
        return self.observe(), float(not fallen), fallen, False, {"fallen": fallen}

    def move(self, action):
        return (action - 1) * self.stride

    def observe(self):
        return np.array([self.position], np.float32)


class ContinuousLine(Line):
    """The action, in [-1, 1], is the move."""

    def __init__(self, **options):
        super().__init__(**options)
        self.action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)

    def move(self, action):
        return float(action[0]) * self.stride


class PictureLine(Line):
    """Seen as a 16x16 image with one column of `brightness`, in a buffer that is reused."""

    def __init__(self, brightness=255, **options):
        super().__init__(**options)
        self.brightness = brightness
        self.picture = np.zeros((16, 16), np.uint8)
        self.observation_space = spaces.Box(0, 255, (16, 16), np.uint8)

    def observe(self):
        self.picture[:] = 0
        self.picture[:, np.clip(round(self.position) + 8, 0, 15)] = self.brightness
        return self.picture


class OpaqueLine(Line):
    """Keeps its position in C, like a physics engine, so that it can only be replayed."""

    def __init__(self, **options):
        super().__init__(**options)
        self.handle = ctypes.c_double()

    @property
    def position(self):
        return self.handle.value

    @position.setter
    def position(self, value):
        self.handle.value = value


class FaultyLine(Line):
    """Goes wrong at step `at`, for seeds from `from_seed` on. With 2 or more, it passes inspection."""

    def __init__(self, fault: Fault = "none", at=1, from_seed=0, **options):
        super().__init__(**options)
        self.fault, self.at, self.from_seed = fault, at, from_seed

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        match self.fault if self.steps == self.at and self.np_random_seed >= self.from_seed else "none":
            case "raise":
                raise ArithmeticError("the gearbox fell out")
            case "exit":
                os._exit(7)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(3600)
            case "nan-observation":
                observation = observation * np.nan
            case "inf-reward":
                reward = np.inf
            case "nan-state":
                self.position = np.nan
            case "truncate":
                truncated = True
            case "wrong-shape":
                observation = np.zeros(2, np.float32)
            case "print":
                print("chatter from the simulator")
        return observation, reward, terminated, truncated, info


class UnseededLine(Line):
    def move(self, action):
        return super().move(action) + np.random.default_rng().normal()


class Cliff(gymnasium.Env):
    """One step, observing 0. Action 0 earns 1 and action 1 earns 0."""

    def __init__(self):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action == 0), True, False, {}


for toy in (Line, ContinuousLine, PictureLine, OpaqueLine, FaultyLine, UnseededLine, Cliff):
    toy.keeps_state_in_attributes = toy is not OpaqueLine
    if f"toy/{toy.__name__}-v0" not in gymnasium.registry:
        gymnasium.register(f"toy/{toy.__name__}-v0", toy, max_episode_steps=40)
