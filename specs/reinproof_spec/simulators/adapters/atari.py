"""Atari games. The emulator cannot be copied faithfully, so every state is reached by replay."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import ale_py
import gymnasium
import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.simulators.adapters.generic import Adapter, Env, RewardFloor
from reinproof_spec.simulators.options import Setting


class AtariAdapter(Adapter):
    """Adds the option `screen_size`, which shrinks the screen to a square."""

    packages = ("gymnasium", "ale-py")
    batch_size = 8
    derived: ClassVar[Mapping[str, Callable[[Any], Any]]] = {"ram": lambda core: core.ale.getRAM()}

    def describe_settings(self) -> Setting:
        settings = super().describe_settings()
        parts = {name: part for name, part in (settings.parts or {}).items() if name != "sound_obs"}
        parts["game"] = Setting(self.registration.kwargs.get("game"), words=[])
        parts["frameskip"] = Setting()  # a number, or a range to draw from
        return replace(settings, parts=parts | {"screen_size": Setting(None)})

    def make(self, arguments: dict[str, Any]) -> Env:
        arguments = {name: tuple(v) if isinstance(v, list) else v for name, v in arguments.items()}
        size = arguments.pop("screen_size", None)
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or it prints a banner
        env = super().make(arguments)
        if size is None:
            return env
        screen = env.observation_space.shape or ()
        if len(screen) < 2:
            raise self.refuse("screen_size", "needs a screen, but 'obs_type' is 'ram'")
        if type(size) is not int or not 1 <= size <= min(screen[:2]):
            raise self.refuse("screen_size", f"must be a whole number from 1 to {min(screen[:2])}")
        return ShrunkScreen(env, size)

    def configuration(self) -> dict[str, Any]:
        return {"frameskip": self.registration.kwargs.get("frameskip", 4)} | super().configuration()

    def own_time_limits(self, core: Any) -> list[int]:
        configuration = self.configuration()
        frames, skip = configuration["max_num_frames_per_episode"], configuration["frameskip"]
        longest_step = skip if isinstance(skip, int) else skip[1] - 1
        return [math.ceil(frames / longest_step)] if frames else []

    def reward_floor(self, core: Any) -> RewardFloor | None:
        return RewardFloor(0.0) if self.configuration()["game"] == "freeway" else None

    def has_hidden_randomness(self, core: Any) -> bool:
        return bool(self.configuration()["repeat_action_probability"] > 0)

    def static_objects(self, core: Any) -> None:
        return None


class ShrunkScreen(gymnasium.ObservationWrapper[Array, Any, Array]):
    """Each pixel is the mean of the area that it covers, rounded to the nearest level.

    All the sums are whole numbers below 2**24, so float32 gives the same pixels on every machine.
    """

    def __init__(self, env: Env, size: int) -> None:
        super().__init__(env)
        height, width, *colours = env.observation_space.shape or ()
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size, *colours), np.uint8)
        self._rows = _overlaps(height, size)
        self._columns = _overlaps(width, size).T.copy()
        self._area = height * width

    def observation(self, observation: Array) -> Array:
        planes = np.atleast_3d(observation).transpose(2, 0, 1).astype(np.float32, order="C")
        sums = (self._rows @ planes @ self._columns).astype(np.int32)
        means = ((sums + self._area // 2) // self._area).astype(np.uint8)
        return means.transpose(1, 2, 0).reshape(self.observation_space.shape or ())


def _overlaps(old: int, new: int) -> Array:
    """How much of each old pixel lies in each new one, on a line of length `old * new`."""
    new_edges, old_edges = np.arange(new + 1)[:, None] * old, np.arange(old + 1) * new
    shared = np.minimum(new_edges[1:], old_edges[1:]) - np.maximum(new_edges[:-1], old_edges[:-1])
    return shared.clip(min=0).astype(np.float32)
