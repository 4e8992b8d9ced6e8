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
_NOT_STATE = ("info.action",)  # at a reset, highway-env fills it with an unseeded draw
_TYPES: dict[str, Literal["Real", "Bool"]] = {"b": "Bool", "f": "Real", "i": "Real", "u": "Real"}


def find_states(environment: Environment) -> tuple[State, ...]:
    """The adapter's own states, the attributes that a step changes, the info entries and the observation.

    Each keeps one type and shape. Integers are Real, since many begin as 0 and go on as floats.
    """
    simulator = open_simulator(environment)
    moments = list(_moments(simulator))
    attributes = (
        vars(simulator.env.unwrapped).keys()
        - simulator.adapter.derived.keys()
        - {"observation", "action_masks"}
    )
    states: dict[str, State] = {}
    for source, first in moments[0].items():
        parts = _SOURCE.fullmatch(source)
        if not parts or parts[1].lower() in RESERVED_WORDS or source in _NOT_STATE:
            continue
        readings = [moment[source] for moment in moments if source in moment]
        kinds = {(_TYPES[value.dtype.kind], value.shape) for value in readings}
        is_setting = source in attributes and all(np.array_equal(first, value) for value in readings)
        if len(readings) == len(moments) and len(kinds) == 1 and not is_setting:
            states.setdefault(parts[1], State(parts[1], *kinds.pop(), source))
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
    derived = {name: read(core) for name, read in simulator.adapter.derived.items()}
    if simulator.env.has_wrapper_attr("action_masks"):
        masks = simulator.env.get_wrapper_attr("action_masks")
        derived["action_masks"] = np.asarray(masks() if callable(masks) else masks)
    others = {
        **vars(core),
        **{f"info.{key}": value for key, value in info.items()},
        "observation": observation,
    }
    values = derived | {source: value for source, value in others.items() if source not in derived}
    found = {}
    for source, value in values.items():
        parts = value if isinstance(value, list | tuple) else [value]
        if isinstance(value, np.ndarray) or all(isinstance(part, int | float | np.generic) for part in parts):
            array = np.array(value)
            if array.dtype.kind in _TYPES and array.size and not np.isnan(array).any():
                found[source] = array
    return found
