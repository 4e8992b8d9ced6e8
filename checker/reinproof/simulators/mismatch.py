"""What a copy of a simulator is compared on, and what happens if it differs."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from reinproof_spec.arrays import Array
from reinproof_spec.errors import RunError
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import Environment

if TYPE_CHECKING:
    from reinproof_spec.simulators.simulator import Transition

SPOT_CHECK_SECONDS = 0.5  # the most for one path
_SHARE_FOR_SPOT_CHECKS = 0.05

Trace = bytes
"""The whole state after a reset or a step, and all that the simulator returned."""


class MismatchError(RunError):
    """A copy does not match its library. `check` then starts again on the library."""


def trace_of(state: Array, step: "Transition[Any, Any]") -> Trace:
    return state.tobytes() + step.to_bytes()


def replay_on_library(
    environment: Environment, seed: int, actions: Sequence[int], seconds: float = math.inf
) -> list[Trace]:
    """Runs in a worker. It gives as much of the path as it reaches in that time."""
    from reinproof.simulators.highway.library import traces
    from reinproof_spec.simulators import open_simulator

    simulator = worker_state().cache.get("library", repr(environment), lambda: open_simulator(environment))
    ends_at, found = time.process_time() + seconds, []
    for trace in traces(simulator, seed, actions):
        found.append(trace)
        if time.process_time() > ends_at:
            break
    return found


def require_same(ours: Iterable[Trace], theirs: Iterable[Trace], seed: int) -> None:
    """Compares as far as the shorter goes. A trace says whether its episode ends there."""
    for step, (own, other) in enumerate(zip(ours, theirs, strict=False)):
        if own != other:
            raise MismatchError(f"the compiled step differs from the library's at seed {seed}, step {step}")


class Allowance:
    """Holds the library's time on spot checks to a share of the copy's own.

    Which nodes are compared changes no evidence, so it may depend on the clock.
    """

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds

    @property
    def has_time(self) -> bool:
        return self._seconds >= 0

    def earn(self, seconds: float) -> None:
        self._seconds += _SHARE_FOR_SPOT_CHECKS * seconds

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds
