"""Plays a blueprint on flat states. A state is one record, whose bytes decide the rest of its episode."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from reinproof.simulators.highway.blueprint import Blueprint, Images, Kinematics
from reinproof.simulators.highway.kernels import traffic
from reinproof.simulators.highway.kernels.layout import CAR, Records
from reinproof.simulators.highway.observations import observe
from reinproof.simulators.highway.readings import Readings
from reinproof.simulators.highway.starts import populate
from reinproof.simulators.mismatch import MismatchError, Trace, require_same, trace_of
from reinproof_spec.arrays import Array, Integers
from reinproof_spec.simulators.batch import Steps
from reinproof_spec.simulators.simulator import Position, Transition

_GENERATOR_BYTES = 40


class CompiledHighway:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, view = blueprint, blueprint.view
        self._shuffles = isinstance(view, Kinematics) and view.shuffles
        fields: list[Any] = [
            ("cars", CAR, (blueprint.car_count,)),
            ("steps", np.int64),
            ("lanes_at_start", np.int64),
            ("generator", np.uint8, (_GENERATOR_BYTES * self._shuffles,)),
            (
                "observation",
                np.uint8 if isinstance(view, Images) else np.float32,
                blueprint.observation_shape,
            ),
        ]
        self.dtype = np.dtype(fields, align=True)
        self._whole = np.dtype((np.void, self.dtype.itemsize))

    def reset(self, seeds: Sequence[int] | Array) -> Records:
        states = np.zeros(len(seeds), self.dtype)
        generators = [np.random.default_rng(int(seed)) for seed in seeds]
        populate(self.blueprint, generators, states["cars"])
        states["lanes_at_start"] = self.blueprint.lanes["siblings"][states["cars"]["lane"][:, 0]]
        self._observe(states, generators)
        return states

    def step(self, states: Records, actions: Integers) -> None:
        """Take an action in each state, in place."""
        self.advance(states["cars"], actions)
        states["steps"] += 1
        self._observe(states, list(map(_unpacked, states["generator"])) if self._shuffles else ())

    def require_running(self, states: Records, seeds: Sequence[int] | Array, env_id: str) -> None:
        readings = Readings(self.blueprint, states)
        terminated, truncated = readings.terminated, readings.truncated
        for row in np.flatnonzero(terminated | truncated).tolist():
            Position(seeds[row], states["steps"][row], terminated[row], truncated[row]).require_running(
                env_id
            )

    def advance(self, roads: Records, actions: Integers) -> None:
        """Only move the cars."""
        blueprint = self.blueprint
        traffic.advance(
            blueprint.lanes, blueprint.rules, blueprint.target_speeds, roads, blueprint.commands[actions]
        )

    def take(self, states: Records, rows: Array) -> Records:
        """`states[rows]`, without NumPy's slow copying of each field in turn."""
        return states.view(self._whole)[rows].view(self.dtype)

    def to_bytes(self, states: Records) -> list[bytes]:
        return states.view(self._whole).tolist()

    def from_bytes(self, states: Sequence[bytes]) -> Records:
        return np.frombuffer(bytearray().join(states), self.dtype)

    def transitions(self, states: Records) -> Steps:
        """MismatchError if a number is not finite, so that it is the library that says what went wrong."""
        readings, observations = Readings(self.blueprint, states), states["observation"].copy()
        with np.errstate(all="ignore"):
            rewards = np.where(states["steps"] > 0, readings.reward, 0.0)
        if not (np.isfinite(rewards).all() and np.isfinite(observations).all()):
            raise MismatchError("the compiled step gave a number that is not finite")
        declared = {state.name: readings.declared(state) for state in self.blueprint.states}
        return Transition(observations, rewards, readings.terminated, readings.truncated, declared)

    def require_episode(self, seed: int, actions: Sequence[int], traces: Iterable[Trace]) -> None:
        """MismatchError unless this episode has the library's traces."""
        require_same(self._play(seed, actions), traces, seed)

    def _play(self, seed: int, actions: Sequence[int]) -> Iterator[Trace]:
        states = self.reset([seed])
        yield trace_at(states, self.transitions(states), 0)
        for action in actions:
            self.step(states, np.array([action]))
            yield trace_at(states, self.transitions(states), 0)

    def _observe(self, states: Records, generators: Sequence[np.random.Generator]) -> None:
        observations = states["observation"]
        newest = observe(self.blueprint, states["cars"], states["lanes_at_start"])
        if isinstance(self.blueprint.view, Images):
            observations[:, :-1] = observations[:, 1:]
            observations[:, -1] = newest
            return
        for row, generator in enumerate(generators if self._shuffles else ()):
            generator.shuffle(newest[row, 1:])
            states["generator"][row] = _packed(generator)
        observations[:] = newest


def trace_at(states: Records, steps: Steps, row: int) -> Trace:
    return trace_of(states["cars"][row], row_of(steps, row))


def row_of(steps: Steps, row: int) -> Transition[Any, Any]:
    state = {name: values[row] for name, values in steps.state.items()}
    return Transition(
        steps.observation[row], steps.reward[row], steps.terminated[row], steps.truncated[row], state
    )


def _packed(generator: np.random.Generator) -> Array:
    state = generator.bit_generator.state
    number = state["state"]["state"] | state["state"]["inc"] << 128
    number |= state["uinteger"] << 256 | state["has_uint32"] << 288
    return np.frombuffer(number.to_bytes(_GENERATOR_BYTES), np.uint8)


def _unpacked(packed: Array) -> np.random.Generator:
    number, bits = int.from_bytes(packed.tobytes()), np.random.PCG64(0)
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": number % 2**128, "inc": (number >> 128) % 2**128},
        "uinteger": (number >> 256) % 2**32,
        "has_uint32": number >> 288,
    }
    return np.random.Generator(bits)
