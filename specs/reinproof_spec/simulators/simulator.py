"""One environment, with everything that it returns checked and copied."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np
from gymnasium import spaces

from reinproof_spec.arrays import Array
from reinproof_spec.errors import NotFiniteError, ReinproofError, RunError
from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.adapters import Adapter, AdapterFactory, adapter_for
from reinproof_spec.simulators.states import read_state

Reward = TypeVar("Reward")
Flag = TypeVar("Flag")

_LARGEST_FLOAT32 = np.finfo(np.float32).max


@dataclass(frozen=True, slots=True)
class Transition(Generic[Reward, Flag]):
    """What a reset or a step gives, with the spec's declared states. A batch has a row an episode."""

    observation: Array
    reward: Reward
    terminated: Flag
    truncated: Flag
    state: dict[str, Array]

    def to_bytes(self) -> bytes:
        parts = (self.observation, self.reward, self.terminated, self.truncated, *self.state.values())
        return b"".join(np.asarray(part).tobytes() for part in parts)


Step = Transition[float, bool]


@dataclass(frozen=True, slots=True)
class Position:
    """How far an episode has come."""

    seed: int
    steps: int = 0
    terminated: bool = False
    truncated: bool = False

    def require_running(self, env_id: str) -> None:
        """Gymnasium leaves a step after an episode's end undefined, so it is an error."""
        if self.terminated:
            raise RunError(f"{env_id} was stepped after it terminated ({self})")
        if self.truncated:
            raise RunError(f"{env_id} truncated its episode before the horizon ({self}); shorten the horizon")

    def __str__(self) -> str:
        return f"seed {self.seed}, step {self.steps}"


class Simulator:
    """Raises RunError if the environment raises, returns a non-finite number, or is stepped past its end."""

    def __init__(self, adapter: Adapter, *, closes_env: bool = True) -> None:
        self.adapter = adapter
        self.env = adapter.open()
        # A long run opens thousands, and each may hold a connection to an engine.
        self.close = weakref.finalize(self, self.env.close if closes_env else lambda: None)
        self.observation_space = cast(spaces.Box, self.env.observation_space)
        self.action_space = self.env.action_space
        self.position = Position(0, terminated=True)
        self._environment = adapter.environment

    def reset(self, seed: int) -> Step:
        def outcome() -> tuple[Any, ...]:
            observation, info = self.env.reset(seed=int(seed))
            return observation, 0.0, False, False, info

        return self._advance(int(seed), 0, outcome)

    def step(self, action: Any) -> Step:
        """`action` is an index, or an array that is cast to the action space's type and shape."""
        self.position.require_running(self._environment.id)
        action = checked_actions(self.action_space, np.asarray(action)[None])[0]
        action = action if isinstance(self.action_space, spaces.Box) else int(action)
        return self._advance(self.position.seed, self.position.steps + 1, lambda: self.env.step(action))

    def _advance(self, seed: int, steps: int, outcome: Callable[[], tuple[Any, ...]]) -> Step:
        self.position = Position(seed, steps, terminated=True)  # so that a failed step cannot be followed
        try:
            observation, reward, terminated, truncated, info = outcome()
            observation = self._checked(observation)
            reward = float(np.asarray(reward).item())
            if not math.isfinite(reward):
                raise RunError(f"{self._environment.id} returned the reward {reward} ({self.position})")
            env, derived = self.env, self.adapter.derived
            state = {s.name: read_state(s, env, derived, observation, info) for s in self._environment.states}
            transition = Transition(observation, reward, bool(terminated), bool(truncated), state)
        except ReinproofError:
            raise
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise RunError(f"{self._environment.id} failed ({self.position}): {cause}") from error
        self.position = Position(seed, steps, transition.terminated, transition.truncated)
        return transition

    def _checked(self, observation: Any) -> Array:
        """A copy, since simulators hand out their own buffers. Its values are never changed to fit."""
        space, given = self.observation_space, np.asarray(observation)
        if given.shape != space.shape:
            fault = f"of shape {list(given.shape)}, where its space has {list(space.shape)}"
        elif given.dtype.kind not in "biu" and not np.abs(given).max(initial=0) <= _LARGEST_FLOAT32:
            fault = "that is not finite"
        else:
            copy = given.astype(space.dtype, order="C")
            if copy.dtype in (given.dtype, np.float32, np.float64) or np.array_equal(copy, given):
                return copy
            fault = f"of type {given.dtype}, where its space has {space.dtype}"
        raise RunError(f"{self._environment.id} returned an observation {fault} ({self.position})")


def open_simulator(environment: Environment, adapt: AdapterFactory = adapter_for) -> Simulator:
    """Opens it in this process; `env` is the caller's to keep or close. Evidence comes only from workers."""
    return Simulator(adapt(environment), closes_env=False)


def checked_actions(space: spaces.Space[Any], actions: Array) -> Array:
    """A batch of actions, as the space's own type and shape."""
    if isinstance(space, spaces.Discrete):
        indices = actions.reshape(len(actions))
        if indices.dtype.kind not in "iu" or (
            indices.size and not 0 <= indices.min() <= indices.max() < space.n
        ):
            raise RunError(f"an action must be a whole number from 0 to {space.n - 1}")
        return indices.astype(np.int64, copy=False)
    values = actions.astype(space.dtype).reshape(len(actions), *space.shape or ())
    if not np.isfinite(values).all():
        raise NotFiniteError("an action is not finite")
    return values


def same_bits(left: Transition[Any, Any], right: Transition[Any, Any]) -> bool:
    return left.to_bytes() == right.to_bytes()
