"""Watches random generators, which tells more than replays do: a draw shows even if it changes nothing."""

import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from reinproof_spec.errors import RunError
from reinproof_spec.simulators.adapters.generic import layers_of
from reinproof_spec.simulators.simulator import Simulator

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_ATOMS = frozenset({type(None), bool, int, float, str, np.ndarray, np.float32, np.float64, np.int64})
_DEPTH, _WIDTH = 3, 8  # how far into a user's objects, and how far along a list, a generator is sought


class GlobalGenerators:
    """A seed governs none of these, so a simulator that draws from one cannot be replayed."""

    def __init__(self) -> None:
        self._states = _global_states()

    def require_untouched(self, env_id: str) -> None:
        now = _global_states()
        for name, state in self._states.items():
            if now[name] != state:
                raise RunError(
                    f"{env_id} is not reproducible: it draws from the global generator of {name}, or seeds "
                    "it; it must draw random numbers only from self.np_random, which reset(seed=...) seeds"
                )


@contextmanager
def no_global_draws(env_id: str) -> Iterator[None]:
    """Refuse a block that touches a global generator. It costs about one step, so wrap many at once."""
    generators = GlobalGenerators()
    yield
    generators.require_untouched(env_id)


def held_generators(simulator: Simulator) -> dict[str, bytes]:
    """The state of each generator that the environment and its wrappers hold, by the path to it."""
    found: dict[str, bytes] = {}
    layers = layers_of(simulator.env)
    seen = set(map(id, layers))

    def search(members: Any, path: str, depth: int) -> None:
        for name, value in members:
            if type(value) in _ATOMS or id(value) in seen:
                continue
            if isinstance(value, _GENERATORS):
                seen.add(id(value))
                found[f"{path}{name}"] = _state(value)
            elif depth:
                seen.add(id(value))
                search(_members(value), f"{path}{name}.", depth - 1)

    for number, layer in enumerate(reversed(layers)):
        search(vars(layer).items(), "wrapper." * number, 0 if simulator.adapter.is_stock else _DEPTH)
    return found


def _members(value: Any) -> Any:
    if isinstance(value, list | tuple | deque):
        return enumerate(islice(value, _WIDTH))
    if isinstance(value, dict):
        return islice(value.items(), _WIDTH)
    is_code = callable(value) or isinstance(value, type(sys))
    return () if is_code else getattr(value, "__dict__", {}).items()


def _state(generator: Any) -> bytes:
    if isinstance(generator, random.SystemRandom):
        return str(id(generator)).encode()  # it has no state to copy, so its identity stands for one
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    return pickle.dumps(generator.__getstate__())


def _global_states() -> dict[str, object]:
    _, key, *rest = np.random.get_state()
    states: dict[str, object] = {"np.random": (np.asarray(key).tobytes(), rest), "random": random.getstate()}
    if get_state := getattr(sys.modules.get("torch"), "get_rng_state", None):  # only if something loaded it
        states["torch"] = get_state().numpy().tobytes()
    return states
