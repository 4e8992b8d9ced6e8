"""Gymnasium's composite spaces as the plain ones that the back ends use: a Box, and Discrete from 0."""

import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Shape

Space = spaces.Space[Any]
Env = gymnasium.Env[Any, Any]


class FlatObservations(spaces.Box):
    """The space `own`, flattened by Gymnasium. With `indices`, a discrete value is not made one-hot.

    `shapes` has the keys of a Dict or Tuple, in order. Nested ones are joined by dots.
    """

    def __init__(self, own: Space, indices: bool) -> None:
        self.own, self.encoded = own, map_leaves(own, _as_indices) if indices else own
        flat = spaces.flatten_space(self.encoded)
        if not isinstance(flat, spaces.Box):
            raise ValueError("it has observations of varying size, which no network can take")
        super().__init__(flat.low, flat.high, flat.shape, np.dtype(flat.dtype).type)
        self.shapes = dict(_shapes(self.encoded, ())) if isinstance(own, spaces.Dict | spaces.Tuple) else {}

    @property
    def has_one_hot(self) -> bool:
        return map_leaves(self.encoded, _as_indices) != self.encoded

    def flatten(self, observation: Any) -> Array:
        return np.asarray(spaces.flatten(self.encoded, observation))


class JointActions(spaces.Discrete[np.int64]):
    """The actions of `own`, numbered from 0 in C order. Each of its `heads` is a choice among so many."""

    def __init__(self, own: spaces.Discrete[Any] | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        sizes = own.nvec if isinstance(own, spaces.MultiDiscrete) else getattr(own, "n", 2)
        counts = np.full(own.shape or (), 2 if isinstance(own, spaces.MultiBinary) else sizes)
        self.own, self.heads = own, tuple(counts.ravel().tolist())
        if math.prod(self.heads) >= 2**63:
            raise InputError(f"{own} has more than the limit of 2^63 joint actions")
        super().__init__(math.prod(self.heads))

    def action(self, index: int) -> Any:
        choices = np.reshape(np.unravel_index(index, self.heads), self.own.shape or ())
        action = np.asarray(choices + getattr(self.own, "start", 0), self.own.dtype)
        return action if action.ndim else int(action)

    def index(self, action: Any) -> int:
        """Raises ValueError for an action outside the space."""
        choices = np.reshape(action, self.own.shape or ()).astype(np.int64) - getattr(self.own, "start", 0)
        return int(np.ravel_multi_index(tuple(np.ravel(choices)), self.heads))


def plain_observations(space: Space, indices: bool) -> spaces.Box:
    return space if isinstance(space, spaces.Box) else FlatObservations(space, indices)


def plain_actions(space: Space) -> Space:
    is_joint = isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary)
    return JointActions(space) if is_joint or getattr(space, "start", 0) else space  # type: ignore[arg-type]


def with_plain_spaces(env: Env, indices: bool) -> Env:
    if (observations := plain_observations(env.observation_space, indices)) is not env.observation_space:
        env = _Flattened(env)
        env.observation_space = observations
    if (actions := plain_actions(env.action_space)) is not env.action_space:
        env = _Numbered(env)
        env.action_space = actions
    return env


def with_own_spaces(env: Env) -> Env:
    """The inverse of `with_plain_spaces`."""
    return with_own_spaces(env.env) if isinstance(env, _Flattened | _Numbered) else env


def map_leaves(space: Space, change: Callable[[Space], Space]) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_leaves(part, change)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map_leaves(part, change) for part in space.spaces)
    return change(space)


def _as_indices(space: Space) -> Space:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space
    start, count = np.atleast_1d(space.start), space.n if isinstance(space, spaces.Discrete) else space.nvec
    return spaces.Box(start, start + count - 1, dtype=np.int64)


def _shapes(space: Space, path: tuple[str, ...]) -> Iterator[tuple[str, Shape]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _shapes(part, (*path, str(key)))
    else:
        keeps_shape = isinstance(space, spaces.Box | spaces.MultiBinary)
        yield ".".join(path), tuple(space.shape or ()) if keeps_shape else (spaces.flatdim(space),)


class _Flattened(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Gymnasium's own wrapper holds a closure, which would rule out snapshots."""

    def observation(self, observation: Any) -> Any:
        return cast(FlatObservations, self.observation_space).flatten(observation)


class _Numbered(gymnasium.ActionWrapper[Any, Any, Any]):
    def action(self, action: Any) -> Any:
        return cast(JointActions, self.action_space).action(action)
