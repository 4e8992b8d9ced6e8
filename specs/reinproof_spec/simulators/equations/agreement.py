"""Tests equations against the simulator that they describe.

This is no proof. It finds a wrong constant or a missing clip only where the states that it tries show one.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.dynamics.floats import run
from reinproof_spec.dynamics.intervals import enclose
from reinproof_spec.dynamics.program import Program
from reinproof_spec.errors import InputError
from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import EQUATIONS_ID, Environment
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.equations.environment import action_space, describe_state
from reinproof_spec.simulators.equations.placement import PlacedSimulator
from reinproof_spec.simulators.generators import held_generators
from reinproof_spec.simulators.simulator import Simulator

_RESETS = 64
_RUNS, _STEPS_IN_RUNS = 32, 768
_POINTS = 256
_FLOAT32_ROUNDING = 1e-5  # a smaller relative gap suggests that the simulator uses float32


def require_agreement(
    environment: Environment, workers: Executor, low: Array, high: Array, seed: int = 0
) -> None:
    """InputError, with the state, if the simulator and its equations differ at points of these boxes.

    `low` and `high` are [boxes, coordinates]: the sets of a proof. `inspect_simulator` has already tried the
    resets, the box of `starts` and real runs. Equations that stand alone have nothing to differ from.
    """
    if describes_simulator(environment) and len(low):
        points = points_in(np.asarray(low), np.asarray(high), 2 * _POINTS, np.random.default_rng(seed))
        workers.submit(_require_agreement_at, environment, points, seed).result()


def describes_simulator(environment: Environment) -> bool:
    return environment.dynamics is not None and environment.id != EQUATIONS_ID


def points_in(low: Array, high: Array, count: int, generator: np.random.Generator) -> Floats:
    """Points of the boxes, on faces and corners as well as inside, with each coordinate's extremes."""
    extremes = np.concatenate([low.argmin(axis=0), high.argmax(axis=0)])[:count]
    boxes = np.concatenate([extremes, generator.integers(len(low), size=count - len(extremes))])
    spread = generator.choice([1.0, 2.0, 1e9], (count, 1))
    shares = np.clip(0.5 + spread * (generator.random((count, low.shape[1])) - 0.5), 0, 1)
    rows = np.arange(len(extremes))
    shares[rows, rows % low.shape[1]] = rows >= low.shape[1]
    return np.clip(low[boxes] * (1 - shares) + high[boxes] * shares, low[boxes], high[boxes])


def _require_agreement_at(environment: Environment, points: Floats, seed: int) -> None:
    Comparison(Simulator(adapter_for(environment)), seed).from_points(points)


class _Move(NamedTuple):
    before: Floats
    action: Array
    after: Floats
    observation: Array
    terminated: bool


class Comparison:
    """Each method raises InputError at the first difference that the rounding allowance does not cover."""

    def __init__(self, simulator: Simulator, seed: int = 0) -> None:
        self._environment = environment = simulator.adapter.environment
        assert environment.dynamics is not None
        self._dynamics = environment.dynamics
        self._simulator, self._placed = simulator, PlacedSimulator(simulator, environment.dynamics)
        self._generator = np.random.default_rng(seed)
        self._require_same_spaces()

    def from_resets(self) -> None:
        """Resets lie in `starts`, and steps agree along real runs and from all over that box."""
        low, high = np.array([self._dynamics.starts.low]), np.array([self._dynamics.starts.high])
        resets = [(self._simulator.reset(seed).observation, self._placed.state) for seed in range(_RESETS)]
        observations, states = (np.array(column) for column in zip(*resets, strict=True))
        for seed in np.flatnonzero(~((low <= states) & (states <= high)).all(axis=1)):
            state = describe_state(self._dynamics, states[seed])
            raise self._refusal(f"its reset with seed {seed} gives {state}, which is outside (starts ...)")
        self._compare_observations(states, observations)
        self._compare(list(self._runs()))
        self.from_points(points_in(low, high, _POINTS, self._generator))

    def from_points(self, points: Floats) -> None:
        starts = (self._placed.start_at(point, seed) for seed, point in enumerate(points))
        self._compare([self._move(start, self._action()) for start in starts])

    def along_run(self, start: Floats, seed: int, act: Callable[[Array], Array], steps: int) -> int:
        """One episode of at most `steps` steps, in which `act` answers each observation. Gives its length."""
        state, moves = self._placed.start_at(start, seed), list[_Move]()
        observation, generators = (
            run(self._dynamics.observe, state[None])[0],
            held_generators(self._simulator),
        )
        while len(moves) < steps:
            moves.append(move := self._move(state, act(observation)))
            state, observation = move.after, move.observation
            if self._is_over(move):
                break
        try:
            self._compare(moves)
        except InputError as error:
            where = f"This is in a run of {len(moves):,} steps: does it keep a state that they lack?"
            raise InputError(f"{error.message}. {where}", error.place) from None
        if not self._dynamics.disturbances and generators != held_generators(self._simulator):
            raise self._refusal(
                "its steps draw random numbers, and a rare draw may move it in a way that no test meets. Add "
                "a (declare-disturbance ...) that bounds their effect, with the range 0 0 if they have none"
            )
        return len(moves)

    def _is_over(self, move: _Move) -> bool:
        return move.terminated or self._simulator.position.truncated or abs(move.after).max() > 1e12

    def _runs(self) -> Iterator[_Move]:
        """Actions are held for a while, which builds up the speed that reaches walls and limits."""
        steps = 0
        for seed in range(_RUNS):
            self._simulator.reset(seed)
            state, action, patience = self._placed.state, self._action(), (40, 4, 16)[seed % 3]
            for _ in range(min(_STEPS_IN_RUNS // 3, _STEPS_IN_RUNS - steps)):
                yield (move := self._move(state, action))
                state, steps = move.after, steps + 1
                if self._is_over(move):
                    break
                if self._generator.random() * patience < 1:
                    action = self._action()

    def _action(self) -> Array:
        if count := self._dynamics.action_count:
            return np.asarray(self._generator.integers(count))
        low, high = np.array(self._dynamics.actions.low), np.array(self._dynamics.actions.high)
        least, most = (np.where(np.isfinite(end), end, far) for end, far in ((low, -1), (high, 1)))
        share = np.clip(self._generator.uniform(-0.5, 1.5, len(low)), 0, 1)
        return np.clip(least + share * (most - least), low, high).astype(np.float32)

    def _move(self, before: Floats, action: Array) -> _Move:
        step = self._placed.step(action)
        return _Move(before, action.ravel(), self._placed.state, step.observation, step.terminated)

    def _compare(self, moves: list[_Move]) -> None:
        dynamics = self._dynamics
        before, actions, after, observations, ends = (np.array(column) for column in zip(*moves, strict=True))
        low, high = (
            np.column_stack([before, actions, np.tile(end, (len(moves), 1))])
            for end in (dynamics.disturbances.low, dynamics.disturbances.high)
        )
        self._require_inside(dynamics.step, low, high, after, [f"the next {name}" for name in dynamics.names])
        self._compare_observations(after, observations)
        self._require_inside(dynamics.terminates, after, after, ends[:, None], ["terminated"])

    def _compare_observations(self, states: Floats, observations: Array) -> None:
        rows = observations.reshape(len(states), -1)
        names = [f"observation {index}" for index in range(rows.shape[1])]
        self._require_inside(self._dynamics.observe, states, states, rows, names)

    def _require_inside(
        self, program: Program, low: Floats, high: Floats, theirs: Array, names: list[str]
    ) -> None:
        least, most = enclose(program, low, high)
        for row, column in np.argwhere(~((least <= theirs) & (theirs <= most))):
            value = float(theirs[row, column])
            ours = float(np.clip(value, least[row, column], most[row, column]))
            found = f"{names[column]} is {value!r}, and the equations give {ours!r}"
            if program is self._dynamics.terminates:
                found = f"terminated is {bool(value)}, and the equations give {not value}".lower()
            elif (
                self._dynamics.precision == "float64"
                and abs(ours - value) < _FLOAT32_ROUNDING * abs(low[row]).max()
            ):
                found += ". If the simulator rounds to float32, add (precision float32)"
            raise self._refusal(f"at {self._described(low[row])}, {found}")

    def _described(self, inputs: Floats) -> str:
        dynamics = self._dynamics
        state, action, _ = np.split(inputs, np.cumsum([len(dynamics.names), len(dynamics.actions)]))
        text = describe_state(dynamics, state)
        if len(action):
            text += f", with the action {int(action[0]) if dynamics.action_count else action.tolist()}"
        return text

    def _require_same_spaces(self) -> None:
        ours, theirs = action_space(self._dynamics), self._simulator.action_space
        if _outline(ours) != _outline(theirs):
            raise self._refusal(f"it takes {theirs}, and (declare-action ...) says {ours}")
        size, observed = self._simulator.observation_space.low.size, len(self._dynamics.observe.outputs)
        if size != observed:
            raise self._refusal(f"its observation has {size} values, and (observe ...) lists {observed}")

    def _refusal(self, difference: str) -> InputError:
        environment = self._environment
        return InputError(f"the equations disagree with {environment.id}: {difference}", environment.place)


def _outline(space: spaces.Space[Any]) -> object:
    if isinstance(space, spaces.Box):
        return [np.ravel(end).astype(np.float32).tolist() for end in (space.low, space.high)]
    return space
