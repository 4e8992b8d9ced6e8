"""The checkpoint as the library runs it: its own `predict`, behind its own wrappers."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

from reinproof.commands.authoring.sb3.checkpoint import Checkpoint
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Shape

Env = gymnasium.Env[Any, Any]
Space = spaces.Space[Any]
_OTHER_WRAPPERS = (
    "Give the settings that it was trained with as --option KEY=VALUE. If it was trained behind other "
    "wrappers, register the wrapped environment under an id of your own, and name that file with --import"
)


@dataclass(frozen=True)
class Wrappers:
    """Images are transposed first. That gives the same array as transposing a stack of them."""

    transposes: bool
    frames: int
    channels_order: Literal["first", "last"] | None
    statistics: VecNormalize | None
    normalizes_first: bool  # before the frames are stacked

    def around(self, env: Env) -> VecEnv:
        wrapped: VecEnv = DummyVecEnv([lambda: env])
        wrapped = VecTransposeImage(wrapped) if self.transposes else wrapped
        wrapped = self._normalized(wrapped) if self.normalizes_first else wrapped
        if self.frames > 1:
            wrapped = VecFrameStack(wrapped, self.frames, self.channels_order)
        return wrapped if self.normalizes_first else self._normalized(wrapped)

    def _normalized(self, wrapped: VecEnv) -> VecEnv:
        if self.statistics is None:
            return wrapped
        statistics = object.__new__(VecNormalize)
        vars(statistics).update(vars(self.statistics))
        if isinstance(space := wrapped.observation_space, spaces.Dict):
            # A key that it leaves alone may have been transposed or stacked after it.
            saved, keys = parts_of(statistics.observation_space), statistics.norm_obs_keys or ()
            statistics.observation_space = spaces.Dict(
                [(key, saved.get(key, part) if key in keys else part) for key, part in space.items()]
            )
        statistics.set_venv(wrapped)
        return statistics


class Agent:
    """What `reinproof.record` takes. `env` is where it reads an action mask."""

    def __init__(self, checkpoint: Checkpoint, wrappers: Wrappers, env: Env) -> None:
        self._checkpoint, self._env, self._relay = checkpoint, env, _Relay(env)
        self._wrapped = wrappers.around(self._relay)
        self.reset()

    def reset(self) -> None:
        self._actions: Any = None
        self._memory: Any = None

    def __call__(self, observation: Any) -> Any:
        self._relay.observation = observation
        seen: Any = self._wrapped.reset() if self._actions is None else self._wrapped.step(self._actions)[0]
        masks = {}
        if self._checkpoint.algorithm == "MaskablePPO":
            masks["action_masks"] = np.array([self._env.get_wrapper_attr("action_masks")()])
        self._actions, self._memory = self._checkpoint.policy.predict(
            seen, self._memory, np.array([self._actions is None]), deterministic=True, **masks
        )
        return self._actions[0]


class _Relay(Env):
    """Hands the library's wrappers an observation that another environment gave."""

    def __init__(self, env: Env) -> None:
        self.observation_space, self.action_space = copy.deepcopy((env.observation_space, env.action_space))
        self.observation: Any = None

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation, 0.0, False, False, {}


def find_wrappers(
    checkpoint: Checkpoint, env: Env, env_id: str, frames: int, statistics: VecNormalize | None
) -> Wrappers:
    """The arrangement of wrappers that gives the shapes in the checkpoint and the statistics."""
    policy, path = checkpoint.policy, checkpoint.path
    if policy.action_space != env.action_space:
        raise InputError(
            f"{path}: it acts in {policy.action_space}, but {env_id} takes {env.action_space}. "
            + _OTHER_WRAPPERS
        )
    if found := next(_fitting(policy.observation_space, env, frames, statistics), None):
        return found
    trained, given = shapes_of(policy.observation_space), shapes_of(env.observation_space)
    if statistics and next(_fitting(policy.observation_space, env, frames, None), None):
        raise InputError(
            f"{path}: it observes {_shown(trained)}, but the statistics are for "
            f"{_shown(shapes_of(statistics.observation_space))}, so they are another agent's"
        )
    mismatch = f"{path}: it observes {_shown(trained)}, but {env_id} gives {_shown(given)}"
    depth = sum(map(math.prod, trained.values())) // sum(map(math.prod, given.values()))
    if depth and next(_fitting(policy.observation_space, env, depth, None), None):
        way_out = (
            f"with VecFrameStack, so pass --frame-stack {depth}" if depth > 1 else "without --frame-stack"
        )
        raise InputError(f"{mismatch}{f' {frames} times' * (frames > 1)}. It was trained {way_out}")
    raise InputError(f"{mismatch}. {_OTHER_WRAPPERS}")


def parts_of(space: Space) -> Mapping[str, Space]:
    """By key, where "" is the whole of an observation that has none."""
    return space.spaces if isinstance(space, spaces.Dict) else {"": space}


def is_channels_last(space: Space) -> bool:
    return (
        isinstance(space, spaces.Box) and is_image_space(space) and not is_image_space_channels_first(space)
    )


def _fitting(trained: Space, env: Env, frames: int, statistics: VecNormalize | None) -> Iterator[Wrappers]:
    """The library's defaults come first."""
    transposing = (
        [True, False] if any(map(is_channels_last, parts_of(env.observation_space).values())) else [False]
    )
    orders: list[Literal["first", "last"] | None] = [None, "first", "last"]
    for transposes, order, normalizes_first in itertools.product(transposing, orders, [False, True]):
        wrappers = Wrappers(transposes, frames, order, statistics, normalizes_first)
        try:
            space = wrappers.around(_Relay(env)).observation_space
        except (AssertionError, TypeError):  # how the library refuses a wrapper that does not fit
            continue
        if shapes_of(space) == shapes_of(trained):
            yield wrappers


def shapes_of(space: Space) -> dict[str, Shape]:
    """A discrete value counts as its one-hot vector."""
    return {
        key: part.shape if isinstance(part, spaces.Box) else (spaces.flatdim(part),)
        for key, part in parts_of(space).items()
    }


def _shown(shapes: Mapping[str, Shape]) -> str:
    return ", ".join(f"{key} {list(shape)}".strip() for key, shape in shapes.items())
