"""Finds the parts of a simulator's state that a spec can declare. Runs in a worker."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.language.predicates import RESERVED_WORDS
from reinproof_spec.language.spec import Environment, State
from reinproof_spec.simulators import Simulator, open_simulator
from reinproof_spec.simulators.trials import trial_actions

_PROBE_STEPS = 3
_SOURCE = re.compile(r"(?:info\.)?([A-Za-z][A-Za-z0-9_]*)")
_TYPES: dict[str, Literal["Real", "Bool"]] = {"b": "Bool", "f": "Real", "i": "Real", "u": "Real"}


def find_states(environment: Environment) -> tuple[State, ...]:
    """The adapter's own states, the attributes that a step changes, the info entries and the observation.

    Each has one type and shape from the reset on. Integers are Real, since many begin as 0 and go on as floats.
    """
    simulator = open_simulator(environment)
    moments = list(_moments(simulator))
    attributes = vars(simulator.env.unwrapped).keys() - simulator.adapter.derived.keys() - {"observation"}
    states: dict[str, State] = {}
    for source, first in moments[0].items():
        readings = [moment.get(source) for moment in moments]
        kinds = {None if value is None else (_TYPES[value.dtype.kind], value.shape) for value in readings}
        is_setting = source in attributes and all(
            np.array_equal(first, value) for value in readings if value is not None
        )
        parts = _SOURCE.fullmatch(source)
        if parts and parts[1].lower() not in RESERVED_WORDS and len(kinds) == 1 and not is_setting:
            states.setdefault(parts[1], State(parts[1], _TYPES[first.dtype.kind], first.shape, source))
    return tuple(states.values())


def _moments(simulator: Simulator) -> Iterator[dict[str, Array]]:
    observation, info = simulator.env.reset(seed=0)
    yield _readable(simulator, observation, info)
    for action in trial_actions(simulator.action_space, _PROBE_STEPS, 0):
        observation, _, terminated, truncated, info = simulator.env.step(action)
        yield _readable(simulator, observation, info)
        if terminated or truncated:
            return


def _readable(simulator: Simulator, observation: Array, info: Mapping[str, Any]) -> dict[str, Array]:
    core = simulator.env.unwrapped
    values = {
        **vars(core),
        **{f"info.{key}": value for key, value in info.items()},
        "observation": observation,
    }
    derived = {name: read(core) for name, read in simulator.adapter.derived.items()}
    found = {}
    for source, value in (derived | values | derived).items():
        parts = value if isinstance(value, list | tuple) else [value]
        if isinstance(value, np.ndarray) or all(isinstance(part, int | float | np.generic) for part in parts):
            array = np.array(value)
            if array.dtype.kind in _TYPES and array.size and not np.isnan(array).any():
                found[source] = array
    return found
