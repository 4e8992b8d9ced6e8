"""Four classic control problems on arrays, bit for bit as Gymnasium steps one.

The order and the precision of every operation matter, so nothing here may be simplified. Constants
are read from a real environment. A state is [coordinates, episodes]. This is the one copy of a simulator
that the verifier runs.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium.envs import classic_control

from reinproof_spec.arrays import Array, Booleans, Floats


class Dynamics(ABC):
    start_box: tuple[tuple[float, float], ...]
    """The range of each coordinate that a reset draws. The rest start at 0."""
    coordinates = 2

    def __init__(self, core: Any, configuration: dict[str, Any]) -> None:
        self.core = core
        self.configuration = configuration

    @abstractmethod
    def step(self, state: Array, actions: Array) -> tuple[Array, Floats, Booleans]:
        """The next state, the rewards, and which episodes terminate."""

    def observe(self, state: Array) -> Array:
        return _rows(*state)

    def sources(self, state: Array) -> dict[str, Array]:
        """Rows of what a declared state may be read from, besides the observation."""
        return {"state": state.T}


class CartPole(Dynamics):
    start_box = ((-0.05, 0.05),) * 4
    coordinates = 4

    def step(self, state: Array, actions: Array) -> tuple[Array, Floats, Booleans]:
        core = self.core
        _, speed, angle, spin = state
        cos, sin = np.cos(angle), np.sin(angle)
        force = np.array([-core.force_mag, core.force_mag]).take(actions)
        push = (force + core.polemass_length * np.square(spin) * sin) / core.total_mass
        inertia = core.length * (4.0 / 3.0 - core.masspole * np.square(cos) / core.total_mass)
        turning = (core.gravity * sin - cos * push) / inertia
        acceleration = push - core.polemass_length * turning * cos / core.total_mass
        state = state + core.tau * np.array([speed, acceleration, spin, turning])
        fallen = (np.abs(state[0]) > core.x_threshold) | (np.abs(state[2]) > core.theta_threshold_radians)
        if self.configuration["sutton_barto_reward"]:
            return state, np.where(fallen, -1.0, 0.0), fallen
        return state, np.ones(len(fallen)), fallen


class MountainCar(Dynamics):
    start_box = ((-0.6, -0.4),)

    def step(self, state: Array, actions: Array) -> tuple[Array, Floats, Booleans]:
        core = self.core
        state, arrived = self._roll(state, (actions - 1) * core.force + np.cos(3 * state[0]) * -core.gravity)
        return state, np.full(len(arrived), -1.0), arrived

    def _roll(self, state: Array, acceleration: Array) -> tuple[Array, Booleans]:
        core = self.core
        speed = (state[1] + acceleration).clip(-core.max_speed, core.max_speed)
        position = (state[0] + speed).clip(core.min_position, core.max_position)
        speed[(position == core.min_position) & (speed < 0)] = 0
        return np.array([position, speed]), (position >= core.goal_position) & (speed >= core.goal_velocity)


class MountainCarContinuous(MountainCar):
    """The state is float64 after a reset, and float32 from the first step on."""

    def step(self, state: Array, actions: Array) -> tuple[Array, Floats, Booleans]:
        core, force = self.core, actions[:, 0]
        pull = 0.0025 * np.cos((3 * state[0]).astype(np.float64))
        acceleration = force * core.power - pull.astype(np.float32)
        beyond = np.abs(force) > core.max_action
        if beyond.any():  # such a force is replaced by a Python float, and so is worked out in float64
            acceleration = np.where(
                beyond, np.sign(force, dtype=np.float64) * core.power - pull, acceleration
            )
        state, arrived = self._roll(state, acceleration.astype(state.dtype))
        rewards = np.where(arrived, 100.0, 0.0) - np.square(force, dtype=np.float64) * 0.1
        return state.astype(np.float32), rewards, arrived


class Pendulum(Dynamics):
    start_box = ((-np.pi, np.pi), (-1.0, 1.0))

    def step(self, state: Array, actions: Array) -> tuple[Array, Floats, Booleans]:
        core = self.core
        angle, spin = state
        torque = actions[:, 0].clip(-core.max_torque, core.max_torque)
        tilt = (angle + np.pi) % (2 * np.pi) - np.pi
        costs = _power_two(tilt) + 0.1 * _power_two(spin) + 0.001 * _power_two(torque)
        turning = 3 * core.g / (2 * core.l) * np.sin(angle) + 3.0 / (core.m * core.l**2) * torque
        spin = (spin + turning * core.dt).clip(-core.max_speed, core.max_speed)
        return np.array([angle + spin * core.dt, spin]), -costs, np.zeros(len(spin), np.bool_)

    def observe(self, state: Array) -> Array:
        return _rows(np.cos(state[0]), np.sin(state[0]), state[1])


class Equations(Dynamics):
    """A spec's own equations, if they have no disturbance, which each episode would draw for itself."""

    def __init__(self, core: Any, configuration: dict[str, Any]) -> None:
        super().__init__(core, configuration)
        starts = core.plant.dynamics.starts
        self.start_box, self.coordinates = tuple(zip(starts.low, starts.high, strict=True)), len(starts)

    def step(self, state: Array, actions: Array) -> tuple[Array, Floats, Booleans]:
        limits = self.core.plant.dynamics.actions
        actions = np.clip(actions.reshape(-1, len(limits)), limits.low, limits.high)
        states, rewards, ends = self.core.plant.step(state.T, actions, np.empty((len(actions), 0)))
        return states.T, rewards, ends

    def observe(self, state: Array) -> Array:
        return self.core.plant.observe(state.T)

    def sources(self, state: Array) -> dict[str, Array]:
        return {f"variables.{name}": rows for name, rows in self.core.plant.variables(state.T).items()}


DYNAMICS: dict[type, type[Dynamics]] = {
    classic_control.CartPoleEnv: CartPole,
    classic_control.MountainCarEnv: MountainCar,
    classic_control.Continuous_MountainCarEnv: MountainCarContinuous,
    classic_control.PendulumEnv: Pendulum,
}


def _power_two(values: Array) -> Array:
    """A scalar's `** 2` calls C's pow, which now and then rounds unlike the product that an array's uses."""
    if len(values) == 1:  # NumPy would take the lone exponent for a scalar, and multiply
        return np.array([values[0] ** 2])
    return np.power(values, np.full_like(values, 2))


def _rows(*columns: Array) -> Array:
    rows = np.empty((len(columns[0]), len(columns)), np.float32)
    for index, column in enumerate(columns):
        rows[:, index] = column
    return rows
