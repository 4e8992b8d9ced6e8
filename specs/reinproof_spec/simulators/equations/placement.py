"""Reads and sets the part of a real simulator that equations describe."""

from collections.abc import MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.dynamics.program import Dynamics
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import State
from reinproof_spec.simulators.simulator import Simulator, Step
from reinproof_spec.simulators.states import read_state


class PlacedSimulator:
    """A simulator that starts where it is put, and that no time limit stops."""

    def __init__(self, simulator: Simulator, dynamics: Dynamics) -> None:
        self.simulator = simulator
        self._core = simulator.env.unwrapped
        self._place = simulator.adapter.environment.place
        self._coordinates = [
            State(name, "Real", (), source, place=self._place)
            for name, source in zip(dynamics.names, dynamics.sources, strict=True)
        ]

    @property
    def state(self) -> Floats:
        derived = self.simulator.adapter.derived
        return np.array(
            [read_state(each, self.simulator.env, derived, np.empty(0), {}) for each in self._coordinates]
        )

    def start_at(self, state: Array, seed: int = 0) -> Floats:
        """Resets, then sets the state. Returns it as the simulator holds it, which may be in float32."""
        self.simulator.reset(seed)
        _ = self.state  # only what can be read is written: public data, and never code
        for coordinate, number in zip(self._coordinates, state, strict=True):
            try:
                _written(self._core, coordinate.source.split("."), float(number))
            except (AttributeError, TypeError, ValueError, LookupError) as error:
                raise self._unsettable(coordinate, str(error)) from error
        held = self.state
        for coordinate, wanted, number in zip(self._coordinates, state, held, strict=True):
            if number not in (wanted, np.float32(wanted)):
                raise self._unsettable(
                    coordinate, f"it was set to {float(wanted)!r}, but reads {float(number)!r}"
                )
        return held

    def step(self, action: Any) -> Step:
        self.simulator.position = replace(self.simulator.position, truncated=False)
        return self.simulator.step(action)

    def _unsettable(self, coordinate: State, reason: str) -> InputError:
        return InputError(
            f"cannot set {coordinate.source!r}, which the test of the equations needs: {reason}",
            self._place,
        )


def _written(holder: Any, path: Sequence[str], number: float) -> Any:
    """The holder with one value replaced. A sequence is copied, since a reset may share it with a default."""
    if not path:
        return type(holder)(number) if isinstance(holder, np.floating) else number
    name, *rest = path
    if isinstance(holder, MutableMapping):
        holder[name] = _written(holder[name], rest, number)
    elif isinstance(holder, np.ndarray):
        holder = holder.astype(holder.dtype if holder.dtype.kind == "f" else np.float64)
        holder[int(name)] = _written(holder[int(name)], rest, number)
    elif isinstance(holder, list | tuple):
        fields = getattr(holder, "_fields", ())
        items, at = list(holder), fields.index(name) if name in fields else int(name)
        items[at] = _written(items[at], rest, number)
        holder = getattr(holder, "_make", type(holder))(items)
    elif (value := _written(old := getattr(holder, name), rest, number)) is not old:
        setattr(holder, name, value)
    return holder
