"""A spec's equations as its simulator: a Gymnasium environment."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.dynamics.floats import run
from reinproof_spec.dynamics.program import Box, Dynamics
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import Environment


def action_space(dynamics: Dynamics) -> spaces.Space[Any]:
    if dynamics.action_count:
        return spaces.Discrete(dynamics.action_count)
    return spaces.Box(np.array(dynamics.actions.low, np.float32), np.array(dynamics.actions.high, np.float32))


def describe_state(dynamics: Dynamics, state: Array) -> str:
    return ", ".join(f"{name} = {float(value)!r}" for name, value in zip(dynamics.names, state, strict=True))


class Plant:
    """Steps rows of states at the declared precision. An undefined value is a RunError."""

    def __init__(self, environment: Environment) -> None:
        assert environment.dynamics is not None
        self.dynamics = environment.dynamics
        self._states = environment.states

    def step(self, states: Array, actions: Array, disturbances: Array) -> tuple[Floats, Floats, Booleans]:
        """The next states, the rewards, and which rows terminate."""
        dynamics, precision = self.dynamics, self.dynamics.precision
        inputs = np.column_stack([states, actions, disturbances])
        following = self._defined(run(dynamics.step, inputs, precision), states, "the next state")
        ends = self._defined(run(dynamics.terminates, following, precision), following, "terminates")
        rewards = np.zeros((len(states), 1))
        if dynamics.reward:
            rewards = self._defined(
                run(dynamics.reward, np.hstack([inputs, ends]), precision), states, "the reward"
            )
        return following, rewards[:, 0], ends[:, 0] != 0

    def observe(self, states: Array) -> Array:
        with np.errstate(over="ignore"):
            observations = run(self.dynamics.observe, states, self.dynamics.precision).astype(np.float32)
        return self._defined(observations, states, "the observation")

    def variables(self, states: Array) -> dict[str, Array]:
        """The declared states of equations that stand alone, from one flat state or from rows of them."""
        variables = {}
        for declared in self._states:
            first = self.dynamics.sources.index(declared.source + ".0" * len(declared.shape))
            values = states[..., first : first + math.prod(declared.shape)]
            variables[declared.name] = values.reshape((*states.shape[:-1], *declared.shape))
        return variables

    def _defined(self, results: Array, states: Array, what: str) -> Array:
        finite = np.isfinite(results).all(axis=1)
        if not finite.all():
            where = describe_state(self.dynamics, states[finite.argmin()])
            raise RunError(
                f"the equations leave {what} undefined at {where}: "
                "they divide by zero, take the root of a negative number, or overflow"
            )
        return results


class EquationsEnv(gymnasium.Env[Array, Any]):
    """Starts and disturbances are uniform in their boxes, and come from the seeded generator."""

    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        self.state = np.array(plant.dynamics.starts.low)
        self.action_space = action_space(plant.dynamics)
        self.observation_space = spaces.Box(
            -np.inf, np.inf, (len(plant.dynamics.observe.outputs),), np.float32
        )

    @property
    def variables(self) -> dict[str, Array]:
        return self.plant.variables(self.state)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self._draw(self.plant.dynamics.starts)
        return self.plant.observe(self.state[None])[0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        disturbance = self._draw(self.plant.dynamics.disturbances)
        if isinstance(space := self.action_space, spaces.Box):
            action = np.clip(action, space.low, space.high)
        states, rewards, ends = self.plant.step(self.state[None], np.ravel(action)[None], disturbance[None])
        self.state = states[0].copy()
        return self.plant.observe(states)[0], float(rewards[0]), bool(ends[0]), False, {}

    def _draw(self, box: Box) -> Floats:
        return self.np_random.uniform(box.low, box.high) if box else np.empty(0)
