"""What a copy of a simulator is compared on, and what happens if it differs."""

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from reinproof_spec.arrays import Array
from reinproof_spec.errors import RunError
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import Environment

if TYPE_CHECKING:
    from reinproof_spec.simulators.simulator import Transition

_SHARE_FOR_COMPARING = 0.05

Trace = bytes
"""The whole state after a reset or a step, and all that the simulator returned."""


class MismatchError(RunError):
    """A copy does not match its library. `check` then starts again on the library."""


def trace_of(state: Array, step: "Transition[Any, Any]") -> Trace:
    return state.tobytes() + step.to_bytes()


def replay_on_library(environment: Environment, seed: int, actions: Sequence[int]) -> list[Trace]:
    """Runs in a worker."""
    from reinproof.simulators.highway.library import traces
    from reinproof_spec.simulators import open_simulator

    simulator = worker_state().cache.get("library", repr(environment), lambda: open_simulator(environment))
    return list(traces(simulator, seed, actions))


def require_same(ours: Iterable[Trace], theirs: Iterable[Trace], seed: int) -> None:
    """Compares as far as the shorter goes. A trace says whether its episode ends there."""
    for step, (own, other) in enumerate(zip(ours, theirs, strict=False)):
        if own != other:
            raise MismatchError(f"the compiled step differs from the library's at seed {seed}, step {step}")


class Allowance:
    """Holds the library's time on comparisons to a share of the time since this was made.

    Which nodes are compared changes no evidence, so it may depend on the clock.
    """

    def __init__(self) -> None:
        self._began, self._spent = time.monotonic(), 0.0

    @property
    def has_time(self) -> bool:
        return self._spent <= _SHARE_FOR_COMPARING * (time.monotonic() - self._began)

    def spend(self, seconds: float) -> None:
        self._spent += seconds
